package legacy

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

var errForgotten = errors.New("the server has ended the session")

// DialHTTP opens a session with an old server over Streamable HTTP, and another
// whenever the server forgets it. offer, unless empty, is the revision to ask
// for. Package streamablehttp uses it; applications need not.
func DialHTTP(ctx context.Context, e *dialhttp.Endpoint, self transport.Peer, offer mcp.Revision) (transport.Conn, error) {
	return keepSession(ctx, e, func(ctx context.Context) (dial.Link, error) {
		w := &httpWire{endpoint: e}
		w.mux = dial.NewMux(self, w, e.Format)
		s := newClientSession(w.mux)
		err := s.initialize(ctx, offer)
		if err == nil {
			w.revision.Store(&[]string{string(s.revision)})
			err = s.begin(ctx)
		}
		if err != nil {
			s.Abort()
			return nil, err
		}
		s.standing = openStanding(w, &s.listens)
		return s, nil
	})
}

// keepSession opens a session now, and whenever the last has ended.
func keepSession(ctx context.Context, e *dialhttp.Endpoint, open func(context.Context) (dial.Link, error)) (transport.Conn, error) {
	first, err := open(ctx)
	if err != nil {
		return nil, err
	}
	return dial.Redial(first, open, e.Close), nil
}

// An httpWire carries one session over the Streamable HTTP of 2025.
type httpWire struct {
	endpoint *dialhttp.Endpoint
	mux      *dial.Mux
	// The values of the headers that follow initialize.
	session, revision atomic.Pointer[[]string]
}

// do sends a request within the session.
func (w *httpWire) do(x *dialhttp.Exchange) error {
	if revision := w.revision.Load(); revision != nil {
		x.Request.Header[mirror.Revision] = *revision
	}
	if session := w.session.Load(); session != nil {
		x.Request.Header[headerSession] = *session
	}
	return x.Do()
}

// post is do for a message.
func (w *httpWire) post(x *dialhttp.Exchange) error {
	if w.session.Load() == nil {
		return w.do(x)
	}
	return endIfForgotten(w.mux, w.do(x))
}

// endIfForgotten returns err, and ends the session if err says that the server has forgotten it.
func endIfForgotten(session *dial.Mux, err error) error {
	e, ok := errors.AsType[*dialhttp.StatusError](err)
	if !ok {
		return err
	}
	// Servers built on the TypeScript SDK's examples say so with a 400.
	const codeServerError = -32000
	text := strings.ToLower(string(e.Body))
	if e.StatusCode == http.StatusNotFound && !dial.HasCode(err, jsonrpc.CodeMethodNotFound) ||
		e.StatusCode == http.StatusBadRequest && (e.Err == nil || e.Err.Code == codeServerError) &&
			(strings.Contains(text, "session id") || strings.Contains(text, "server not initialized")) {
		session.Fail(errForgotten)
		return dial.Stale(err)
	}
	return err
}

func (w *httpWire) Send(ctx context.Context, m jsonrpc.Message) error {
	return w.endpoint.Post(ctx, &m, nil).Send(w.post)
}

// Exchange implements [dial.Exchanger].
func (w *httpWire) Exchange(ctx context.Context, request jsonrpc.Message, header http.Header) (jsonrpc.Message, error) {
	x := w.endpoint.Post(ctx, &request, header)
	defer x.Close()
	if err := w.post(x); err != nil {
		return jsonrpc.Message{}, err
	}
	if session := x.Response.Header.Get(headerSession); request.Method == methodInitialize && session != "" {
		w.session.Store(&[]string{session})
	}
	return w.follow(ctx, x, request.ID, new(sse.Cursor))
}

// Close ends the session. Calls in flight end with the endpoint, which outlives
// a session that the server has forgotten.
func (w *httpWire) Close(bool) {
	if w.session.Load() == nil || errors.Is(w.mux.Err(), errForgotten) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*dial.Patience)
	defer cancel()
	if err := w.endpoint.Start(ctx, http.MethodDelete, nil).Send(w.do); err != nil { // a server need not allow it
		w.mux.Peer.Logger.Debug("mcp: could not end the session", "error", err)
	}
}
