package legacy

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// clientListens shares a session's announcements and subscriptions among any
// number of subscriptions/listen calls.
type clientListens struct {
	mu      sync.Mutex
	current map[*clientListen]struct{}

	subscribed map[string]bool // at the server; guarded by the session's setup
}

type clientListen struct {
	*dial.Inbox
	filter mcp.SubscriptionFilter
	uris   map[string]bool
}

// set adds or removes a listen.
func (ls *clientListens) set(l *clientListen, open bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.current[l] = struct{}{}; !open {
		delete(ls.current, l)
	}
}

func (ls *clientListens) all() []*clientListen {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return slices.Collect(maps.Keys(ls.current))
}

func (ls *clientListens) announce(n transport.Notification) {
	uri, _ := n.Params.Text("uri")
	for _, l := range ls.all() {
		if l.wants(n.Method, uri) {
			l.Put(n)
		}
	}
}

func (l *clientListen) wants(method, uri string) bool {
	switch method {
	case mcp.MethodToolsChanged:
		return l.filter.ToolsListChanged
	case mcp.MethodPromptsChanged:
		return l.filter.PromptsListChanged
	case mcp.MethodResourcesChanged:
		return l.filter.ResourcesListChanged
	}
	// An update may name a part of the resource that was subscribed to.
	for parent := range l.uris {
		if rest, ok := strings.CutPrefix(uri, parent); ok &&
			(rest == "" || strings.HasSuffix(parent, "/") || strings.ContainsAny(rest[:1], "/?#")) {
			return true
		}
	}
	return false
}

// listen stands in for subscriptions/listen.
func (s *clientSession) listen(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
	l := &clientListen{Inbox: dial.NewInbox(s.Peer.Logger, true), uris: map[string]bool{}}
	if err := codec.Unmarshal(req.Params.Get("notifications"), &l.filter); err != nil {
		return res, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "notifications must be a subscription filter")
	}
	for _, uri := range l.filter.ResourceSubscriptions {
		l.uris[uri] = true
	}
	s.listens.set(l, true)
	defer s.endListen(l)
	defer context.AfterFunc(s.Context(), func() { l.Finish(transport.Result{}, dial.Lost(s.Err())) })()

	var agreed mcp.SubscriptionFilter
	if s.standing == nil || s.standing.expected(ctx) {
		agreed, err = s.agree(ctx, l)
	}
	if s.Err() != nil {
		return res, dial.NotSent(s.Err())
	} else if err != nil {
		return res, err
	}
	acknowledged := transport.Notification{
		Method: mcp.MethodAcknowledged,
		Params: jsonrpc.Object{{Name: "notifications", Value: codec.MustMarshal(agreed)}},
	}
	if err := n.Notify(ctx, acknowledged); err != nil {
		return res, err
	}
	return l.Wait(ctx, n)
}

// agree returns the part of a listen's filter that the server will honour.
func (s *clientSession) agree(ctx context.Context, l *clientListen) (mcp.SubscriptionFilter, error) {
	asked, tools, prompts, resources := l.filter, s.offers.Tools, s.offers.Prompts, s.offers.Resources
	agreed := mcp.SubscriptionFilter{
		ToolsListChanged:     asked.ToolsListChanged && tools != nil && tools.ListChanged,
		PromptsListChanged:   asked.PromptsListChanged && prompts != nil && prompts.ListChanged,
		ResourcesListChanged: asked.ResourcesListChanged && resources != nil && resources.ListChanged,
	}
	if resources == nil || !resources.Subscribe {
		return agreed, nil
	}
	for _, uri := range asked.ResourceSubscriptions {
		if err := s.syncSubscription(ctx, uri); err == nil {
			agreed.ResourceSubscriptions = append(agreed.ResourceSubscriptions, uri)
		} else if !isRefusal(err) {
			return agreed, err
		}
	}
	return agreed, nil
}

func (s *clientSession) endListen(l *clientListen) {
	if s.listens.set(l, false); len(l.uris) == 0 {
		return
	}
	s.Errand("unsubscribe", func(ctx context.Context) (err error) {
		for _, uri := range l.filter.ResourceSubscriptions {
			err = errors.Join(err, s.syncSubscription(ctx, uri))
		}
		return err
	})
}

// syncSubscription subscribes to uri or unsubscribes, by whether any listen names it.
func (s *clientSession) syncSubscription(ctx context.Context, uri string) error {
	return s.exclusively(ctx, func() error {
		wanted := slices.ContainsFunc(s.listens.all(), func(l *clientListen) bool { return l.uris[uri] })
		subscribed := s.listens.subscribed
		if wanted == subscribed[uri] {
			return nil
		}
		params := jsonrpc.Object{{Name: "uri", Value: codec.Quote(uri)}}
		if !wanted {
			delete(subscribed, uri) // if this fails, wants drops what still comes
			_, err := s.request(ctx, methodUnsubscribe, params)
			return err
		}
		_, err := s.request(ctx, methodSubscribe, params)
		if err == nil {
			subscribed[uri] = true
		}
		return err
	})
}
