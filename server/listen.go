package server

import (
	"context"
	"slices"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

func (s *Server) listen(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	// Setting up would double this goroutine's stack for as long as the stream lasts.
	l := &listener{limit: s.opts.MaxPendingChanges, wake: make(chan struct{}, 1), leave: func() {}}
	var err error
	var starting sync.WaitGroup
	starting.Go(func() {
		defer s.contain(ctx, req, &err)
		err = s.startListening(ctx, req, l, n)
	})
	starting.Wait()
	defer l.leave()
	for err == nil {
		select {
		case <-ctx.Done():
			return transport.Result{}, nil
		case <-l.wake:
			err = s.sendChanges(ctx, req, l, n)
		}
	}
	return transport.Result{}, err
}

// startListening joins the hub before it acknowledges, so that no change falls between the two.
func (s *Server) startListening(ctx context.Context, req *transport.Request, l *listener, n transport.Notifier) error {
	filter, err := s.listenFilter(ctx, req)
	if err != nil {
		return err
	}
	leave, err := s.hub.join(ctx, l, wanted(filter))
	if err != nil {
		return s.unavailable(ctx, "listen for changes", err)
	}
	l.leave = leave
	ack := jsonrpc.Object{{Name: "notifications", Value: codec.MustMarshal(&filter)}}
	return n.Notify(ctx, transport.Notification{Method: mcp.MethodAcknowledged, Params: ack})
}

func (s *Server) sendChanges(ctx context.Context, req *transport.Request, l *listener, n transport.Notifier) error {
	changed, overrun := l.take()
	if overrun {
		return jsonrpc.Errorf(mcp.CodeUnavailable,
			"the listener fell more than %d changes behind (the MaxPendingChanges option); listen again", l.limit)
	}
	for _, c := range changed {
		notification := transport.Notification{Method: c.Method}
		if c.URI != "" {
			if !s.mayWatch(ctx, req, c.URI) {
				continue
			}
			notification.Params = jsonrpc.Object{{Name: "uri", Value: codec.Quote(c.URI)}}
		}
		if err := n.Notify(ctx, notification); err != nil && ctx.Err() == nil {
			return jsonrpc.Errorf(mcp.CodeUnavailable, "the stream failed; listen again")
		}
	}
	return nil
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
	for _, uri := range slices.Compact(slices.Sorted(slices.Values(filter.ResourceSubscriptions))) {
		wants = append(wants, change{Method: mcp.MethodResourceUpdated, URI: uri})
	}
	return wants
}

// A listener queues changes for one stream, so that a slow one delays nobody else.
type listener struct {
	limit int
	wake  chan struct{}
	leave func()

	mu      sync.Mutex
	queue   []change
	overrun bool
}

func (l *listener) push(changes []change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range changes {
		if l.queue = enqueue(l.queue, c); len(l.queue) > l.limit {
			l.queue, l.overrun = nil, true
		}
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *listener) take() (changed []change, overrun bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed, l.queue = l.queue, nil
	return changed, l.overrun
}

// enqueue leaves out a list's change if the one before it, not yet sent, tells of it too.
func enqueue(queue []change, c change) []change {
	if n := len(queue); n > 0 && c.URI == "" && queue[n-1] == c {
		return queue
	}
	return append(queue, c)
}
