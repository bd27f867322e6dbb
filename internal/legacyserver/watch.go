package legacyserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	// settleTime bounds the wait for a listen, or another replica's stream, to be ready.
	settleTime = 2 * time.Second
	// relistenDelay is the pause before a listen that broke is opened again.
	relistenDelay = time.Second
	// uriAllowance is the room in a record for each subscription, on average.
	uriAllowance = 256
	// lists stands, among the URIs that a watcher listens to, for the three lists.
	lists = ""
)

// A watcher tells an old client of changes. It has one listen for the lists
// and one for each URI, so that subscribing to one leaves no gap in the others.
type watcher struct {
	*session
	listens map[string]context.CancelFunc
	running sync.WaitGroup
}

var errReplaced = edge.Refusal(http.StatusConflict, "the session has a newer stream")

// watch tells of changes until ctx or the session ends, or a newer stream takes
// over, since a change may be told only once. It calls opened once it misses
// nothing, and returns an error only before that.
func (c *session) watch(ctx context.Context, missed bool, opened func()) error {
	name := rand.Text()
	held, err := c.update(ctx, func(r *record) error {
		// The stream before this one may have been dead for long, unnoticed.
		missed = missed || r.Listened
		r.Stream, r.Stale, r.Listened = name, true, true
		return nil
	})
	if err != nil {
		return err
	}
	defer c.update(context.WithoutCancel(ctx), func(r *record) error { //nolint:errcheck // or else the next stream takes over
		if r.Stream != name {
			return errReplaced
		}
		r.Stream, r.Stale = "", false
		return nil
	})
	w := &watcher{session: c, listens: map[string]context.CancelFunc{}}
	defer w.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.apply(ctx, held.URIs, missed)

	opened = sync.OnceFunc(opened)
	return c.server.follow(ctx, c.key, min(c.server.opts.SessionTTL, briefTTL)/2, func() bool {
		defer opened()
		// This also renews the record. If the store fails, the listens go on as they are.
		_, err := c.update(ctx, func(r *record) error {
			if !r.Listened { // the store has lost it
				*r = held
			} else if r.Stream != name {
				return errReplaced
			}
			w.apply(ctx, r.URIs, false) // harmless if the update is tried again
			held, r.Stale = *r, false
			return nil
		})
		if err == nil && held.Stale {
			_ = c.server.announce(ctx, c.key) // or else subscribers stop waiting by themselves
		}
		return errors.Is(err, errReplaced) || errors.Is(err, errNoSuchSession)
	})
}

// apply listens to the lists and to uris, and to nothing else.
func (w *watcher) apply(ctx context.Context, uris []string, missed bool) {
	unwanted := maps.Clone(w.listens)
	for _, uri := range append([]string{lists}, uris...) {
		if delete(unwanted, uri); w.listens[uri] == nil {
			w.listens[uri], _ = w.start(ctx, uri, missed, w.send) // it was tried when the client subscribed
		}
	}
	for uri, stop := range unwanted {
		stop()
		delete(w.listens, uri)
	}
}

// start opens a listen that reopens itself, and waits for its first word.
func (w *watcher) start(ctx context.Context, uri string, missed bool, send edge.SendFunc) (context.CancelFunc, error) {
	ctx, stop := context.WithCancel(ctx)
	first := make(chan error, 1)
	forward := func(ctx context.Context, n transport.Notification) error {
		m := n.Message(new(transport.Request))
		return send(ctx, &m)
	}
	notifier := transport.NotifierFunc(func(ctx context.Context, n transport.Notification) error {
		if n.Method != mcp.MethodAcknowledged {
			return forward(ctx, n)
		}
		if offer(first, nil); !missed {
			return nil
		} else if uri != lists {
			return forward(ctx, transport.Notification{Method: mcp.MethodResourceUpdated, Params: jsonrpc.Object{{Name: "uri", Value: codec.Quote(uri)}}})
		}
		return errors.Join( // any of them may have changed
			forward(ctx, transport.Notification{Method: mcp.MethodToolsChanged}),
			forward(ctx, transport.Notification{Method: mcp.MethodPromptsChanged}),
			forward(ctx, transport.Notification{Method: mcp.MethodResourcesChanged}))
	})
	w.running.Go(func() {
		for ; ; missed = true {
			_, err := w.server.edge.Handle(ctx, w.listenRequest(uri), notifier)
			offer(first, err)
			if wire, told := transport.WireError(err); told && wire.Code != mcp.CodeUnavailable && wire.Code != jsonrpc.CodeInternalError {
				return // refused, and would be again
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(relistenDelay):
			}
		}
	})
	select {
	case err := <-first:
		return stop, err
	case <-time.After(settleTime):
		return stop, nil
	}
}

func (c *session) listenRequest(uri string) *transport.Request {
	filter := mcp.SubscriptionFilter{ResourceSubscriptions: []string{uri}}
	if uri == lists {
		filter = mcp.SubscriptionFilter{ToolsListChanged: true, PromptsListChanged: true, ResourcesListChanged: true}
	}
	params := jsonrpc.Object{{Name: "notifications", Value: codec.MustMarshal(&filter)}}
	return c.complete(&transport.Request{ID: jsonrpc.IntID(0), Method: mcp.MethodListen, Params: params})
}

// changeSubscription returns once the session's stream, on whichever replica, has followed.
func (c *session) changeSubscription(ctx context.Context, req *transport.Request) error {
	uri, _ := req.Params.Text("uri")
	if uri == "" {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `invalid params: "uri" must be a string that is not empty`)
	}
	if req.Method == methodSubscribe { // a short listen asks the handler whether this client may
		trial := watcher{session: c}
		stop, err := trial.start(ctx, uri, false, func(context.Context, *jsonrpc.Message) error { return nil })
		stop()
		if trial.running.Wait(); err != nil {
			return err
		}
	}
	r, err := c.update(ctx, func(r *record) error {
		r.URIs, r.Stale = slices.DeleteFunc(r.URIs, func(u string) bool { return u == uri }), r.Stream != ""
		if req.Method != methodSubscribe {
			return nil
		}
		limit := c.server.opts.MaxSubscriptions
		if r.URIs = append(r.URIs, uri); len(r.URIs) > limit || len(strings.Join(r.URIs, ""))/uriAllowance > limit {
			return jsonrpc.Errorf(jsonrpc.CodeInvalidParams,
				"a session may subscribe to %d URIs of %d bytes on average (the Legacy.MaxSubscriptions option)", limit, uriAllowance)
		}
		return nil
	})
	if err != nil || !r.Stale {
		return err
	}
	// If the time runs out, the stream's replica is gone, and the next stream reads the record.
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	return cmp.Or(c.server.announce(ctx, c.key), c.server.follow(ctx, c.key, settleTime, func() bool {
		r, err := c.load(ctx)
		return err != nil || !r.Stale
	}))
}
