package legacyclient

import (
	"context"
	"errors"
	"strings"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

var announcements = []string{mcp.MethodToolsChanged, mcp.MethodPromptsChanged, mcp.MethodResourcesChanged, mcp.MethodResourceUpdated}

// A listen is one of the subscriptions/listen calls that share a session's
// announcements and subscriptions.
type listen struct {
	*dial.Inbox
	mcp.SubscriptionFilter
}

func (s *session) announce(n transport.Notification) {
	uri, _ := n.Params.Text("uri")
	for key := range s.listens.Range {
		if l := key.(*listen); l.wants(n.Method, uri) {
			l.Put(n)
		}
	}
}

func (l *listen) wants(method, uri string) bool {
	switch method {
	case mcp.MethodToolsChanged:
		return l.ToolsListChanged
	case mcp.MethodPromptsChanged:
		return l.PromptsListChanged
	case mcp.MethodResourcesChanged:
		return l.ResourcesListChanged
	}
	// An update may name a part of the resource that was subscribed to.
	for _, parent := range l.ResourceSubscriptions {
		if rest, ok := strings.CutPrefix(uri, parent); ok &&
			(rest == "" || strings.HasSuffix(parent, "/") || strings.ContainsAny(rest[:1], "/?#")) {
			return true
		}
	}
	return false
}

// listen stands in for subscriptions/listen.
func (s *session) listen(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
	l := &listen{Inbox: dial.NewInbox(s.Peer.Logger, true)}
	if err := codec.Unmarshal(req.Params.Get("notifications"), &l.SubscriptionFilter); err != nil {
		return res, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "notifications must be a subscription filter")
	}
	s.listens.Store(l, nil)
	defer s.listens.Delete(l)
	defer context.AfterFunc(s.Context, func() { l.Finish(transport.Result{}, dial.Lost(s.Err())) })()

	var agreed mcp.SubscriptionFilter
	if s.canHear == nil || s.canHear(ctx) {
		agreed, err = s.agree(ctx, l)
	}
	defer s.Errand(ctx, "unsubscribe", func(ctx context.Context) (err error) {
		for _, uri := range agreed.ResourceSubscriptions {
			err = errors.Join(err, s.count(ctx, uri, -1))
		}
		return err
	})
	if s.Err() != nil {
		return res, dial.NotSent(s.Err())
	} else if err != nil {
		return res, err
	}
	params := jsonrpc.Object{{Name: "notifications", Value: codec.MustMarshal(agreed)}}
	if err := n.Notify(ctx, transport.Notification{Method: mcp.MethodAcknowledged, Params: params}); err != nil {
		return res, err
	}
	return l.Wait(ctx, n)
}

// agree returns the part of a listen's filter that the server will honour.
func (s *session) agree(ctx context.Context, l *listen) (mcp.SubscriptionFilter, error) {
	tools, prompts, resources := s.offers.Tools, s.offers.Prompts, s.offers.Resources
	agreed := mcp.SubscriptionFilter{
		ToolsListChanged:     l.ToolsListChanged && tools != nil && tools.ListChanged,
		PromptsListChanged:   l.PromptsListChanged && prompts != nil && prompts.ListChanged,
		ResourcesListChanged: l.ResourcesListChanged && resources != nil && resources.ListChanged,
	}
	if resources == nil || !resources.Subscribe {
		return agreed, nil
	}
	for _, uri := range l.ResourceSubscriptions {
		if err := s.count(ctx, uri, 1); err == nil {
			agreed.ResourceSubscriptions = append(agreed.ResourceSubscriptions, uri)
		} else if !isRefusal(err) {
			return agreed, err
		}
	}
	return agreed, nil
}

// count adds or removes a subscriber of uri. The server hears of the first and the last.
func (s *session) count(ctx context.Context, uri string, change int) (err error) {
	if err := s.setup.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.setup.Release(1)
	switch before := s.subscribers[uri]; {
	case before+change == 0:
		delete(s.subscribers, uri) // if this fails, wants drops what still comes
		_, err = s.request(ctx, "resources/unsubscribe", map[string]any{"uri": uri})
		return err
	case before == 0:
		_, err = s.request(ctx, "resources/subscribe", map[string]any{"uri": uri})
	}
	if err == nil {
		s.subscribers[uri] += change
	}
	return err
}
