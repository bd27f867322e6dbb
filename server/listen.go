package server

import (
	"context"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

func (s *Server) listen(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	l, err := s.startListening(ctx, req, n)
	if err != nil {
		return transport.Result{}, err
	}
	defer s.hub.leave(l)
	for {
		select {
		case <-ctx.Done():
			return transport.Result{}, nil
		case <-l.wake:
		}
		events, overrun := l.take()
		if overrun {
			return transport.Result{}, jsonrpc.Errorf(mcp.CodeUnavailable,
				"the listener fell more than %d changes behind (the MaxPendingChanges option); listen again", l.limit)
		}
		for _, e := range events {
			if e.URI != "" && !s.mayWatch(ctx, req, e.URI) {
				continue
			}
			if err := n.Notify(ctx, e.notification); err != nil && ctx.Err() == nil {
				return transport.Result{}, jsonrpc.Errorf(mcp.CodeUnavailable, "the stream failed; listen again")
			}
		}
	}
}

// startListening joins the hub before it acknowledges, so that no change falls between the two.
func (s *Server) startListening(ctx context.Context, req *transport.Request, n transport.Notifier) (*listener, error) {
	filter, err := s.listenFilter(ctx, req)
	if err != nil {
		return nil, err
	}
	l := &listener{wants: wanted(filter), limit: s.opts.MaxPendingChanges, wake: make(chan struct{}, 1)}
	if err := s.hub.join(ctx, l); err != nil {
		return nil, s.unavailable(ctx, "listen for changes", err)
	}
	ack := jsonrpc.Object{{Name: "notifications", Value: codec.MustMarshal(&filter)}}
	if err := n.Notify(ctx, transport.Notification{Method: mcp.MethodAcknowledged, Params: ack}); err != nil {
		s.hub.leave(l)
		return nil, err
	}
	return l, nil
}

func (s *Server) listenFilter(ctx context.Context, req *transport.Request) (filter mcp.SubscriptionFilter, err error) {
	if raw := req.Params.Get("notifications"); !codec.Absent(raw) {
		if err := codec.Unmarshal(raw, &filter); err != nil {
			return filter, invalidParams("notifications: %.200v", err)
		}
	}
	if len(filter.ResourceSubscriptions) > s.opts.MaxSubscriptions {
		return filter, invalidParams("more than %d resource subscriptions (the MaxSubscriptions option)", s.opts.MaxSubscriptions)
	}
	for _, uri := range filter.ResourceSubscriptions {
		if err := s.checkURI(uri); err != nil {
			return filter, err
		}
		// An unknown URI is fine, since it may come to exist, and a hidden one must look the same.
		if _, err := s.findResource(ctx, req, uri); lacksScope(err) {
			return filter, err
		}
	}
	return filter, nil
}

// mayWatch is asked at each change, since features come and go while a stream is open.
func (s *Server) mayWatch(ctx context.Context, req *transport.Request, uri string) bool {
	e, r, _ := s.resolveResource(uri)
	if e == nil {
		// Gone or never served here: nothing says who may know of it.
		return s.opts.Visible == nil
	}
	return r.visible(ctx, req, e) && e.checkScopes(req) == nil
}

func wanted(filter mcp.SubscriptionFilter) []change {
	var wants []change
	if filter.ToolsListChanged {
		wants = append(wants, change{Method: mcp.MethodToolsChanged})
	}
	if filter.PromptsListChanged {
		wants = append(wants, change{Method: mcp.MethodPromptsChanged})
	}
	if filter.ResourcesListChanged {
		wants = append(wants, change{Method: mcp.MethodResourcesChanged})
	}
	for _, uri := range filter.ResourceSubscriptions {
		wants = append(wants, change{Method: mcp.MethodResourceUpdated, URI: uri})
	}
	return wants
}

// A listener queues changes for one stream, so that a slow one delays nobody else.
type listener struct {
	wants []change
	limit int
	wake  chan struct{}

	mu      sync.Mutex
	queue   []*event
	overrun bool
}

func (l *listener) push(e *event) {
	l.mu.Lock()
	switch n := len(l.queue); {
	case l.overrun:
	case n > 0 && e.URI == "" && l.queue[n-1].change == e.change:
		// A list's change that is not yet sent also tells of this one.
	case n == l.limit:
		l.queue, l.overrun = nil, true
	default:
		l.queue = append(l.queue, e)
	}
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *listener) take() (events []*event, overrun bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	events, l.queue = l.queue, nil
	return events, l.overrun
}
