// Package transport is the seam between what MCP means and how it travels: one
// request in, one result out. A server is a [Handler], and so is a client's
// connection, so the same [Middleware] fits both and a bridge needs no glue.
//
// Everything here is revision 2026-07-28. Package legacy adapts the others.
package transport

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
)

// A Handler answers requests, many at a time.
type Handler interface {
	// Handle answers req, or takes it as a notification if it has no ID. It may
	// send notifications about req to n, which is never nil, until it returns.
	// It stops when ctx ends, and does not change req.
	//
	// A *jsonrpc.Error in the chain of the error is what the client is told;
	// any other error reaches it as an internal error with no detail.
	Handle(ctx context.Context, req *Request, n Notifier) (Result, error)
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(ctx context.Context, req *Request, n Notifier) (Result, error)

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, req *Request, n Notifier) (Result, error) {
	return f(ctx, req, n)
}

// Middleware wraps a handler, on a server or on a client.
type Middleware func(Handler) Handler

// Chain wraps h so that a request passes the middleware in the order given.
func Chain(h Handler, middleware ...Middleware) Handler {
	for i := len(middleware) - 1; i >= 0; i-- {
		h = middleware[i](h)
	}
	return h
}

// A Transport is what a client dials.
type Transport interface {
	// Connect reaches the server and settles on a revision. ctx bounds only that.
	Connect(ctx context.Context, self Peer) (Conn, error)
}

// FixedCredentials is a [Transport] that can tell that all of its requests are
// made as the same caller. Only then does a client cache private results unasked.
type FixedCredentials interface {
	Transport
	HasFixedCredentials() bool
}

// A Conn is a client's way to one server.
//
// Its Handle chooses the id and the progress token that go on the wire: those
// of the request say only whether a response, and progress, are wanted. It
// calls the Notifier in order, one notification at a time, in such a way that
// the Notifier may use the Conn. The supportedVersions of its answer to
// server/discover start with the revision in use.
//
// A failure to get an answer wraps [ErrNotSent], [ErrLost] or [ErrClosed].
type Conn interface {
	Handler
	io.Closer
}

// A Peer is what a transport needs to know of the client that dials it.
type Peer struct {
	Info         mcp.Implementation
	Capabilities mcp.ClientCapabilities
	// Revision pins the revision. If empty, the newest that both sides speak is used.
	Revision mcp.Revision
	// Answer, if set, answers the requests that servers of older revisions send
	// by themselves. Where the transport can tell which call caused one, ctx
	// carries the values of that call's context.
	Answer func(ctx context.Context, req mcp.InputRequest) (json.RawMessage, error)
	// Notifier, if set, gets the notifications that belong to no known request,
	// such as log messages over stdio.
	Notifier Notifier
	// Logger gets what the transport skips or recovers from. Nil means slog.Default.
	Logger *slog.Logger
}

// A Replica is a [Handler] that shares state with others like it. A transport
// that serves one keeps its own records in the same store.
type Replica interface {
	Handler
	// Store returns the store, within the handler's namespace.
	Store() state.Store
}

// An Authorizer is a [Handler] that can refuse a request before it is handled,
// for a transport that must pick an HTTP status before it has the result.
// Handle makes the same check.
type Authorizer interface {
	Handler
	// Authorize returns a [*ScopeError] if the principal may not make req.
	Authorize(ctx context.Context, req *Request) error
}
