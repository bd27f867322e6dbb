package tasks

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

// A job is a task on the replica that runs it. One goroutine runs the handler,
// and another keeps the record in step; they meet in the channels.
type job struct {
	*Runner
	req     *transport.Request
	id, key string
	cancel  context.CancelFunc // ends the handler's context

	progress  atomic.Pointer[mcp.Progress]
	questions chan round
	answers   chan map[string]json.RawMessage
	finished  chan struct{} // closed once outcome is set
	outcome   *ending
	rounds    int
}

// A round is the questions that a handler asked at once.
type round struct {
	number   int
	requests map[string]mcp.InputRequest
}

// start stores a task, runs it, and returns the result that tells of it.
func (r *Runner) start(ctx context.Context, next transport.Handler, req *transport.Request) (transport.Result, error) {
	if err := r.admit(req.Principal.Key()); err != nil {
		return transport.Result{}, err
	}
	id, now := "task_1"+rand.Text(), time.Now().UTC()
	j := &job{
		Runner: r, req: req, id: id, key: taskKey(req, id),
		questions: make(chan round, 1), answers: make(chan map[string]json.RawMessage, 1), finished: make(chan struct{}),
	}
	rec := &record{Tool: req.Name, Task: Task{ID: id, Status: Working, CreatedAt: now, LastUpdatedAt: now, TTLMs: r.opts.TTL.Milliseconds()}}
	if err := j.create(ctx, rec); err != nil {
		r.release(req.Principal.Key())
		r.supervisors.Done()
		return transport.Result{}, r.refusal(ctx, err)
	}
	ctx = context.WithoutCancel(ctx)
	var working context.Context
	working, j.cancel = context.WithCancel(server.ContextWithStateTTL(ctx, r.opts.TTL))
	go j.work(working, next)
	go func() {
		(&supervisor{job: j}).run(ctx)
		j.cancel()
		r.supervisors.Done()
		<-j.finished // a handler that ignores its context keeps its place, but does not hold up Shutdown
		r.release(req.Principal.Key())
	}()
	res, err := transport.NewResult(r.view(rec))
	res.Type = resultTask
	return res, err
}

func (j *job) create(ctx context.Context, rec *record) error {
	data, err := rec.encode()
	if err == nil {
		err = j.renew(ctx)
	}
	if err == nil {
		err = j.server.Store().Set(ctx, j.key, data, j.opts.TTL)
	}
	return err
}

func (j *job) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return j.server.Store().Set(ctx, leaseKey(j.key), []byte("held"), leaseTTL)
}

// work runs the handler through all its rounds, which the server's MaxInputRounds bounds.
func (j *job) work(ctx context.Context, next transport.Handler) {
	defer close(j.finished)
	defer func() { // for a tool's other middleware; the server contains the handler
		if v := recover(); v != nil {
			j.opts.Logger.ErrorContext(ctx, "a task panicked", "tool", j.req.Name, "panic", v, "stack", string(debug.Stack()))
			j.outcome = &ending{err: jsonrpc.Errorf(jsonrpc.CodeInternalError, "internal error")}
		}
	}()
	req := *j.req
	req.Meta.ProgressToken, req.Meta.LogLevel = jsonrpc.IntID(1), ""
	res, err := transport.AnswerInput(j.ask, math.MaxInt)(next).Handle(ctx, &req, j)
	if err == nil {
		j.outcome = &ending{result: res.Message(&req).Result.JSON(), isError: isError(&res)}
		return
	}
	wire, _ := transport.WireError(err)
	if !json.Valid(wire.Data) { // or else the record could never be written
		wire = &jsonrpc.Error{Code: wire.Code, Message: wire.Message}
	}
	j.outcome = &ending{err: wire}
}

func isError(res *transport.Result) bool { return string(res.Body.Get("isError")) == "true" }

// ask puts questions to the client, under keys that no other round has.
func (j *job) ask(ctx context.Context, requests map[string]mcp.InputRequest) (map[string]json.RawMessage, error) {
	if err := ctx.Err(); err != nil { // the supervisor may be gone
		return nil, err
	}
	j.rounds++
	unique := func(key string) string { return fmt.Sprintf("%d.%s", j.rounds, key) }
	asked := round{j.rounds, map[string]mcp.InputRequest{}}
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
func (j *job) Notify(_ context.Context, n transport.Notification) error {
	if p := new(mcp.Progress); n.Method == mcp.MethodProgress && n.Params.Decode(p) == nil {
		j.progress.Store(p)
	}
	return nil
}
