package tasks

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

// A job is a run of a tool's handler that is a task, or may become one.
type job struct {
	runner *Runner
	req    *transport.Request
	ctx    context.Context // the handler's, which outlives the request's
	cancel context.CancelFunc

	mu     sync.Mutex
	inline transport.Notifier // the request's, until it is answered
	task   *Task              // as it was created; nil until then
	begun  chan struct{}

	progress  atomic.Pointer[mcp.Progress]
	round     int
	questions chan round
	answers   chan map[string]json.RawMessage

	finished chan struct{} // closed once res and err are set
	res      transport.Result
	err      error
}

// A round is the questions that a handler asked at once.
type round struct {
	number   int
	requests map[string]mcp.InputRequest
}

type jobKey struct{}

// Begin makes the running call of a [ToolOptions.Deferred] tool a task: the
// client gets its id, and the handler goes on. It does nothing in a task, or for
// a client without the extension. The handler returns its error, upon which the
// client may send the call again, so act only after Begin.
func Begin(ctx context.Context) error {
	if j, ok := ctx.Value(jobKey{}).(*job); ok {
		return j.begin()
	}
	return nil
}

// call answers with a task, or with the result of a handler that began none.
func (r *Runner) call(caller context.Context, next transport.Handler, req *transport.Request, n transport.Notifier, deferred bool) (transport.Result, error) {
	j := &job{
		runner: r, req: req, inline: n, begun: make(chan struct{}), finished: make(chan struct{}),
		questions: make(chan round, 1), answers: make(chan map[string]json.RawMessage, 1),
	}
	ctx := server.ContextWithStateTTL(context.WithoutCancel(caller), r.opts.TTL)
	j.ctx, j.cancel = context.WithCancel(context.WithValue(ctx, jobKey{}, j))
	if !deferred {
		if err := j.begin(); err != nil {
			j.cancel()
			return transport.Result{}, err
		}
	}
	go j.work(next)
	select {
	case <-j.begun:
	case <-j.finished:
	case <-caller.Done():
	}
	if !j.settle() {
		j.cancel()
		<-j.finished
		return j.res, j.err
	}
	res, err := transport.NewResult(j.task)
	res.Type = resultTask
	return res, err
}

// settle reports whether the job is a task. If not, it never becomes one.
func (j *job) settle() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inline = nil
	return j.task != nil
}

// begin stores the task, and starts its supervisor.
func (j *job) begin() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.task != nil {
		return nil
	} else if j.inline == nil {
		return context.Canceled
	}
	r, now := j.runner, time.Now().UTC()
	rec := &record{Tool: j.req.Name, Task: Task{
		ID: "task_1" + rand.Text(), Status: Working, CreatedAt: now, LastUpdatedAt: now, TTLMs: r.opts.TTL.Milliseconds(),
	}}
	if err := r.admit(j.req.Principal.Key()); err != nil {
		return err
	}
	s := &supervisor{job: j, id: rec.Task.ID, key: taskKey(j.req, rec.Task.ID), own: context.WithoutCancel(j.ctx)}
	if err := s.create(rec); err != nil {
		r.release(j.req.Principal.Key())
		r.supervisors.Done()
		return r.refusal(j.ctx, err)
	}
	j.task, j.inline = r.view(rec), nil
	close(j.begun)
	go s.run()
	return nil
}

// work runs the handler: once if inline, and in a task through all its rounds.
func (j *job) work(next transport.Handler) {
	defer close(j.finished)
	defer j.cancel()
	defer func() { // for a tool's other middleware; the server contains the handler
		if v := recover(); v != nil {
			j.runner.opts.Logger.ErrorContext(j.ctx, "a task panicked", "tool", j.req.Name, "panic", v, "stack", string(debug.Stack()))
			j.err = jsonrpc.Errorf(jsonrpc.CodeInternalError, "internal error")
		}
	}()
	once := func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
		if j.res, j.err = next.Handle(ctx, req, n); !j.settle() {
			return transport.Result{}, nil
		}
		return j.res, j.err
	}
	req := *j.req
	req.Meta.ProgressToken = jsonrpc.IntID(1)
	rounds := transport.AnswerInput(j.ask, math.MaxInt) // the server's MaxInputRounds bounds them
	if _, err := rounds(transport.HandlerFunc(once)).Handle(j.ctx, &req, j); err != nil {
		j.err = err
	}
}

// ask puts questions to the client, under keys that no other round has.
func (j *job) ask(ctx context.Context, requests map[string]mcp.InputRequest) (map[string]json.RawMessage, error) {
	if err := ctx.Err(); err != nil { // the supervisor may be gone
		return nil, err
	}
	j.round++
	unique := func(key string) string { return fmt.Sprintf("%d.%s", j.round, key) }
	asked := round{j.round, map[string]mcp.InputRequest{}}
	for key, request := range requests {
		asked.requests[unique(key)] = request
	}
	j.questions <- asked
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case given := <-j.answers:
		answers := map[string]json.RawMessage{}
		for key := range requests {
			answers[key] = given[unique(key)]
		}
		return answers, nil
	}
}

// Notify keeps the latest progress for the record. A task has no stream for the rest.
func (j *job) Notify(ctx context.Context, n transport.Notification) error {
	if n.Method == mcp.MethodProgress {
		if p := new(mcp.Progress); n.Params.Decode(p) == nil {
			j.progress.Store(p)
		}
		if j.req.Meta.ProgressToken.IsZero() {
			return nil
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.inline == nil {
		return nil
	}
	return j.inline.Notify(ctx, n)
}
