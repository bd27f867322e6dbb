package tasks

import (
	"context"
	"encoding/json"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

// Optional is the [server.ToolOptions.Middleware] that makes a tool a task. For a
// client without the extension it runs inline. Its handler stays as it is: its
// context ends when the task is cancelled, and it asks and reports as ever.
func Optional(next transport.Handler) transport.Handler {
	return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
		if due(ctx, req) {
			return transport.Result{}, errBegin
		}
		return next.Handle(ctx, req, n)
	})
}

// Required is [Optional], but refuses a client without the extension.
func Required(next transport.Handler) transport.Handler {
	next = Optional(next)
	return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
		if !declared(req) {
			return transport.Result{}, errUndeclared
		}
		return next.Handle(ctx, req, n)
	})
}

// Begin lets a tool's handler decide for itself to become a task. Like
// [server.Ask] it first returns an error, which the handler must return. The
// handler then runs again from the top, as a task and with its answers, and
// Begin returns nil. So it does for a client without the extension.
func Begin(ctx context.Context) error {
	if req := server.Request(ctx); req != nil && due(ctx, req) {
		return errBegin
	}
	return nil
}

// errBegin unwinds a call to the runner, which makes it again as a task. As a
// protocol error, it tells deduplication that nothing has happened yet.
var errBegin = jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the tool runs as a task, but the server has not called tasks.Enable")

type inTaskKey struct{}

// due reports whether a call can become a task, and is not one yet.
func due(ctx context.Context, req *transport.Request) bool {
	return req.Method == mcp.MethodCallTool && ctx.Value(inTaskKey{}) == nil && declared(req)
}

// declared ignores the claim of an older revision's client, as the spec demands.
func declared(req *transport.Request) bool {
	return req.Meta.Revision >= mcp.Revision20260728 && req.Meta.Capabilities().Extensions.Has(Extension)
}

var errUndeclared = mcp.MissingCapability(mcp.ClientCapabilities{Extensions: mcp.Extensions{Extension: json.RawMessage("{}")}})
