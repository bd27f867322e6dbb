package legacy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// DialHTTP opens a session with an old server over Streamable HTTP, and another
// whenever the server forgets it. offer, unless empty, is the revision to ask
// for. Package streamablehttp uses it; applications need not.
func DialHTTP(ctx context.Context, e *dialhttp.Endpoint, self transport.Peer, offer mcp.Revision) (transport.Conn, error) {
	return keepSession(ctx, e, func(ctx context.Context) (dial.Link, error) {
		c := &httpChannel{Scope: dial.NewScope(self), endpoint: e, progress: map[jsonrpc.ID]*dial.Inbox{}}
		s := newClientSession(c.Scope, c)
		c.receive = s.receive
		err := s.initialize(ctx, offer)
		if err == nil {
			c.revision.Store(&[]string{string(s.revision)})
			err = s.begin(ctx)
		}
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.openStanding(ctx)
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

// An httpChannel is a clientChannel over the Streamable HTTP of 2025.
type httpChannel struct {
	*dial.Scope
	endpoint *dialhttp.Endpoint
	receive  dial.Receiver
	lastID   atomic.Int64
	// The values of the headers that follow initialize.
	session, revision atomic.Pointer[[]string]

	mu       sync.Mutex
	progress map[jsonrpc.ID]*dial.Inbox // of the calls that want it
	standing *standingStream
}

// do sends a request within the session.
func (c *httpChannel) do(x *dialhttp.Exchange) error {
	if revision := c.revision.Load(); revision != nil {
		x.Request.Header[mirror.Revision] = *revision
	}
	if session := c.session.Load(); session != nil {
		x.Request.Header[headerSession] = *session
	}
	return x.Do()
}

// post is do for a message. It ends the session if the server has forgotten it.
func (c *httpChannel) post(x *dialhttp.Exchange) error {
	err := c.do(x)
	if err != nil && c.session.Load() != nil && isSessionGone(err) {
		c.End(dial.ErrStale)
		return fmt.Errorf("%w: %w", dial.ErrStale, err)
	}
	return err
}

func isSessionGone(err error) bool {
	e, ok := errors.AsType[*dialhttp.StatusError](err)
	switch {
	case !ok:
		return false
	case e.StatusCode == http.StatusNotFound:
		return !dial.HasCode(err, jsonrpc.CodeMethodNotFound)
	}
	// Servers built on the TypeScript SDK's examples say so with a 400.
	const codeServerError = -32000
	text := strings.ToLower(string(e.Body))
	return e.StatusCode == http.StatusBadRequest && (e.Err == nil || e.Err.Code == codeServerError) &&
		(strings.Contains(text, "session id") || strings.Contains(text, "server not initialized"))
}

func (c *httpChannel) Send(ctx context.Context, m jsonrpc.Message) error {
	x := c.endpoint.Post(ctx, &m, nil)
	defer x.Close()
	if err := c.post(x); err != nil {
		return err
	}
	x.Drain()
	return nil
}

func (c *httpChannel) Call(ctx context.Context, req *transport.Request, n transport.Notifier, _ bool) (transport.Result, error) {
	if req.ID.IsZero() {
		return transport.Result{}, c.Send(ctx, req.Message(req.ID))
	}
	id := jsonrpc.IntID(c.lastID.Add(1))
	if req.Meta.ProgressToken.IsZero() {
		return c.exchange(ctx, id, req, n)
	}

	// Many servers report progress on the standing stream, so there are two to read.
	inbox := dial.NewInbox(c.Peer.Logger, false)
	c.mu.Lock()
	c.progress[id] = inbox
	c.mu.Unlock()
	var reader sync.WaitGroup
	reading, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		reader.Wait()
		c.mu.Lock()
		delete(c.progress, id)
		c.mu.Unlock()
	}()
	reader.Go(func() {
		inbox.Finish(c.exchange(reading, id, req, transport.NotifierFunc(func(_ context.Context, n transport.Notification) error {
			inbox.Put(n)
			return nil
		})))
	})
	return inbox.Wait(ctx, n)
}

// exchange posts a request and reads its stream. n gets the stream's log messages.
func (c *httpChannel) exchange(ctx context.Context, id jsonrpc.ID, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	if err := ctx.Err(); err != nil {
		return transport.Result{}, err
	}
	m := req.Message(id)
	x := c.endpoint.Post(ctx, &m, req.SendHeader)
	defer x.Close()
	err := c.post(x)
	if err == nil {
		if session := x.Response.Header[headerSession]; req.Method == methodInitialize && len(session) > 0 {
			c.session.Store(&[]string{session[0]})
		}
		relay := dial.Relay{To: n}
		m, err = c.follow(ctx, x, id, func(m jsonrpc.Message) error {
			if m.Method == mcp.MethodLog {
				note, _ := transport.ParseNotification(&m)
				return relay.Notify(ctx, note)
			}
			c.route(x.Request.Context(), m)
			return nil
		})
	}
	if err == nil {
		return dial.Outcome(&m)
	}
	// To an old server, a closed connection is no cancellation.
	if cancellation := dial.Cancellation(req.Method, id); cancellation != nil && ctx.Err() != nil {
		c.Errand("cancel a request", func(ctx context.Context) error { return c.Send(ctx, *cancellation) })
	}
	return transport.Result{}, err
}

// route takes a request or a notification from any of the session's streams.
func (c *httpChannel) route(about context.Context, m jsonrpc.Message) {
	if m.Method != mcp.MethodProgress {
		c.receive(about, m)
		return
	}
	note, token := transport.ParseNotification(&m)
	c.mu.Lock()
	inbox := c.progress[token]
	c.mu.Unlock()
	if inbox == nil {
		c.Peer.Logger.Debug("mcp: skipped a notification that nobody awaits", "id", token.String())
		return
	}
	inbox.Put(note)
}

// Close ends the session. Calls in flight end with the endpoint, which outlives
// a session that the server has forgotten.
func (c *httpChannel) Close() error {
	c.Scope.Close()
	if c.session.Load() == nil || errors.Is(c.Err(), dial.ErrStale) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*dial.Patience)
	defer cancel()
	x := c.endpoint.Start(ctx, http.MethodDelete, nil)
	defer x.Close()
	if err := c.do(x); err != nil { // a server need not allow it, and expires sessions anyway
		c.Peer.Logger.Debug("mcp: could not end the session", "error", err)
	}
	return nil
}
