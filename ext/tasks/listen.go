package tasks

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

var errUnavailable = &jsonrpc.Error{Code: mcp.CodeUnavailable}

// listen adds the tasks that a subscriptions/listen names to its stream.
func (r *Runner) listen(ctx context.Context, next transport.Handler, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	ids, err := r.listened(ctx, req)
	if err != nil {
		return transport.Result{}, err
	} else if len(ids) == 0 {
		return next.Handle(ctx, req, n)
	}
	var follower sync.WaitGroup
	defer follower.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var mu sync.Mutex // the stream has two writers
	send := func(note transport.Notification) error {
		mu.Lock()
		defer mu.Unlock()
		return n.Notify(ctx, note)
	}
	return next.Handle(ctx, req, transport.NotifierFunc(func(_ context.Context, note transport.Notification) error {
		if note.Method != mcp.MethodAcknowledged {
			return send(note)
		}
		core, _ := jsonrpc.ParseObject(note.Params.Get("notifications")) // the server wrote it
		ours, _ := jsonrpc.ObjectOf(filter{ids})
		note.Params = note.Params.With("notifications", append(core, ours...).JSON())
		defer follower.Go(func() {
			if r.follow(ctx, req, ids, send) != nil {
				cancel() // a stream is closed rather than thinned
			}
		})
		return send(note)
	}))
}

// listened returns those of the tasks named in req that it may see.
func (r *Runner) listened(ctx context.Context, req *transport.Request) (ids []string, err error) {
	var p struct {
		Filter filter `json:"notifications"`
	}
	if err := req.Params.Decode(&p); err != nil {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "invalid params: notifications: %.200v", err)
	}
	if len(p.Filter.IDs) > r.opts.MaxListened {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "more than %d task ids (the MaxListened option)", r.opts.MaxListened)
	}
	slices.Sort(p.Filter.IDs)
	for _, id := range slices.Compact(p.Filter.IDs) {
		if _, err := r.find(ctx, req, id); err == nil {
			ids = append(ids, id)
		} else if !errors.Is(err, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams}) {
			return nil, err
		}
	}
	return ids, nil
}

// follow sends the state of each task now and after each change, until all have ended.
func (r *Runner) follow(ctx context.Context, req *transport.Request, ids []string, send func(transport.Notification) error) error {
	woken := make(chan string, len(ids))
	sent := map[string]int{} // the last version of each task that is still followed
	for _, id := range ids {
		defer r.watch(ctx, req, id, woken)()
		sent[id] = -1
	}
	beats := time.NewTicker(beat)
	defer beats.Stop()
	for due := ids; len(sent) > 0; {
		for _, id := range due {
			last, followed := sent[id]
			rec, err := r.find(ctx, req, id)
			if !followed || errors.Is(err, errUnavailable) || err == nil && rec.Version == last {
				continue
			}
			delete(sent, id)
			if err != nil { // it has expired, or is now hidden
				continue
			} else if !rec.Task.Status.Final() {
				sent[id] = rec.Version
			}
			task, _ := transport.NewResult(r.view(rec)) // it was JSON a moment ago
			if err := send(transport.Notification{Method: methodStatus, Params: task.Body, Meta: task.Meta}); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case id := <-woken:
			due = []string{id}
		case <-beats.C:
			due = slices.Collect(maps.Keys(sent))
		}
	}
	return nil
}
