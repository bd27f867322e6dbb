package legacy

import (
	"context"
	"errors"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// A call is an old client's request, and its Notifier.
type call struct {
	server *Server
	sess   *session
	req    *transport.Request
	ctx    context.Context

	mu   sync.Mutex
	send sendFunc // nil once the call has ended
}

func (s *Server) acceptCall(ctx context.Context, sess *session, req *transport.Request, send sendFunc) (job, error) {
	s.edge.Count(req.Meta.Revision, req.Transport)
	ctx, leave, ok := s.roster.join(ctx, sess.key, callName(req.ID), new(member))
	if !ok {
		return nil, edge.BadRequest(edge.DuplicateID(req.ID))
	}
	c := &call{server: s, sess: sess, req: req, ctx: ctx, send: send}
	return func(err error) outcome {
		defer leave()
		var result jsonrpc.Object
		if err == nil {
			result, err = c.run()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		switch c.send = nil; {
		case c.cancelled():
			return outcome{}
		case err != nil:
			return s.failure(ctx, req.ID, err)
		}
		response := jsonrpc.Message{ID: req.ID, Result: result}
		return outcome{body: response.Append}
	}, nil
}

func (c *call) cancelled() bool { return errors.Is(context.Cause(c.ctx), errCancelledByClient) }

// Notify implements [transport.Notifier].
func (c *call) Notify(ctx context.Context, n transport.Notification) error {
	m := n.Message(c.req)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.send == nil || c.cancelled() {
		return outbox.ErrClosed
	}
	return c.send(ctx, &m)
}

func (c *call) run() (jsonrpc.Object, error) {
	s := c.server
	defer s.running.Add(-1)
	if s.running.Add(1) > int64(s.opts.MaxCalls) {
		return nil, edge.Unavailable("%d requests of older clients are in flight already (the Legacy.MaxCalls option)", s.opts.MaxCalls)
	}
	switch method := c.req.Method; method {
	case methodInitialize:
		return c.initialize()
	case methodPing:
		return nil, nil
	case methodSetLevel, methodSubscribe, methodUnsubscribe:
		if c.sess.key == "" {
			return nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "%s needs a session, and this server keeps none", method)
		} else if method == methodSetLevel {
			return nil, c.setLevel()
		}
		return nil, c.changeSubscription(method == methodSubscribe)
	case mcp.MethodListen, mcp.MethodDiscover:
		return nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "revision %s has no %s", c.req.Meta.Revision, method)
	}
	res, err := transport.AnswerInput(c.ask, s.opts.MaxInputRounds)(s.edge).Handle(c.ctx, c.req, c)
	if err != nil {
		return downgradeError(c.req.Method, err)
	}
	return c.sess.downgradeResult(c.req.Method, &res), nil
}

func (c *call) initialize() (jsonrpc.Object, error) {
	discover := c.sess.complete(&transport.Request{ID: c.req.ID, Method: mcp.MethodDiscover})
	res, err := c.server.edge.Handle(c.ctx, discover, transport.Discard)
	if err != nil {
		return nil, err
	}
	var found mcp.DiscoverResult
	if err := res.Body.Decode(&found); err != nil {
		return nil, err
	}
	if caps := &found.Capabilities; c.sess.key == "" { // promise nothing that needs a session
		caps.Tools, caps.Prompts, caps.Resources, caps.Logging = plain(caps.Tools), plain(caps.Prompts), plain(caps.Resources), nil
	}
	if res.ServerInfo == nil {
		res.ServerInfo = codec.MustMarshal(mcp.Implementation{Name: "unknown", Version: "unknown"})
	}
	return jsonrpc.ObjectOf(initializeResult{c.req.Meta.Revision, codec.MustMarshal(&found.Capabilities), res.ServerInfo, found.Instructions})
}

// plain returns a capability with none of its options.
func plain[C any](capability *C) *C {
	if capability == nil {
		return nil
	}
	return new(C)
}

func (c *call) setLevel() error {
	level, _ := c.req.Params.Text("level")
	if !mcp.LogLevel(level).Valid() {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `invalid params: "level" is not a log level: %.40q`, level)
	}
	_, err := c.server.update(c.ctx, c.sess, c.server.opts.SessionTTL, func(r *record) error {
		r.Level = mcp.LogLevel(level)
		return nil
	})
	return err
}
