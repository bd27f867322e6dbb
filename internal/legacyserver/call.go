package legacyserver

import (
	"context"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// Methods that only the older revisions have.
const (
	methodInitialize  = "initialize"
	methodInitialized = "notifications/initialized"
	methodPing        = "ping"
	methodSetLevel    = "logging/setLevel"
	methodSubscribe   = "resources/subscribe"
	methodUnsubscribe = "resources/unsubscribe"
)

// answer is the [edge.AnswerFunc] of an old client's requests.
func (c *session) answer(ctx context.Context, req *transport.Request, n transport.Notifier) (jsonrpc.Object, error) {
	s := c.server
	s.edge.Count(req.Meta.Revision, req.Transport)
	switch method := req.Method; method {
	case methodInitialize:
		return c.initialize(ctx, req.ID)
	case methodPing:
		return nil, nil
	case methodSetLevel, methodSubscribe, methodUnsubscribe:
		if c.key == "" {
			return nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "%s needs a session, and this server keeps none", method)
		} else if method == methodSetLevel {
			return nil, c.setLevel(ctx, req)
		}
		return nil, c.changeSubscription(ctx, req)
	case mcp.MethodListen, mcp.MethodDiscover:
		return nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "revision %s has no %s", req.Meta.Revision, method)
	}
	res, err := transport.AnswerInput(c.ask, s.opts.MaxInputRounds)(s.edge).Handle(ctx, req, n)
	if err != nil {
		return downgradeError(req.Method, err)
	}
	return c.downgradeResult(req.Method, &res), nil
}

func (c *session) initialize(ctx context.Context, id jsonrpc.ID) (jsonrpc.Object, error) {
	res, err := c.server.edge.Handle(ctx, c.complete(&transport.Request{ID: id, Method: mcp.MethodDiscover}), transport.Discard)
	if err != nil {
		return nil, err
	}
	var found mcp.DiscoverResult
	if err := res.Body.Decode(&found); err != nil {
		return nil, err
	}
	if caps := &found.Capabilities; c.key == "" { // promise nothing that needs a session
		caps.Tools, caps.Prompts, caps.Resources, caps.Logging = plain(caps.Tools), plain(caps.Prompts), plain(caps.Resources), nil
	}
	if res.ServerInfo == nil {
		res.ServerInfo = codec.MustMarshal(mcp.Implementation{Name: "unknown", Version: "unknown"})
	}
	return jsonrpc.Object{
		{Name: "protocolVersion", Value: codec.Quote(c.client.ProtocolVersion)},
		{Name: "capabilities", Value: codec.MustMarshal(&found.Capabilities)},
		{Name: "serverInfo", Value: res.ServerInfo},
		{Name: "instructions", Value: res.Body.Get("instructions")},
	}, nil
}

// plain returns a capability with none of its options.
func plain[C any](capability *C) *C {
	if capability == nil {
		return nil
	}
	return new(C)
}

func (c *session) setLevel(ctx context.Context, req *transport.Request) error {
	level, _ := req.Params.Text("level")
	if !mcp.LogLevel(level).Valid() {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `invalid params: "level" is not a log level: %.40q`, level)
	}
	_, err := c.update(ctx, func(r *record) error {
		r.Level = mcp.LogLevel(level)
		return nil
	})
	return err
}
