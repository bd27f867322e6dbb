package streamablehttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/internal/legacyclient"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// A Transport reaches a server of any revision at a URL. It tries
// server/discover, then initialize, and then the HTTP+SSE transport of 2024.
type Transport struct {
	URL string
	// Header is sent with every request, and never to another origin.
	Header http.Header
	// HTTPClient, if set, makes the requests. Its Timeout would also end listens
	// and long calls, so prefer a deadline on each call's context.
	HTTPClient *http.Client
	// SSE says when to use the HTTP+SSE transport.
	SSE SSEMode
	// MaxMessageBytes bounds one message from the server. The default is 64 MiB.
	MaxMessageBytes int
	// MaxDepth bounds how deeply such a message nests. The default is 512.
	MaxDepth int
	// Trace, if set, gets each message that is sent or received, on any goroutine.
	// It must not keep or change the message. To see headers too, wrap HTTPClient's Transport.
	Trace func(sent bool, message []byte)
}

// An SSEMode says when a client uses the deprecated HTTP+SSE transport.
type SSEMode int

// The modes.
const (
	SSEFallback SSEMode = iota // if the server has nothing newer
	SSENever
	SSEOnly // without trying anything newer
)

// A StatusError is an HTTP response whose status is not 2xx. Its fields are
// StatusCode, Header, Body (the first 64 KiB) and Err, the *jsonrpc.Error in
// the body, if any, which [errors.As] finds too.
type StatusError = dialhttp.StatusError

// HasFixedCredentials implements [transport.FixedCredentials]. A user's
// HTTPClient may act for a different caller in each request.
func (t *Transport) HasFixedCredentials() bool { return t.HTTPClient == nil }

// Connect implements [transport.Transport].
func (t *Transport) Connect(ctx context.Context, self transport.Peer) (transport.Conn, error) {
	if err := dial.CheckPin(self); err != nil {
		return nil, err
	}
	format := &dial.Format{MaxBytes: t.MaxMessageBytes, MaxDepth: t.MaxDepth, Trace: t.Trace}
	e, err := dialhttp.New(t.URL, t.Header, t.HTTPClient, format, self.Logger)
	if err != nil {
		return nil, err
	}
	conn, err := t.negotiate(ctx, e, self)
	if err != nil {
		e.Close()
	}
	return conn, err
}

func (t *Transport) negotiate(ctx context.Context, e *dialhttp.Endpoint, self transport.Peer) (transport.Conn, error) {
	if t.SSE == SSEOnly {
		return legacyclient.SSE(ctx, e, self)
	}
	var offer mcp.Revision
	if self.Revision == "" || self.Revision == mcp.Latest {
		modern, old, err := dial.Probe(ctx, &clientConn{endpoint: e}, self, dialhttp.IsAnswer)
		if offer = old; offer == "" {
			return modern, err
		}
	}
	conn, err := legacyclient.HTTP(ctx, e, self, offer)
	if !takesNoPost(err) {
		return conn, err
	}
	if t.SSE == SSENever {
		return nil, fmt.Errorf("%w; HTTP+SSE was not tried (the SSE option)", err)
	}
	conn, sseErr := legacyclient.SSE(ctx, e, self)
	if sseErr != nil {
		return nil, fmt.Errorf("no MCP server answers at this URL; is its path right? As HTTP+SSE: %w; as Streamable HTTP: %w", sseErr, err)
	}
	return conn, nil
}

// takesNoPost reports whether initialize failed as it would at an HTTP+SSE server.
func takesNoPost(err error) bool {
	if _, mismatch := errors.AsType[*transport.RevisionError](err); mismatch || errors.Is(err, dial.ErrStale) {
		return false
	}
	switch dialhttp.Status(err) {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed:
		return true
	}
	return errors.Is(err, dial.ErrBadAnswer)
}

// A clientConn speaks 2026-07-28: one POST for each request.
type clientConn struct {
	endpoint *dialhttp.Endpoint
	lastID   atomic.Int64
}

func (c *clientConn) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
	var id jsonrpc.ID
	if !req.ID.IsZero() {
		id = jsonrpc.IntID(c.lastID.Add(1))
	}
	m := req.Message(id)
	x := c.endpoint.Post(ctx, &m, req.SendHeader)
	defer x.Close()
	mirror.SetStandard(x.Request.Header, req)
	if err := x.Do(); err != nil || id.IsZero() {
		return res, err
	}
	return dial.Outcome(x.Await(id, new(sse.Cursor), func(m jsonrpc.Message) error {
		note, about := transport.ParseNotification(&m)
		switch {
		case m.Method == mcp.MethodCancelled: // the end of the stream says as much
		case m.IsRequest() || m.Method == mcp.MethodProgress && about != id:
			c.endpoint.Log.Warn("mcp: skipped a message that is not about its stream's request", "method", m.Method)
		default:
			return dial.Relay(ctx, n, note, req.Method == mcp.MethodListen)
		}
		return nil
	}))
}

// Err is nil, since no request depends on another.
func (c *clientConn) Err() error { return nil }

func (c *clientConn) Close() error {
	c.endpoint.Close()
	return nil
}
