package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	// A task's replica renews its lease every beat. The store lets the lease
	// expire, so no two clocks are compared.
	beat     = time.Second
	leaseTTL = 10 * time.Second

	storeTimeout = 5 * time.Second
	shortestPoll = 20 * time.Millisecond
)

// A record is what the store holds of a task.
type record struct {
	Task    Task   `json:"task"`
	Tool    string `json:"tool"`
	Version int    `json:"version"` // counts the changes
	Cancel  bool   `json:"cancel,omitempty"`
	// Round numbers the handler's latest questions, and Answers holds those answered.
	Round   int                        `json:"round,omitempty"`
	Answers map[string]json.RawMessage `json:"answers,omitempty"`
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

func (rec *record) decode(data []byte) error {
	if data == nil {
		return state.ErrNotFound
	}
	members, err := jsonrpc.ParseObject(data)
	if err != nil {
		return err
	}
	return members.Decode(rec)
}

// answer takes the answers to open questions, and ignores all others.
func (rec *record) answer(p params) (changed bool) {
	for key, answer := range p.Answers {
		if _, open := rec.Task.InputRequests[key]; open {
			if rec.Answers == nil {
				rec.Answers = map[string]json.RawMessage{}
			}
			rec.Answers[key], changed = answer, true
			delete(rec.Task.InputRequests, key)
		}
	}
	if len(rec.Task.InputRequests) == 0 {
		rec.Task.Status = Working
	}
	return changed
}

// cancel only asks: a handler that finishes anyway must not be reported as cancelled.
func (rec *record) cancel(params) (changed bool) {
	changed, rec.Cancel = !rec.Cancel, true
	return changed
}

// An ending is how a task ends.
type ending struct {
	result  json.RawMessage
	isError bool
	err     *jsonrpc.Error
}

// interrupted is the ending of a task of which nobody knows how far it came.
func interrupted(why string) *ending {
	return &ending{err: jsonrpc.Errorf(mcp.CodeOutcomeUnknown, "outcome unknown: the task may have taken effect, but %s", why)}
}

func (e *ending) apply(rec *record) bool {
	t := &rec.Task
	t.InputRequests, t.StatusMessage, rec.Answers = nil, "", nil
	switch {
	case rec.Cancel && (e.isError || e.err != nil && e.err.Code != mcp.CodeOutcomeUnknown):
		t.Status = Cancelled
	case e.err != nil:
		t.Status, t.Error, t.StatusMessage = Failed, e.err, e.err.Message
	default:
		t.Status, t.Result = Completed, e.result
	}
	return true
}

var errUnchanged = errors.New("unchanged")

// change edits a task atomically, unless it has ended, and tells all replicas.
// edit reports whether it changed anything.
func (r *Runner) change(ctx context.Context, key string, edit func(*record) bool) (rec *record, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err = state.Update(ctx, r.server.Store(), key, r.opts.TTL, func(prev []byte) ([]byte, error) {
		rec = new(record)
		if err := rec.decode(prev); err != nil {
			return nil, err
		}
		before := rec.Task.Status
		if before.Final() || !edit(rec) {
			return nil, errUnchanged
		}
		rec.Version++
		rec.Task.LastUpdatedAt = time.Now().UTC()
		if before != InputRequired || rec.Task.Status != InputRequired { // a round's time runs from its questions
			rec.Task.TTLMs = (time.Since(rec.Task.CreatedAt) + r.opts.TTL).Milliseconds()
		}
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
func (r *Runner) find(ctx context.Context, req *transport.Request, id string) (*record, error) {
	if !declared(req) {
		return nil, errUndeclared()
	}
	key := taskKey(req, id)
	rec, err := r.change(ctx, key, func(*record) bool { return false })
	if err != nil {
		return nil, r.refusal(ctx, err)
	}
	call := *req
	call.Method, call.Name = mcp.MethodCallTool, rec.Tool
	if !r.server.Visible(ctx, &call, server.Feature{Kind: server.KindTool, Name: rec.Tool}) {
		return nil, r.refusal(ctx, state.ErrNotFound)
	}
	if err := r.server.Authorize(ctx, &call); err != nil || rec.Task.Status.Final() {
		return rec, err
	}
	if _, err = r.server.Store().Get(ctx, leaseKey(key)); errors.Is(err, state.ErrNotFound) {
		rec, err = r.change(ctx, key, interrupted("the replica that ran it is gone").apply)
	}
	return rec, r.refusal(ctx, err)
}

// view returns a task as a client sees it. Polls slow down as it ages, so that
// a short task is not held up and a long one costs little.
func (r *Runner) view(rec *record) *Task {
	t := rec.Task
	t.PollIntervalMs = min(max(time.Since(t.CreatedAt)/4, shortestPoll), r.opts.PollInterval).Milliseconds()
	return &t
}

// refusal words an error of the store, which may hold its address, for a client.
func (r *Runner) refusal(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, state.ErrNotFound):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown or expired task")
	case ctx.Err() == nil:
		r.opts.Logger.ErrorContext(ctx, "the store of tasks failed", "error", err)
	}
	return jsonrpc.Errorf(mcp.CodeUnavailable, "the server's store of tasks is unavailable or full; try again later")
}

// watch sends id to woken, if there is room, when a task may have changed. It
// only saves time, since every reader also looks at each beat.
func (r *Runner) watch(ctx context.Context, req *transport.Request, id string, woken chan<- string) (stop func()) {
	ctx, cancel := context.WithTimeout(ctx, beat)
	defer cancel()
	stop, err := r.server.Store().Subscribe(ctx, taskKey(req, id), func(state.Message) {
		select {
		case woken <- id:
		default:
		}
	})
	if err != nil {
		return func() {}
	}
	return stop
}
