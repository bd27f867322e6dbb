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
	current []*clientListen // replaced, never changed
	wanted  map[string]int  // how many listens name each URI

	subscribed map[string]bool // at the server; guarded by the session's setup
}

type clientListen struct {
	*dial.Inbox
	filter mcp.SubscriptionFilter
	uris   map[string]bool
}

func (ls *clientListens) add(l *clientListen) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.wanted == nil {
		ls.wanted, ls.subscribed = map[string]int{}, map[string]bool{}
	}
	ls.current = append(slices.Clip(ls.current), l)
	for uri := range l.uris {
		ls.wanted[uri]++
	}
}

func (ls *clientListens) remove(l *clientListen) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.current = slices.DeleteFunc(slices.Clone(ls.current), func(other *clientListen) bool { return other == l })
	for uri := range l.uris {
		if ls.wanted[uri]--; ls.wanted[uri] == 0 {
			delete(ls.wanted, uri)
		}
	}
}

func (ls *clientListens) isWanted(uri string) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.wanted[uri] > 0
}

func (ls *clientListens) announce(n transport.Notification) {
	ls.mu.Lock()
	current := ls.current
	ls.mu.Unlock()
	uri, _ := n.Params.Text("uri")
	for _, l := range current {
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
	alive, reliable, err := s.channel.watch(ctx)
	if err != nil {
		return res, dial.Before(err)
	}
	s.listens.add(l)
	defer s.endListen(l)
	defer context.AfterFunc(alive, func() {
		cause := context.Cause(alive)
		if !errors.Is(cause, transport.ErrClosed) {
			cause = dial.Lost(errors.New(cause.Error())) // as text, or a 404 would pass for the listen's own
		}
		l.Finish(transport.Result{}, cause)
	})()

	var agreed mcp.SubscriptionFilter
	if reliable {
		if agreed, err = s.agree(ctx, l); err != nil {
			return res, err
		}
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
	if s.listens.remove(l); len(l.uris) == 0 {
		return
	}
	s.Errand("unsubscribe", func(ctx context.Context) (err error) {
		for _, uri := range slices.Sorted(maps.Keys(l.uris)) {
			err = errors.Join(err, s.syncSubscription(ctx, uri))
		}
		return err
	})
}

// syncSubscription subscribes to uri or unsubscribes, by whether any listen names it.
func (s *clientSession) syncSubscription(ctx context.Context, uri string) error {
	return s.exclusively(ctx, func() error {
		wanted, subscribed := s.listens.isWanted(uri), s.listens.subscribed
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
