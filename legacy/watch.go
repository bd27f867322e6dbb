package legacy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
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
// Of a session's streams only the newest listens, since a change may be told once.
type watcher struct {
	server  *Server
	sess    *session
	send    sendFunc
	name    string
	record  record
	listens map[string]context.CancelFunc
	running sync.WaitGroup
}

// watch runs a watcher until ctx or the session ends, and calls opened once it
// misses nothing. It returns an error only before that.
func (s *Server) watch(ctx context.Context, sess *session, resumed bool, send sendFunc, opened func()) error {
	ctx, waiter, leave := s.roster.wait(ctx, sess.key)
	w := &watcher{server: s, sess: sess, send: send, name: rand.Text(), listens: map[string]context.CancelFunc{}}
	defer w.running.Wait()
	defer leave()
	before, err := s.load(ctx, sess)
	if err != nil {
		return err
	}
	w.record = before
	defer w.resign(context.WithoutCancel(ctx))
	if err := w.change(ctx, before.Stream != "", func(r *record) { r.Stream = w.name }); err != nil {
		return err
	}
	w.apply(ctx, resumed || (before.Listened && before.Stream == ""))
	opened()

	renew := time.NewTicker(min(s.opts.SessionTTL, briefTTL) / 2)
	defer renew.Stop()
	for {
		// If the store fails, the listens go on as they are until it wakes us.
		select {
		case <-ctx.Done():
			return nil
		case <-renew.C:
			err = w.change(ctx, false, w.takeIfFree)
		case <-waiter.woken:
			var r record
			if r, err = s.load(ctx, sess); err == nil && r.Stream != "" {
				w.record = r
			} else if err == nil {
				err = w.change(ctx, false, w.takeIfFree)
			}
		}
		if errors.Is(err, errNoSuchSession) {
			return nil
		}
		w.apply(ctx, false)
	}
}

func (w *watcher) takeIfFree(r *record) { r.Stream = cmp.Or(r.Stream, w.name) }

// change updates the record, and tells the session's other waiters if asked to.
func (w *watcher) change(ctx context.Context, tell bool, change func(*record)) error {
	s := w.server
	r, err := s.update(ctx, w.sess, s.ttlOf(&w.record), func(r *record) error {
		if !r.Listened && w.record.Listened { // the store has lost it
			*r = w.record
		}
		r.Listened = true
		change(r)
		return nil
	})
	if err != nil {
		return err
	}
	if w.record = r; tell {
		err = s.roster.send(ctx, signal{Session: w.sess.key})
	}
	return s.storeError(ctx, err)
}

func (w *watcher) resign(ctx context.Context) {
	if r, err := w.server.load(ctx, w.sess); err == nil && r.Stream == w.name {
		w.record = r
		_ = w.change(ctx, true, func(r *record) { // or else the next stream takes over
			if r.Stream == w.name {
				r.Stream, r.Stale = "", false
			}
		})
	}
}

// apply makes the listens what the record says.
func (w *watcher) apply(ctx context.Context, missed bool) {
	var wanted []string
	if w.record.Stream == w.name {
		wanted = append([]string{lists}, w.record.URIs...)
	}
	for uri, stop := range w.listens {
		if !slices.Contains(wanted, uri) {
			stop()
			delete(w.listens, uri)
		}
	}
	for _, uri := range wanted {
		if w.listens[uri] == nil {
			w.listens[uri], _ = w.start(ctx, uri, missed) // it was tried when the client subscribed
		}
	}
	if wanted != nil && w.record.Stale {
		_ = w.change(ctx, true, func(r *record) { // or else the subscriber stops waiting by itself
			r.Stale = r.Stale && !slices.Equal(r.URIs, wanted[1:])
		})
	}
}

// start opens a listen that reopens itself, and waits for its first word.
func (w *watcher) start(ctx context.Context, uri string, missed bool) (context.CancelFunc, error) {
	ctx, stop := context.WithCancel(ctx)
	first := make(chan error, 1)
	settle := func(err error) {
		select {
		case first <- err:
		default:
		}
	}
	w.running.Go(func() {
		for ; ctx.Err() == nil; missed = true {
			err := w.listen(ctx, uri, missed, settle)
			settle(err)
			if wire, told := transport.WireError(err); told && wire.Code != mcp.CodeUnavailable && wire.Code != jsonrpc.CodeInternalError {
				return // refused, and would be again
			}
			select {
			case <-ctx.Done():
			case <-time.After(relistenDelay):
			}
		}
		settle(ctx.Err())
	})
	select {
	case err := <-first:
		return stop, err
	case <-time.After(settleTime):
		return stop, nil
	}
}

// listen forwards changes. If some may have been missed, it says that all has changed.
func (w *watcher) listen(ctx context.Context, uri string, missed bool, settle func(error)) error {
	forward := func(ctx context.Context, n transport.Notification) error {
		m := n.Message(new(transport.Request))
		return w.send(ctx, &m)
	}
	_, err := w.server.edge.Handle(ctx, w.sess.listenRequest(uri), transport.NotifierFunc(func(ctx context.Context, n transport.Notification) error {
		if n.Method != mcp.MethodAcknowledged {
			return forward(ctx, n)
		}
		settle(nil)
		if !missed {
			return nil
		} else if uri != lists {
			return forward(ctx, transport.Notification{Method: mcp.MethodResourceUpdated, Params: jsonrpc.Object{{Name: "uri", Value: codec.Quote(uri)}}})
		}
		return errors.Join(
			forward(ctx, transport.Notification{Method: mcp.MethodToolsChanged}),
			forward(ctx, transport.Notification{Method: mcp.MethodPromptsChanged}),
			forward(ctx, transport.Notification{Method: mcp.MethodResourcesChanged}))
	}))
	return err
}

func (s *session) listenRequest(uri string) *transport.Request {
	filter := mcp.SubscriptionFilter{ResourceSubscriptions: []string{uri}}
	if uri == lists {
		filter = mcp.SubscriptionFilter{ToolsListChanged: true, PromptsListChanged: true, ResourcesListChanged: true}
	}
	params := jsonrpc.Object{{Name: "notifications", Value: codec.MustMarshal(&filter)}}
	return s.complete(&transport.Request{ID: jsonrpc.IntID(0), Method: mcp.MethodListen, Params: params})
}

// changeSubscription returns once the session's stream, on whichever replica, has followed.
func (c *call) changeSubscription(subscribe bool) error {
	s := c.server
	uri, _ := c.req.Params.Text("uri")
	if uri == "" {
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, `invalid params: "uri" must be a string that is not empty`)
	}
	if subscribe {
		if err := c.tryListen(uri); err != nil {
			return err
		}
	}
	ctx, waiter, leave := s.roster.wait(c.ctx, c.sess.key)
	defer leave()
	r, err := s.update(ctx, c.sess, s.opts.SessionTTL, func(r *record) error {
		r.URIs, r.Stale = slices.DeleteFunc(r.URIs, func(u string) bool { return u == uri }), r.Stream != ""
		if !subscribe {
			return nil
		}
		limit := s.opts.MaxSubscriptions
		if r.URIs = append(r.URIs, uri); len(r.URIs) > limit || len(strings.Join(r.URIs, ""))/uriAllowance > limit {
			return jsonrpc.Errorf(jsonrpc.CodeInvalidParams,
				"a session may subscribe to %d URIs of %d bytes on average (the Legacy.MaxSubscriptions option)", limit, uriAllowance)
		}
		return nil
	})
	if err == nil && r.Stale {
		err = s.storeError(ctx, s.roster.send(ctx, signal{Session: c.sess.key}))
	}
	for late := time.After(settleTime); err == nil && r.Stale; {
		select {
		case <-late: // the stream's replica is gone, and the next stream reads the record
			return nil
		case <-waiter.woken:
			r, err = s.load(ctx, c.sess)
		}
	}
	return err
}

// tryListen asks the handler whether this client may listen to uri.
func (c *call) tryListen(uri string) error {
	trial := watcher{server: c.server, sess: c.sess, send: func(context.Context, *jsonrpc.Message) error { return nil }}
	stop, err := trial.start(c.ctx, uri, false)
	stop()
	trial.running.Wait()
	return err
}
