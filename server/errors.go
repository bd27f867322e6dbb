package server

import (
	"context"
	"errors"
	"runtime/debug"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

func invalidParams(format string, args ...any) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "invalid params: "+format, args...)
}

func internalErrorf(format string, args ...any) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInternalError, format, args...)
}

// protocolError returns the protocol error in err that this server made, or nil.
func protocolError(err error) *jsonrpc.Error {
	if e, ok := errors.AsType[*jsonrpc.Error](err); ok && e != nil && !e.Remote() {
		return e
	}
	return nil
}

// refusal returns what the client is told of err. Unless this server made it a
// protocol error, its text may hold secrets and its code may be another server's.
func (s *Server) refusal(ctx context.Context, req *transport.Request, err error) error {
	if protocolError(err) != nil {
		return err
	}
	for _, harmless := range []error{ErrDeclined, ErrUnknownHandle, ctx.Err()} {
		if errors.Is(err, harmless) {
			return internalErrorf("%v", harmless)
		}
	}
	s.opts.Logger.ErrorContext(ctx, "handler failed", "method", req.Method, "name", req.Name, "error", err)
	return internalErrorf("internal error")
}

// contain, when deferred, turns a panic into an error with no detail.
func (s *Server) contain(ctx context.Context, req *transport.Request, err *error) {
	if v := recover(); v != nil {
		s.opts.Logger.ErrorContext(ctx, "handler panicked",
			"method", req.Method, "name", req.Name, "panic", v, "stack", string(debug.Stack()))
		*err = internalErrorf("internal error")
	}
}

// unavailable refuses a request that needs the store. The cause may name the
// store's address, so it goes to the log alone.
func (s *Server) unavailable(ctx context.Context, doing string, cause error) *jsonrpc.Error {
	if ctx.Err() == nil {
		s.opts.Logger.ErrorContext(ctx, "the store failed", "doing", doing, "error", cause)
	}
	return jsonrpc.Errorf(mcp.CodeUnavailable, "cannot %s: the server's store is unavailable or full; try again later", doing)
}
