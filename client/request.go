package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// wanted stands for an id or a progress token. The connection chooses the real one.
var wanted = jsonrpc.IntID(1)

// A call is one use of [Client.Handle]. It passes the middleware in the context.
type call struct {
	client *Client
	// relayed says that the caller answers input requests and reads any type of result.
	relayed bool
	// toolRan is set once the server has run a tool or made a task of it.
	toolRan atomic.Bool
}

type callKey struct{}

// FromContext returns the client whose request ctx belongs to, without the
// request's [CallOptions], or nil. It is for middleware and callbacks.
func FromContext(ctx context.Context) *Client {
	if current, ok := ctx.Value(callKey{}).(*call); ok {
		return current.client.Using(CallOptions{})
	}
	return nil
}

// Request calls a method that has no function of its own, such as an
// extension's. params must encode as an object, or be nil. The result is stored
// in the value that result points to, unless that is nil.
func (c *Client) Request(ctx context.Context, method string, params, result any) error {
	members, err := jsonrpc.ObjectOf(params)
	if err != nil {
		return fmt.Errorf("the params of %s: %w", method, err)
	}
	res, err := c.request(ctx, method, members)
	if err != nil || result == nil {
		return err
	}
	return invalidResult(method, res.Decode(result))
}

// request sends a request whose notifications go to the callbacks.
func (c *Client) request(ctx context.Context, method string, params jsonrpc.Object) (transport.Result, error) {
	req, fault := transport.ParseRequest(&jsonrpc.Message{ID: wanted, Method: method, Params: params})
	if fault != nil {
		return transport.Result{}, fmt.Errorf("the params of %s: %s", method, fault.Message)
	}
	if c.call.Progress != nil {
		req.Meta.ProgressToken = wanted
	}
	if c.call.Log != nil || c.opts.Log != nil {
		req.Meta.LogLevel = cmp.Or(c.call.LogLevel, c.opts.LogLevel, mcp.LevelInfo)
	}
	return c.Handle(ctx, req, (*callbacks)(c))
}

// Handle sends a raw request, or a notification if req has no ID, and gives its
// notifications to n rather than to the callbacks. It makes a Client a
// [transport.Handler], which can be served in turn.
//
// What req.Meta leaves out is filled in. A request that brings its own client
// capabilities speaks for another client: it gets results of every type as they
// come, input_required included.
func (c *Client) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	current := &call{client: c, relayed: req.Meta.ClientCapabilities != nil}
	req, err := c.prepare(req)
	if err != nil {
		return transport.Result{}, err
	}
	res, err := c.handler.Handle(context.WithValue(ctx, callKey{}, current), req, n)
	switch {
	case current.toolRan.Load() && didNotRun(err): // true only of a later request by middleware
		return transport.Result{}, outcomeUnknown(req, afterRunning(err))
	case err == nil && res.Type != mcp.ResultComplete && res.Type != "" && !current.relayed:
		return transport.Result{}, invalidResult(req.Method, fmt.Errorf("unknown resultType %.100q", res.Type))
	}
	return res, err
}

// dispatch is the handler below the middleware.
func (c *Client) dispatch(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	current, _ := ctx.Value(callKey{}).(*call)
	if current == nil || current.client.core != c.core { // middleware brought a context of its own
		current = &call{client: c}
	}
	if current.relayed {
		return current.Handle(ctx, req, n)
	}
	return transport.AnswerInput(c.Answer, c.opts.MaxInputRounds)(current).Handle(ctx, req, n)
}

// Handle gets the result of one round.
func (c *call) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	if err := cmp.Or(context.Cause(c.client.open), ctx.Err()); err != nil {
		return transport.Result{}, err
	}
	res, err := (&exchange{Client: c.client, req: req, notifier: n}).runCached(ctx)
	if err == nil && req.Method == mcp.MethodCallTool && res.Type != mcp.ResultInputRequired {
		c.toolRan.Store(true)
	}
	return res, err
}

// prepare returns a copy of req with the _meta that the options call for.
func (c *Client) prepare(req *transport.Request) (*transport.Request, error) {
	out := c.identify(req)
	if len(c.call.Meta) > 0 {
		extra, err := jsonrpc.ObjectOf(c.call.Meta)
		if err != nil {
			return nil, fmt.Errorf("the Meta option: %w", err)
		}
		// Read as a server would, so that a reserved name is not sent twice.
		parsed, fault := transport.ParseRequest(&jsonrpc.Message{Params: jsonrpc.Object{{Name: "_meta", Value: extra.JSON()}}})
		if fault != nil || len(parsed.Meta.Extra) < len(extra) {
			return nil, errors.New("the Meta option holds a null, or a name that the client sets itself")
		}
		for _, m := range extra {
			out.Meta.Extra = out.Meta.Extra.With(m.Name, m.Value)
		}
	}
	if out.Method == mcp.MethodCallTool && out.Meta.Extra.Get(mcp.MetaIdempotencyKey) == nil {
		key := cmp.Or(c.call.IdempotencyKey, rand.Text())
		out.Meta.Extra = out.Meta.Extra.With(mcp.MetaIdempotencyKey, codec.Quote(key))
	}
	return out, nil
}

// identify returns a copy of req with all that every request must have.
func (c *Client) identify(req *transport.Request) *transport.Request {
	out := *req
	out.Meta.Revision = mcp.Latest
	if out.Meta.ClientInfo == nil {
		out.Meta.ClientInfo = c.info
	}
	if out.Meta.ClientCapabilities == nil {
		out.Meta.ClientCapabilities = c.capabilities
	}
	if param := transport.NameParam(out.Method); param != "" && out.Name == "" {
		out.Name, _ = out.Params.Text(param)
	}
	return &out
}

// callbacks is a Client as the [transport.Notifier] that feeds its callbacks.
type callbacks Client

func (c *callbacks) Notify(ctx context.Context, n transport.Notification) error {
	var err error
	switch {
	case n.Method == mcp.MethodProgress:
		err = deliver(ctx, n, c.call.Progress)
	case n.Method == mcp.MethodLog && c.call.Log != nil:
		err = deliver(ctx, n, c.call.Log)
	case n.Method == mcp.MethodLog:
		err = deliver(ctx, n, c.opts.Log)
	default: // perhaps a change that the server announces outside any request
		c.cache.invalidate(n)
	}
	if err != nil { // not worth the call that it is about
		c.opts.Logger.WarnContext(ctx, "skipping a malformed notification", "method", n.Method, "error", err)
	}
	return nil
}

func deliver[T any](ctx context.Context, n transport.Notification, callback func(context.Context, T)) error {
	if callback == nil {
		return nil
	}
	var params T
	err := n.Params.Decode(&params)
	if err == nil {
		callback(ctx, params)
	}
	return err
}
