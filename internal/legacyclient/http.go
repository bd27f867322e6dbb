package legacyclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	headerSession     = "Mcp-Session-Id"
	maxResumeFailures = 6 // in a row
	minResumeDelay    = 10 * time.Millisecond
	// standingHeadStart is how long a new session waits for its standing stream,
	// since servers drop what they have to say before it is open.
	standingHeadStart = 200 * time.Millisecond
)

var (
	errForgotten  = errors.New("the server has ended the session")
	errNotAStream = errors.New("the answer to GET is not an event stream")
	errGap        = errors.New("the server's stream of announcements had a gap")
)

// HTTP opens a session over Streamable HTTP, and another whenever the server
// forgets it. offer, unless empty, is the revision to ask for.
func HTTP(ctx context.Context, e *dialhttp.Endpoint, self transport.Peer, offer mcp.Revision) (transport.Conn, error) {
	return dial.Redial(ctx, e.Close, func(ctx context.Context) (dial.Link, error) {
		w := &httpWire{endpoint: e, answered: make(chan struct{})}
		s := newSession(dial.NewMux(self, w))
		w.session, s.OwnStreams = s, true
		link, err := s.start(ctx, offer)
		if err == nil {
			s.canHear = w.canHear
			s.Go(w.stand)
			dial.Within(w.answered, standingHeadStart)
		}
		return link, err
	})
}

// An httpWire carries one session over the Streamable HTTP of 2025.
type httpWire struct {
	endpoint *dialhttp.Endpoint
	session  *session
	// The values of the headers that follow initialize.
	id, revision atomic.Pointer[[]string]
	// The standing stream is the GET on which a server says what belongs to no request.
	answered chan struct{} // closed after the first
	absent   atomic.Bool   // the server has no such stream
}

// do sends a request within the session.
func (w *httpWire) do(x *dialhttp.Exchange) error {
	if revision := w.revision.Load(); revision != nil {
		x.Request.Header[mirror.Revision] = *revision
	}
	if id := w.id.Load(); id != nil {
		x.Request.Header[headerSession] = *id
	}
	return x.Do()
}

// endIfForgotten returns err, and ends the session if err says that the server has forgotten it.
func (s *session) endIfForgotten(err error) error {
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
		s.Fail(errForgotten)
		return fmt.Errorf("%w: %w", dial.ErrStale, err)
	}
	return err
}

func (w *httpWire) Send(ctx context.Context, m jsonrpc.Message, header http.Header) error {
	x := w.endpoint.Post(ctx, &m, header)
	defer x.Close()
	if err := w.do(x); err != nil && w.id.Load() != nil {
		return w.session.endIfForgotten(err)
	} else if err != nil || !m.IsRequest() {
		return err
	}
	if id := x.Response.Header.Get(headerSession); m.Method == "initialize" && id != "" {
		w.id.Store(&[]string{id})
	}
	response, err := w.follow(ctx, x, m.ID, header, new(sse.Cursor))
	if err != nil {
		return err
	}
	if revision, ok := response.Result.Text("protocolVersion"); ok && m.Method == "initialize" {
		w.revision.Store(&[]string{revision})
	}
	w.session.Respond(response, nil)
	return nil
}

// Close ends the session. Calls in flight end with the endpoint, which outlives
// a session that the server has forgotten.
func (w *httpWire) Close(bool) {
	if w.id.Load() == nil || errors.Is(w.session.Err(), errForgotten) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*dial.Patience)
	defer cancel()
	x := w.endpoint.Start(ctx, http.MethodDelete, nil)
	defer x.Close()
	_ = w.do(x) // a server need not allow it
}

// follow is [dialhttp.Exchange.Await] for a stream that can be resumed.
func (w *httpWire) follow(ctx context.Context, x *dialhttp.Exchange, id jsonrpc.ID, header http.Header, at *sse.Cursor) (jsonrpc.Message, error) {
	route := func(m jsonrpc.Message) error {
		w.session.Route(id, m)
		return nil
	}
	response, err := x.Await(id, at, route)
	for failures := 0; dial.Transient(err) && at.LastID != "" && failures < maxResumeFailures; {
		select {
		case <-time.After(max(at.Retry, minResumeDelay, dial.Backoff(failures))):
		case <-ctx.Done():
			return response, ctx.Err()
		case <-w.session.Context.Done():
			return response, dial.Lost(w.session.Err())
		}
		before, began := at.LastID, time.Now()
		x := w.endpoint.Start(ctx, http.MethodGet, header)
		x.Request.Header.Set("Last-Event-Id", at.LastID)
		refusal := w.get(x)
		if failures++; refusal == nil {
			// A server that has its clients poll may have nothing new for a long time.
			if response, err = x.Await(id, at, route); at.LastID != before || at.Retry > 0 || time.Since(began) > dial.Patience {
				failures = 0
			}
		}
		if x.Close(); ctx.Err() != nil && err != nil {
			return response, ctx.Err()
		}
		if refusal != nil { // as text: neither its status nor its code is that of the request
			if err = dial.Lost(fmt.Errorf("resuming the stream: %s", refusal.Error())); !dial.Transient(refusal) {
				break
			}
		}
	}
	return response, err
}

// get opens a stream.
func (w *httpWire) get(x *dialhttp.Exchange) error {
	switch err := w.do(x); {
	case dialhttp.Status(err) == http.StatusConflict: // the server has yet to notice that the last one broke
		return dial.NotSent(err)
	case err == nil && !x.IsStream():
		return errNotAStream
	default:
		return err
	}
}

// canHear reports whether announcements can come. Some servers send no headers before the first.
func (w *httpWire) canHear(ctx context.Context) bool {
	select {
	case <-w.answered:
	case <-time.After(dial.Patience):
	case <-ctx.Done():
	}
	return !w.absent.Load()
}

// stand keeps the standing stream open for as long as the session lasts.
func (w *httpWire) stand() {
	s, ctx := w.session, w.session.Context
	answered := sync.OnceFunc(func() { close(w.answered) })
	var at sse.Cursor
	var err error
	for failures, existed := 0, false; dial.Sleep(ctx, max(at.Retry, dial.Backoff(failures))) == nil; failures++ {
		listened := false
		s.listens.Range(func(_, _ any) bool { listened = true; return false })
		if dialhttp.Status(err) != 0 && !dial.Transient(err) && !listened {
			continue // after a refusal such as a 401, only a listen is reason to ask again
		}
		first, began := failures == 0, time.Now()
		x := w.endpoint.Start(ctx, http.MethodGet, nil)
		if err = w.get(x); existed && w.id.Load() != nil { // at first, a 404 only means that there is no GET
			err = s.endIfForgotten(err)
		}
		w.absent.Store(!existed && (errors.Is(err, errNotAStream) || isRefusal(err) || dialhttp.Status(err) == http.StatusNotImplemented))
		if answered(); !first && (err == nil || w.absent.Load()) {
			for l := range s.listens.Range { // each is opened again, which tells its application
				l.(*listen).Finish(transport.Result{}, dial.Lost(errGap))
			}
		}
		if err == nil {
			existed, at.LastID = true, ""
			_, err = w.follow(ctx, x, jsonrpc.ID{}, nil, &at)
		}
		if x.Close(); w.absent.Load() {
			return
		}
		if !dial.Transient(err) && ctx.Err() == nil {
			s.Peer.Logger.Warn("mcp: cannot hear the server's announcements", "error", err)
		}
		if time.Since(began) > dial.StableAfter {
			failures = 0
		}
	}
}
