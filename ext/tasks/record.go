package tasks

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	// The replica of a working task renews its lease every beat. The store lets
	// the lease expire, so no two clocks are compared.
	beat     = time.Second
	leaseTTL = 10 * time.Second

	storeTimeout = 5 * time.Second
	shortestPoll = 20 * time.Millisecond
)

var (
	errUnknown     = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown or expired task")
	errUnavailable = jsonrpc.Errorf(mcp.CodeUnavailable, "the server's store of tasks is unavailable or full; try again later")
	errUnchanged   = errors.New("unchanged")
)

// A record is what the store holds of a task.
type record struct {
	Task    Task        `json:"task"`
	Tool    string      `json:"tool"`
	Version int         `json:"version"`         // counts the changes
	Round   int         `json:"round,omitempty"` // counts the pauses
	Cancel  bool        `json:"cancel,omitempty"`
	Paused  *pausedCall `json:"paused,omitempty"` // while input is required
}

// taskKey names a task's record, and the topic on which its changes are announced.
func taskKey(req *transport.Request, id string) string {
	return state.Key("task:v1", req.Principal.Key(), id)
}

func leaseKey(key string) string { return state.Key("task-lease:v1", key) }

func (rec *record) encode() ([]byte, error) {
	members, err := jsonrpc.ObjectOf(rec)
	return members.JSON(), err
}

// enter drops what belongs to the status before.
func (rec *record) enter(status Status) {
	rec.Task.Status, rec.Task.StatusMessage, rec.Task.InputRequests, rec.Paused = status, "", nil, nil
}

func (rec *record) fail(err *jsonrpc.Error) {
	rec.enter(Failed)
	rec.Task.Error, rec.Task.StatusMessage = err, err.Message
}

// interrupted is the ending of a task of which nobody knows how far it came.
func interrupted(why string) func(*record) {
	return func(rec *record) {
		rec.fail(jsonrpc.Errorf(mcp.CodeOutcomeUnknown, "outcome unknown: the task may have taken effect, but %s", why))
	}
}

// view returns a task as a client sees it. Polls slow down as it ages, so that
// a short task is not held up and a long one costs little.
func (rec *record) view() *Task {
	t := rec.Task
	t.PollIntervalMs = min(max(time.Since(t.CreatedAt)/4, shortestPoll), beat).Milliseconds()
	return &t
}

// change edits a task atomically, unless it has ended, and tells all replicas.
// edit reports whether it changed anything. A caller that leaves does not cut the write short.
func (r *runner) change(ctx context.Context, key string, edit func(*record) bool) (rec *record, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	err = state.Update(ctx, r.server.Store(), key, r.TTL, func(prev []byte) ([]byte, error) {
		if rec = new(record); prev == nil {
			return nil, state.ErrNotFound
		}
		members, err := jsonrpc.ParseObject(prev)
		if err = cmp.Or(err, members.Decode(rec)); err != nil || rec.Task.Status.Final() || !edit(rec) {
			return nil, cmp.Or(err, errUnchanged)
		}
		rec.Version++
		rec.Task.LastUpdatedAt = time.Now().UTC()
		rec.Task.TTLMs = (time.Since(rec.Task.CreatedAt) + r.TTL).Milliseconds()
		return rec.encode()
	})
	if errors.Is(err, errUnchanged) {
		return rec, nil
	} else if err == nil {
		_ = r.server.Store().Publish(ctx, key, []byte("changed")) // whoever misses it looks again in a beat
	}
	return rec, err
}

// find returns a task that req may see: one of its principal, for a tool that it
// could call now. A task that has lost its replica ends here.
func (r *runner) find(ctx context.Context, req *transport.Request, id string) (*record, error) {
	if !declared(req) {
		return nil, errUndeclared
	}
	key := taskKey(req, id)
	rec, err := r.change(ctx, key, func(*record) bool { return false })
	if err != nil {
		return nil, r.refusal(ctx, err)
	}
	call := *req
	call.Method, call.Name = mcp.MethodCallTool, rec.Tool
	if !r.server.Visible(ctx, &call, server.Feature{Kind: server.KindTool, Name: rec.Tool}) {
		return nil, errUnknown
	}
	if err := r.server.Authorize(ctx, &call); err != nil || rec.Task.Status != Working {
		return rec, err
	}
	if _, err = r.server.Store().Get(ctx, leaseKey(key)); errors.Is(err, state.ErrNotFound) {
		seen := rec.Version
		rec, err = r.change(ctx, key, func(rec *record) bool {
			if rec.Version == seen { // or else its replica lives after all
				interrupted("the replica that ran it is gone, or could not store its result")(rec)
			}
			return rec.Version == seen
		})
	}
	return rec, r.refusal(ctx, err)
}

// refusal words an error of the store, which may hold its address, for a client.
func (r *runner) refusal(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, state.ErrNotFound):
		return errUnknown
	case ctx.Err() == nil:
		r.Logger.ErrorContext(ctx, "the store of tasks failed", "error", err)
	}
	return errUnavailable
}

// watch calls look when woken, when a task has changed, and at each beat, since
// a message can be lost. It returns true once look does, and false if ctx ends first.
func (r *runner) watch(ctx context.Context, key string, woken chan struct{}, look func() bool) bool {
	subscribing, cancel := context.WithTimeout(ctx, beat)
	defer cancel()
	if stop, err := r.server.Store().Subscribe(subscribing, key, func(state.Message) { wake(woken) }); err == nil {
		defer stop()
	}
	for {
		select {
		case <-ctx.Done():
			return false
		case <-woken:
		case <-time.After(min(beat, r.TTL/4)):
		}
		if look() {
			return true
		}
	}
}

func wake(woken chan<- struct{}) {
	select {
	case woken <- struct{}{}:
	default:
	}
}
