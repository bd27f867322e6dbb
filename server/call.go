package server

import (
	"context"
	"errors"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

var errNoCall = errors.New("server: the context is not that of a running handler")

// A call is one run of a user's handler, and the context that it gets.
type call struct {
	context.Context
	server *Server
	req    *transport.Request
	dialog dialog

	mu       sync.Mutex
	notifier transport.Notifier // nil once the handler has returned
	reported bool
	progress float64
}

type callKey struct{}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func callFrom(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notifier = nil
}

// handlerOf runs users' code, and turns what it returns into what the client is told.
func handlerOf[Out any](s *Server, run func(*call) (Out, error), encode func(Out) (transport.Result, error)) transport.HandlerFunc {
	return func(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
		// Also here, since a tool's middleware may move the run to a goroutine of its own.
		defer s.contain(ctx, req, &err)
		c := &call{Context: ctx, server: s, req: req, notifier: n}
		defer c.end()
		if err := c.resumeDialog(); err != nil {
			return res, err
		}
		out, err := run(c)
		if err != nil {
			return c.failed(err)
		}
		if res, err = encode(out); err != nil { // the server's fault, which the client cannot correct
			s.opts.Logger.ErrorContext(c, "handler returned an invalid result", "method", req.Method, "name", req.Name, "error", err)
			return res, internalErrorf("the server produced an invalid result: %v", err)
		}
		if isError(&res) && c.dialog.waiting() { // the handler made a result of ErrInputRequired
			return c.suspendDialog()
		}
		return res, nil
	}
}

// failed makes a handler's error a question or a tool's result, if it is one.
func (c *call) failed(err error) (transport.Result, error) {
	noteFailure(c, err)
	switch {
	case protocolError(err) != nil:
		return transport.Result{}, err
	case c.dialog.waiting():
		return c.suspendDialog()
	case c.req.Method != mcp.MethodCallTool:
		return transport.Result{}, err
	}
	return transport.Result{Body: jsonrpc.Object{textContent(err.Error()), isErrorMember}}, nil
}

// Request returns the request that a handler is serving, or nil. It has the
// revision, the client's name and capabilities, the session id and the HTTP
// headers. It must not be changed.
func Request(ctx context.Context) *transport.Request {
	if c := callFrom(ctx); c != nil {
		return c.req
	}
	return nil
}

// Principal returns who made the request, or nil if it is anonymous.
func Principal(ctx context.Context) *transport.Principal {
	if c := callFrom(ctx); c != nil {
		return c.req.Principal
	}
	return transport.PrincipalFrom(ctx)
}

// Progress tells the client how far the request has come, if it wants to know.
// Total is 0 if unknown. A report that does not go beyond the one before it is
// dropped, as the protocol demands, and so is one after the handler returned.
func Progress(ctx context.Context, progress, total float64, message string) {
	c := callFrom(ctx)
	if c == nil || c.req.Meta.ProgressToken.IsZero() {
		return
	}
	done, ok := codec.Number(progress)
	params := append(make(jsonrpc.Object, 0, 3), jsonrpc.Member{Name: "progress", Value: done})
	if whole, finite := codec.Number(total); finite && total > 0 {
		params = append(params, jsonrpc.Member{Name: "total", Value: whole})
	}
	if message != "" {
		params = append(params, jsonrpc.Member{Name: "message", Value: codec.Quote(message)})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !ok || c.notifier == nil || (c.reported && progress <= c.progress) {
		return
	}
	c.reported, c.progress = true, progress
	// A client that is gone also ends ctx, which is how the handler learns of it.
	_ = c.notifier.Notify(ctx, transport.Notification{Method: mcp.MethodProgress, Params: params})
}

// Log sends data, a string or anything else that encodes as JSON, to a client
// that asked for messages of that level.
func Log(ctx context.Context, level mcp.LogLevel, data any) {
	c := callFrom(ctx)
	if c == nil || !c.req.Meta.LogLevel.Admits(level) {
		return
	}
	if err, ok := data.(error); ok { // most errors have no members to encode
		data = err.Error()
	}
	encoded, err := codec.Marshal(data)
	if err != nil {
		c.server.opts.Logger.ErrorContext(ctx, "cannot encode a log message for the client", "error", err)
		return
	}
	_ = Notify(ctx, mcp.MethodLog, mcp.LogMessage{Level: level, Data: encoded}) // as in Progress
}

// Notify sends a notification of an extension on the request's own stream.
func Notify(ctx context.Context, method string, params any) error {
	c := callFrom(ctx)
	if c == nil {
		return errNoCall
	}
	members, err := jsonrpc.ObjectOf(params)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.notifier == nil {
		return errNoCall
	}
	return c.notifier.Notify(ctx, transport.Notification{Method: method, Params: members})
}
