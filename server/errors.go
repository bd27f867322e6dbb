package server

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

func invalidParams(format string, args ...any) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "invalid params: "+format, args...)
}

func internalError(err error) *jsonrpc.Error {
	return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: err.Error()}
}

// protocolError returns the protocol error in err that this server made, or nil.
func protocolError(err error) *jsonrpc.Error {
	if e, ok := errors.AsType[*jsonrpc.Error](err); ok && e != nil && !e.Remote() {
		return e
	}
	return nil
}

// disown keeps another server's error code from being read as ours.
func disown(err error) error {
	if e, ok := errors.AsType[*jsonrpc.Error](err); ok && e != nil && e.Remote() {
		return internalError(err)
	}
	return err
}

// contain, when deferred, turns a panic into an error with no detail.
func (s *Server) contain(ctx context.Context, req *transport.Request, err *error) {
	if v := recover(); v != nil {
		s.opts.Logger.ErrorContext(ctx, "handler panicked",
			"method", req.Method, "name", req.Name, "panic", v, "stack", string(debug.Stack()))
		*err = jsonrpc.Errorf(jsonrpc.CodeInternalError, "internal error")
	}
}

// badResult reports that a handler's result cannot be sent. That is the
// server's fault, and nothing that the client can correct.
func (s *Server) badResult(c *call, err error) error {
	if err == nil {
		return nil
	}
	s.opts.Logger.ErrorContext(c, "handler returned an invalid result", "method", c.req.Method, "name", c.req.Name, "error", err)
	return internalError(fmt.Errorf("the server produced an invalid result: %w", err))
}

// unavailable refuses a request that needs the store. The cause may name the
// store's address, so it goes to the log alone.
func (s *Server) unavailable(ctx context.Context, doing string, cause error) *jsonrpc.Error {
	if ctx.Err() == nil {
		s.opts.Logger.ErrorContext(ctx, "the store failed", "doing", doing, "error", cause)
	}
	return jsonrpc.Errorf(mcp.CodeUnavailable, "cannot %s: the server's store is unavailable or full; try again later", doing)
}
