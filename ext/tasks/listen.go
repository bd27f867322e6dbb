package tasks

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// listen adds the tasks that a subscriptions/listen names to its stream.
func (r *runner) listen(ctx context.Context, next transport.Handler, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	ids, err := r.listened(ctx, req)
	if err != nil {
		return transport.Result{}, err
	} else if len(ids) == 0 {
		return next.Handle(ctx, req, n)
	}
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var mu sync.Mutex // the stream has many writers
	send := func(note transport.Notification) error {
		mu.Lock()
		defer mu.Unlock()
		err := n.Notify(ctx, note)
		if err != nil {
			cancel() // a stream is closed rather than thinned
		}
		return err
	}
	return next.Handle(ctx, req, transport.NotifierFunc(func(_ context.Context, note transport.Notification) error {
		if note.Method != mcp.MethodAcknowledged {
			return send(note)
		}
		core, _ := jsonrpc.ParseObject(note.Params.Get("notifications")) // the server wrote it
		ours, _ := jsonrpc.ObjectOf(filter{ids})
		note.Params = note.Params.With("notifications", append(core, ours...).JSON())
		for _, id := range ids {
			defer followers.Go(func() { r.follow(ctx, req, id, send) }) // after the acknowledgement
		}
		return send(note)
	}))
}

// listened returns those of the tasks named in req that it may see.
func (r *runner) listened(ctx context.Context, req *transport.Request) (ids []string, err error) {
	var p struct {
		Filter filter `json:"notifications"`
	}
	if err := req.Params.Decode(&p); err != nil {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "invalid params: notifications: %.200v", err)
	}
	if len(p.Filter.IDs) > r.MaxListened {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "more than %d task ids (the MaxListened option)", r.MaxListened)
	}
	slices.Sort(p.Filter.IDs)
	for _, id := range slices.Compact(p.Filter.IDs) {
		if _, err := r.find(ctx, req, id); err == nil {
			ids = append(ids, id)
		} else if !errors.Is(err, errUnknown) {
			return nil, err
		}
	}
	return ids, nil
}

// follow sends the state of a task now and after each change, until it has ended.
func (r *runner) follow(ctx context.Context, req *transport.Request, id string, send func(transport.Notification) error) {
	woken, sent := make(chan struct{}, 1), -1
	wake(woken)
	r.watch(ctx, taskKey(req, id), woken, func() (over bool) {
		rec, err := r.find(ctx, req, id)
		if err != nil || rec.Version == sent {
			return err != nil && !errors.Is(err, errUnavailable) // it has expired, or is now hidden
		}
		sent = rec.Version
		task, _ := transport.NewResult(rec.view()) // it was JSON a moment ago
		return send(transport.Notification{Method: methodStatus, Params: task.Body, Meta: task.Meta}) != nil || rec.Task.Status.Final()
	})
}
