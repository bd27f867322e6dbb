package tasks

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// A job is one round of a task, on the replica that runs it. One goroutine runs
// the handler, and another keeps the record in step.
type job struct {
	*runner
	key, principal string
	call           transport.Request
	round          int // once the record has another, it is no longer this job's

	progress atomic.Pointer[mcp.Progress]
	ending   atomic.Pointer[func(*record)]
	woken    chan struct{}
	abandon  func()        // stops waiting for the handler
	recorded chan struct{} // closed when the job has no more to write
	renewed  time.Time
}

// launch takes a place and a lease. claim then stores the task as working and
// sets the job's call, or leaves that empty if there is nothing to run.
func (r *runner) launch(ctx context.Context, req *transport.Request, id string, claim func(*job) error) error {
	j := &job{runner: r, key: taskKey(req, id), principal: req.Principal.Key(), woken: make(chan struct{}, 1), recorded: make(chan struct{})}
	// The state of a question never leaves the store, so the record's time is what bounds it.
	working := server.ContextWithStateTTL(context.WithValue(context.WithoutCancel(ctx), inTaskKey{}, true), 10*r.TTL)
	supervised, abandon := context.WithCancel(working)
	j.abandon = abandon
	if err := r.admit(j); err != nil {
		return err
	}
	err := j.renew(ctx)
	if err == nil {
		err = claim(j)
	}
	if err != nil || j.call.Method == "" {
		close(j.recorded)
		j.release()
		return r.refusal(ctx, err)
	}
	working, stop := context.WithCancel(working)
	go func() {
		defer close(j.recorded)
		defer stop()
		step := func() bool { return j.step(supervised, stop) }
		if !r.watch(supervised, j.key, j.woken, step) {
			j.ending.CompareAndSwap(nil, new(interrupted("the server shut down before it finished")))
			step() // if this fails, the lease runs out
		}
	}()
	go func() {
		j.ending.CompareAndSwap(nil, new(j.work(working)))
		wake(j.woken)
		<-j.recorded
		j.release() // a handler that ignores its context keeps its place, but does not hold up a drain
	}()
	return nil
}

func (r *runner) admit(j *job) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.jobs) >= r.MaxRunning {
		return jsonrpc.Errorf(mcp.CodeUnavailable, "%d tasks are running (the MaxRunning option); try again later", len(r.jobs))
	} else if j.principal != "" && r.places[j.principal] >= r.MaxPerPrincipal {
		return jsonrpc.Errorf(mcp.CodeUnavailable, "you have %d tasks running (the MaxPerPrincipal option); try again later", r.MaxPerPrincipal)
	}
	r.jobs[j] = true
	r.places[j.principal]++
	return nil
}

func (j *job) release() {
	j.abandon()
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.jobs, j)
	if j.places[j.principal]--; j.places[j.principal] == 0 {
		delete(j.places, j.principal)
	}
}

// drain waits for the tasks at work. If ctx ends first, it records them as failed.
func (r *runner) drain(ctx context.Context) (err error) {
	r.mu.Lock()
	jobs := slices.Collect(maps.Keys(r.jobs))
	r.mu.Unlock()
	for _, j := range jobs {
		defer context.AfterFunc(ctx, j.abandon)()
	}
	for _, j := range jobs {
		<-j.recorded
		err = ctx.Err()
	}
	return err
}

// work runs the call, and returns what that makes of the task.
func (j *job) work(ctx context.Context) (ending func(*record)) {
	defer func() { // for middleware; the server contains the handler
		if v := recover(); v != nil {
			j.Logger.ErrorContext(ctx, "a task panicked", "tool", j.call.Name, "panic", v, "stack", string(debug.Stack()))
			ending = func(rec *record) { rec.fail(jsonrpc.Errorf(jsonrpc.CodeInternalError, "internal error")) }
		}
	}()
	call := j.call
	call.Meta.ProgressToken, call.Meta.LogLevel = jsonrpc.IntID(1), ""
	res, err := (*j.next.Load()).Handle(ctx, &call, j)
	return func(rec *record) {
		switch asks := res.Type == mcp.ResultInputRequired; {
		case rec.Cancel && (err != nil || asks || string(res.Body.Get("isError")) == "true"):
			rec.enter(Cancelled)
		case err != nil:
			wire, _ := transport.WireError(err)
			if !json.Valid(wire.Data) { // as on the wire, the code and message still help
				wire = &jsonrpc.Error{Code: wire.Code, Message: wire.Message}
			}
			rec.fail(wire)
		case asks:
			rec.pause(j.call, &res)
		default:
			rec.enter(Completed)
			rec.Task.Result = res.Message(&call).Result.JSON()
		}
	}
}

// Notify keeps the latest progress for the record. A task has no stream for the rest.
func (j *job) Notify(_ context.Context, n transport.Notification) error {
	if p := new(mcp.Progress); n.Method == mcp.MethodProgress && n.Params.Decode(p) == nil {
		j.progress.Store(p)
	}
	return nil
}

func (j *job) renew(ctx context.Context) (err error) {
	if time.Since(j.renewed) >= beat/2 {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		if err = j.server.Store().Set(ctx, leaseKey(j.key), []byte("held"), leaseTTL); err == nil {
			j.renewed = time.Now()
		}
	}
	return err
}

// step writes what the job has to say, passes on a cancellation, and reports
// whether the job is over. A write that fails is made again at the next beat.
func (j *job) step(ctx context.Context, stop func()) (over bool) {
	ending := j.ending.Load()
	rec, err := j.change(ctx, j.key, func(rec *record) bool { return rec.Round == j.round && j.edit(rec, ending) })
	if ending == nil { // so a task whose ending cannot be stored fails with its lease
		_ = j.renew(ctx) // the change meets the same fault
	}
	if err != nil {
		j.Logger.WarnContext(ctx, "cannot update a task", "tool", j.call.Name, "error", err)
		return errors.Is(err, state.ErrNotFound)
	}
	if rec.Cancel {
		stop()
	}
	return rec.Round != j.round || rec.Task.Status.Final()
}

func (j *job) edit(rec *record, ending *func(*record)) (changed bool) {
	t, p := &rec.Task, j.progress.Load()
	// A later round runs from the top, and so reports again what an earlier one did.
	advanced := p != nil && (t.Meta.Progress == nil || p.Progress > t.Meta.Progress.Progress)
	if advanced {
		t.Meta.Progress, t.StatusMessage = p, p.Message
	}
	if ending != nil {
		(*ending)(rec)
	}
	quiet := time.Since(t.LastUpdatedAt)
	return ending != nil || advanced && quiet >= beat/2 || quiet >= j.TTL/2
}
