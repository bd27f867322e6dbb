package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// longestReopenDelay is also how long a stream must last for the delay to start over.
const longestReopenDelay = 10 * time.Second

// A Listener says which changes to hear of: those whose callback is set. The
// callbacks run one at a time, after the cache has dropped what changed, and
// may use the client.
type Listener struct {
	ToolsChanged     func(context.Context)
	PromptsChanged   func(context.Context)
	ResourcesChanged func(context.Context) // the list of resources or of templates
	// Resources are the URIs whose updates go to ResourceUpdated.
	Resources       []string
	ResourceUpdated func(ctx context.Context, uri string)

	// Missed is called when the stream is open again after a gap, in which
	// anything may have changed. If it is nil, each callback above is called instead.
	Missed func(context.Context)

	// Filter holds an extension's members of the filter.
	Filter jsonrpc.Object
	// Notification, if set, gets every notification as it came, acknowledgements too.
	Notification func(context.Context, transport.Notification)
}

// A Subscription is a stream of changes that reopens itself.
type Subscription struct {
	client   *Client
	listener Listener
	accepted atomic.Pointer[mcp.SubscriptionFilter]
	opened   chan struct{} // closed at the first acknowledgement
	calling  atomic.Bool   // a callback may be running

	cancel context.CancelFunc
	done   chan struct{}
	err    error // set before done is closed
}

// Listen subscribes to changes, and returns once the server has acknowledged
// that. The subscription lasts until ctx ends, it or the client is closed, or
// the server refuses to reopen it.
func (c *Client) Listen(ctx context.Context, l Listener) (*Subscription, error) {
	l.Resources = slices.Clone(l.Resources)
	filter, err := jsonrpc.ObjectOf(mcp.SubscriptionFilter{
		ToolsListChanged:      l.ToolsChanged != nil,
		PromptsListChanged:    l.PromptsChanged != nil,
		ResourcesListChanged:  l.ResourcesChanged != nil,
		ResourceSubscriptions: l.Resources,
	})
	if err != nil {
		return nil, err
	}
	for _, m := range l.Filter {
		filter = filter.With(m.Name, m.Value)
	}
	req := &transport.Request{
		ID: wanted, Method: mcp.MethodListen,
		Params: jsonrpc.Object{{Name: "notifications", Value: filter.JSON()}},
	}

	s := &Subscription{client: c, listener: l, opened: make(chan struct{}), done: make(chan struct{})}
	var open context.Context
	open, s.cancel = context.WithCancel(ctx)
	c.subscriptions.Store(s, nil)
	go func() {
		defer close(s.done)
		defer c.subscriptions.Delete(s)
		defer s.cancel()
		switch s.err = s.run(open, req); {
		case ctx.Err() != nil:
			s.err = ctx.Err()
		case c.open.Err() != nil:
			s.err = ErrClosed
		case open.Err() != nil:
			s.err = nil
		}
	}()
	select {
	case <-s.opened:
	case <-s.done:
	}
	if s.accepted.Load() == nil {
		return nil, s.err
	}
	return s, nil
}

// Accepted returns the part of the core filter that the server agreed to.
func (s *Subscription) Accepted() mcp.SubscriptionFilter { return *s.accepted.Load() }

// Close ends the subscription. No callback starts after it returns. It does not
// wait for one that is running, so a callback may call it.
func (s *Subscription) Close() {
	s.cancel()
	if !s.calling.Load() {
		<-s.done
	}
}

// Wait returns when the subscription and its callbacks have ended, and says
// why. The error is nil after [Subscription.Close].
func (s *Subscription) Wait() error {
	<-s.done
	return s.err
}

func (s *Subscription) run(ctx context.Context, req *transport.Request) error {
	notifier := transport.NotifierFunc(func(_ context.Context, n transport.Notification) error {
		s.receive(ctx, n)
		return nil
	})
	for failures := 1; ; failures++ {
		began, before := time.Now(), s.accepted.Load()
		_, err := s.client.Handle(ctx, req, notifier)
		acknowledged := s.accepted.Load() != before
		switch {
		case ctx.Err() != nil || errors.Is(err, ErrClosed):
			return err
		case !acknowledged && before == nil && err == nil:
			return invalidResult(req.Method, errors.New("it ended with no acknowledgement"))
		case !acknowledged && before == nil:
			return err
		case !acknowledged && isFinal(err):
			s.client.opts.Logger.ErrorContext(ctx, "a subscription has ended for good", "error", err)
			return fmt.Errorf("reopening the subscription: %w", err)
		case !acknowledged:
			s.client.opts.Logger.WarnContext(ctx, "cannot reopen a subscription yet", "error", err)
		case time.Since(began) >= longestReopenDelay:
			failures = 1
		}
		if err := s.client.pause(ctx, failures, longestReopenDelay); err != nil {
			return err
		}
	}
}

// isFinal reports whether the server refused the request itself, so that asking again is of no use.
func isFinal(err error) bool {
	return slices.ContainsFunc([]int{
		jsonrpc.CodeMethodNotFound, jsonrpc.CodeInvalidParams,
		mcp.CodeMissingCapability, mcp.CodeUnsupportedRevision, mcp.CodeInsufficientScope,
	}, func(code int) bool { return hasCode(err, code) })
}

func (s *Subscription) receive(ctx context.Context, n transport.Notification) {
	s.calling.Store(true)
	defer s.calling.Store(false)
	l := &s.listener
	switch n.Method {
	case mcp.MethodAcknowledged:
		var params struct {
			Notifications mcp.SubscriptionFilter `json:"notifications"`
		}
		_ = n.Params.Decode(&params) // what cannot be read was not agreed to
		if s.accepted.Swap(&params.Notifications) == nil {
			close(s.opened)
		} else {
			l.missed(ctx)
		}
	case mcp.MethodToolsChanged:
		tell(ctx, l.ToolsChanged)
	case mcp.MethodPromptsChanged:
		tell(ctx, l.PromptsChanged)
	case mcp.MethodResourcesChanged:
		tell(ctx, l.ResourcesChanged)
	case mcp.MethodResourceUpdated:
		if uri, ok := n.Params.Text("uri"); ok {
			l.updated(ctx, uri)
		}
	}
	if l.Notification != nil && ctx.Err() == nil {
		l.Notification(ctx, n)
	}
}

func (l *Listener) missed(ctx context.Context) {
	if l.Missed != nil {
		tell(ctx, l.Missed)
		return
	}
	tell(ctx, l.ToolsChanged)
	tell(ctx, l.PromptsChanged)
	tell(ctx, l.ResourcesChanged)
	for _, uri := range l.Resources {
		l.updated(ctx, uri)
	}
}

func (l *Listener) updated(ctx context.Context, uri string) {
	if l.ResourceUpdated != nil && ctx.Err() == nil {
		l.ResourceUpdated(ctx, uri)
	}
}

func tell(ctx context.Context, callback func(context.Context)) {
	if callback != nil && ctx.Err() == nil {
		callback(ctx)
	}
}
