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
	// Decoding the filter would double this goroutine's stack for as long as the stream lasts.
	var filter mcp.SubscriptionFilter
	var err error
	ack := transport.Notification{Method: mcp.MethodAcknowledged}
	var checking sync.WaitGroup
	checking.Go(func() {
		defer s.contain(ctx, req, &err)
		filter, err = s.listenFilter(ctx, req)
		ack.Params = jsonrpc.Object{{Name: "notifications", Value: codec.MustMarshal(&filter)}}
	})
	checking.Wait()
	if err != nil {
		return transport.Result{}, err
	}
	l := &listener{wants: wanted(filter), limit: s.opts.MaxPendingChanges, wake: make(chan struct{}, 1)}
	// Joined before it is acknowledged, so that no change falls between the two.
	if err := s.hub.join(ctx, l); err != nil {
		return transport.Result{}, s.unavailable(ctx, "listen for changes", err)
	}
	defer s.hub.leave(l)
	for err = n.Notify(ctx, ack); err == nil; {
		select {
		case <-ctx.Done():
			return transport.Result{}, nil
		case <-l.wake:
		}
		changed, overrun := l.take()
		if overrun {
			return transport.Result{}, jsonrpc.Errorf(mcp.CodeUnavailable,
				"the listener fell more than %d changes behind (the MaxPendingChanges option); listen again", l.limit)
		}
		for _, t := range changed {
			if err == nil && (t.URI == "" || s.mayWatch(ctx, req, t.URI)) {
				err = n.Notify(ctx, t.notification)
			}
		}
	}
	if ctx.Err() != nil {
		return transport.Result{}, nil
	}
	return transport.Result{}, jsonrpc.Errorf(mcp.CodeUnavailable, "the stream failed; listen again")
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
	e, err := s.findResource(ctx, req, uri)
	// If it is gone or was never served here, nothing says who may know of it.
	return err == nil || e == nil && s.opts.Visible == nil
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
	queue   []*topic
	overrun bool
}

func (l *listener) push(t *topic) {
	l.mu.Lock()
	switch n := len(l.queue); {
	case l.overrun:
	case n > 0 && t.URI == "" && l.queue[n-1] == t:
		// A list's change that is not yet sent also tells of this one.
	case n == l.limit:
		l.queue, l.overrun = nil, true
	default:
		l.queue = append(l.queue, t)
	}
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *listener) take() (changed []*topic, overrun bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed, l.queue = l.queue, nil
	return changed, l.overrun
}
