package legacy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// A clientSession makes a session with an old server look like a modern connection.
type clientSession struct {
	*dial.Mux

	// Set by initialize.
	revision   mcp.Revision
	offers     mcp.ServerCapabilities
	discovered transport.Result

	// standing is nil if the server's announcements share a stream with all else.
	standing  *standingStream
	questions sync.Map     // a context.CancelCauseFunc for the id of each that is being answered
	asked     atomic.Int64 // how many those are
	listens   clientListens
	// setup is held while a request changes what the server keeps for the session.
	setup chan struct{}
	level atomic.Pointer[mcp.LogLevel] // the lowest that a call has asked for
}

func newClientSession(m *dial.Mux) *clientSession {
	s := &clientSession{Mux: m, setup: make(chan struct{}, 1)}
	s.listens.current, s.listens.subscribed = map[*clientListen]struct{}{}, map[string]bool{}
	m.SetReceiver(s.receive)
	return s
}

// initialize asks for a session, and settles on its revision.
func (s *clientSession) initialize(ctx context.Context, offer mcp.Revision) error {
	pinned := s.Peer.Revision
	capabilities, err := codec.Marshal(s.Peer.Capabilities)
	if err != nil {
		return fmt.Errorf("encoding the client's capabilities: %w", err)
	}
	params, err := jsonrpc.ObjectOf(initializeParams{
		ProtocolVersion: cmp.Or(pinned, offer, newest), Capabilities: capabilities, ClientInfo: codec.MustMarshal(s.Peer.Info),
	})
	if err != nil {
		return err
	}
	res, err := s.request(ctx, methodInitialize, params)
	if supported := dial.Supported(err); len(supported) > 0 || dial.HasCode(err, mcp.CodeUnsupportedRevision, mcp.CodeHeaderMismatch) {
		return dial.Mismatch(pinned, supported, err)
	} else if err != nil {
		return err
	}
	var answer initializeResult
	if err := res.Body.Decode(&answer); err != nil || answer.ProtocolVersion == "" {
		return fmt.Errorf("%w: the result of initialize is malformed", dial.ErrBadAnswer)
	}
	s.revision = answer.ProtocolVersion
	if !slices.Contains(mcp.Revisions(), s.revision) || s.revision > newest || s.revision != cmp.Or(pinned, s.revision) {
		return dial.Mismatch(pinned, []mcp.Revision{s.revision}, nil)
	}
	s.describe(&answer, res.Meta)
	return nil
}

// describe makes the answer to server/discover.
func (s *clientSession) describe(answer *initializeResult, meta jsonrpc.Object) {
	capabilities := answer.Capabilities
	if codec.Absent(capabilities) {
		capabilities = []byte("{}")
	}
	_ = codec.Unmarshal(capabilities, &s.offers) // what cannot be read is not used here
	body := jsonrpc.Object{
		{Name: "supportedVersions", Value: codec.MustMarshal([]mcp.Revision{s.revision})},
		{Name: "capabilities", Value: capabilities},
	}
	if answer.Instructions != "" {
		body = body.With("instructions", codec.Quote(answer.Instructions))
	}
	s.discovered = transport.Result{Type: mcp.ResultComplete, ServerInfo: answer.ServerInfo, Meta: meta, Body: body}
}

// start is initialize and then begin.
func (s *clientSession) start(ctx context.Context, offer mcp.Revision) error {
	if err := s.initialize(ctx, offer); err != nil {
		return err
	}
	return s.begin(ctx)
}

// begin tells the server that the client is ready.
func (s *clientSession) begin(ctx context.Context) error {
	return s.Send(ctx, jsonrpc.Message{Method: methodInitialized})
}

// request makes a request of the session's own.
func (s *clientSession) request(ctx context.Context, method string, params jsonrpc.Object) (transport.Result, error) {
	return s.Call(ctx, &transport.Request{ID: jsonrpc.IntID(1), Method: method, Params: params}, transport.Discard, false)
}

func (s *clientSession) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	if err := s.unmappable(req); err != nil {
		return transport.Result{}, err
	}
	if req.Method == mcp.MethodDiscover {
		return s.discovered, nil
	}
	level := req.Meta.LogLevel
	if err := s.lowerLevel(ctx, level); err != nil {
		return transport.Result{}, dial.Before(err)
	}
	if req.Method == mcp.MethodListen {
		return s.listen(ctx, req, n)
	}
	old := *req
	old.Meta = transport.Meta{ProgressToken: req.Meta.ProgressToken, Extra: req.Meta.Extra}
	res, err := s.Call(ctx, &old, transport.NotifierFunc(func(ctx context.Context, note transport.Notification) error {
		if note.Method == mcp.MethodLog && !admitsMessage(level, note) {
			return nil
		}
		return n.Notify(ctx, note)
	}), level != "")
	if err != nil {
		return res, upgradeError(req, err)
	}
	// Today that is a cursor like any other; old servers mean the end by it.
	if string(res.Body.Get("nextCursor")) == `""` {
		res.Body = res.Body.Without("nextCursor")
	}
	return res, nil
}

// unmappable refuses what an old server would take for something else, or ignore.
func (s *clientSession) unmappable(req *transport.Request) error {
	switch {
	case strings.HasPrefix(req.Method, "tasks/"):
		return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound,
			"the tasks extension needs revision %s, and the server speaks %s", mcp.Latest, s.revision)
	case req.Params.Get("inputResponses") != nil || req.Params.Get("requestState") != nil:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams,
			"inputResponses and requestState need revision %s, and the server speaks %s", mcp.Latest, s.revision)
	}
	return nil
}

// upgradeError gives a missing resource the shape that it has today.
func upgradeError(req *transport.Request, err error) error {
	if req.Method != mcp.MethodReadResource || !dial.HasCode(err, codeResourceNotFound) {
		return err
	}
	// Through the wire format, so that it still counts as the server's.
	sent := jsonrpc.Message{Error: mcp.ResourceNotFound(req.Name)}
	if got, fault := jsonrpc.Parse(sent.Append(nil), 0); fault == nil {
		return got.Error
	}
	return err
}

// exclusively runs f while it holds s.setup.
func (s *clientSession) exclusively(ctx context.Context, f func() error) error {
	select {
	case s.setup <- struct{}{}:
		defer func() { <-s.setup }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lowerLevel has the server log from level up. A session has one level for all
// of its calls, so it is never raised; Handle gives each call its own.
func (s *clientSession) lowerLevel(ctx context.Context, level mcp.LogLevel) error {
	covered := func() bool {
		current := s.level.Load()
		return current != nil && current.Admits(level)
	}
	if !level.Valid() || s.offers.Logging == nil || covered() {
		return nil
	}
	return s.exclusively(ctx, func() error {
		if covered() {
			return nil
		}
		_, err := s.request(ctx, methodSetLevel, jsonrpc.Object{{Name: "level", Value: codec.Quote(level)}})
		if err != nil && !isRefusal(err) { // a server that refuses still has calls to answer
			return err
		}
		s.level.Store(new(level))
		return nil
	})
}

// isRefusal reports whether err is the server's own no to a request.
func isRefusal(err error) bool {
	return dialhttp.IsAnswer(err) && !dial.Transient(err) && !errors.Is(err, dial.ErrStale) && !dial.HasCode(err, mcp.CodeUnavailable)
}

func admitsMessage(least mcp.LogLevel, message transport.Notification) bool {
	level, _ := message.Params.Text("level")
	return least.Admits(mcp.LogLevel(level))
}

// receive is the session's [dial.Receiver].
func (s *clientSession) receive(about context.Context, m jsonrpc.Message) {
	if m.IsRequest() {
		s.answer(about, m)
		return
	}
	switch n, _ := transport.ParseNotification(&m); m.Method {
	case mcp.MethodCancelled:
		if cancel, ok := s.questions.Load(dial.CancelledID(&m)); ok {
			cancel.(context.CancelCauseFunc)(errWithdrawn)
		}
	case mcp.MethodToolsChanged, mcp.MethodPromptsChanged, mcp.MethodResourcesChanged, mcp.MethodResourceUpdated:
		s.listens.announce(n)
	case mcp.MethodLog:
		if level := s.level.Load(); level == nil || admitsMessage(*level, n) {
			s.Stray(n)
		}
	default:
		s.Stray(n)
	}
}
