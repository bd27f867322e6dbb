package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	// longestOutage is for how long a wait outlasts a server that is out of reach.
	longestOutage = time.Minute
	cancelTimeout = 2 * time.Second
)

// ErrCancelled means that a task was cancelled.
var ErrCancelled = errors.New("the task was cancelled")

// An Error says why the wait for a task gave no result. If the task may have
// taken effect and nobody can tell, it wraps a [*client.OutcomeUnknownError].
type Error struct {
	ID  string // with which [Wait] can try again
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("task %.100q: %v", e.ID, e.Err) }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// A mode is what [Start] and [Wait] tell the middleware.
type mode int

const (
	modeCall mode = iota
	modeStart
	modeWait
)

type modeKey struct{}

// startedError carries a task out of CallTool to [Start].
type startedError struct{ task *Task }

func (*startedError) Error() string { return "the call became a task" }

func waiting(maxRounds int) transport.Middleware {
	return func(next transport.Handler) transport.Handler {
		return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
			how, _ := ctx.Value(modeKey{}).(mode)
			if how != modeCall { // it must not reach the requests that callbacks make
				ctx = context.WithValue(ctx, modeKey{}, modeCall)
			}
			var task *Task
			if how == modeWait {
				task = &Task{ID: req.Name}
			} else if res, err = next.Handle(ctx, req, n); err != nil || res.Type != resultTask || req.Method != mcp.MethodCallTool {
				return res, err
			} else if task, err = parseTask(res); err != nil {
				return transport.Result{}, err
			} else if how == modeStart {
				return transport.Result{}, &startedError{task}
			}
			w := &waiter{client: client.FromContext(ctx), req: req, notifier: n, task: task, roundsLeft: maxRounds, answered: map[string]bool{}}
			if res, err = w.wait(ctx); err != nil {
				return transport.Result{}, w.giveUp(ctx, how, err)
			}
			return res, nil
		})
	}
}

// A waiter follows one task to its end.
type waiter struct {
	client     *client.Client
	req        *transport.Request
	notifier   transport.Notifier
	task       *Task // as last seen
	reported   mcp.Progress
	answered   map[string]bool
	roundsLeft int
}

func (w *waiter) wait(ctx context.Context) (transport.Result, error) {
	id, reached := w.task.ID, time.Now()
	// Only a working task is told in full by the result that creates it.
	for pause := w.task.Status == Working; ; pause = true {
		if pause {
			hint := min(cmp.Or(w.task.PollIntervalMs, 1000), time.Hour.Milliseconds())
			select {
			case <-ctx.Done():
				return transport.Result{}, ctx.Err()
			case <-time.After(max(time.Duration(hint)*time.Millisecond, shortestPoll)):
			}
		}
		task, err := Get(ctx, w.client, id)
		if err == nil {
			task.ID, w.task = id, task
			w.report(ctx)
			err = w.answer(ctx)
			reached = time.Now()
		} else if unreachable(err) && time.Since(reached) < longestOutage {
			continue
		}
		if err != nil {
			return transport.Result{}, err
		} else if task.Status.Final() {
			return task.result()
		}
	}
}

func unreachable(err error) bool {
	return errors.Is(err, transport.ErrNotSent) || errors.Is(err, transport.ErrLost) ||
		errors.Is(err, errUnavailable) || errors.Is(err, client.ErrTimeout)
}

// report passes on progress. Of another SDK's task, each new message is one step.
func (w *waiter) report(ctx context.Context) {
	p := w.reported
	if w.task.Meta.Progress != nil {
		p = *w.task.Meta.Progress
	} else if message := w.task.StatusMessage; message != "" && message != p.Message && !w.task.Status.Final() {
		p = mcp.Progress{Progress: p.Progress + 1, Message: message}
	}
	if members, err := jsonrpc.ObjectOf(p); err == nil && p != w.reported && !w.req.Meta.ProgressToken.IsZero() {
		w.reported = p
		_ = w.notifier.Notify(ctx, transport.Notification{Method: mcp.MethodProgress, Params: members}) // not worth the task
	}
}

// answer puts each question to the callbacks once, however long the task shows it.
func (w *waiter) answer(ctx context.Context) error {
	open := w.task.InputRequests
	maps.DeleteFunc(open, func(key string, _ mcp.InputRequest) bool { return w.answered[key] })
	if len(open) == 0 || w.task.Status != InputRequired {
		return nil
	}
	if w.roundsLeft--; w.roundsLeft < 0 {
		return fmt.Errorf("%w (the MaxInputRounds option)", transport.ErrTooManyRounds)
	}
	answers, err := w.client.Answer(ctx, open)
	if err != nil {
		return err
	}
	for key := range answers {
		w.answered[key] = true
	}
	return Update(ctx, w.client, w.task.ID, answers)
}

func (t *Task) result() (transport.Result, error) {
	members, err := jsonrpc.ParseObject(t.Result)
	switch {
	case t.Status == Cancelled:
		return transport.Result{}, ErrCancelled
	case t.Status == Failed && t.Error != nil:
		return transport.Result{}, t.Error
	case err != nil || members == nil:
		return transport.Result{}, fmt.Errorf("%w: the task is %s, with no result or error", client.ErrInvalidResult, t.Status)
	}
	return transport.ParseResult(members)
}

// giveUp words the failure of a wait. It cancels a task that CallTool leaves
// behind, unless the server is out of reach and the caller may come back for it.
func (w *waiter) giveUp(ctx context.Context, how mode, err error) error {
	lost := unreachable(err)
	if how == modeCall && !lost && !w.task.Status.Final() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		_ = Cancel(ctx, w.client, w.task.ID) // the first error is the one that matters
	}
	if lost {
		err = errors.New(err.Error()) // that a poll did not run says nothing of the call
	}
	if lost || errors.Is(err, &jsonrpc.Error{Code: mcp.CodeOutcomeUnknown}) {
		key, _ := w.req.Meta.Extra.Text(mcp.MetaIdempotencyKey)
		err = &client.OutcomeUnknownError{Method: w.req.Method, Name: w.req.Name, IdempotencyKey: key, Err: err}
	}
	return &Error{ID: w.task.ID, Err: err}
}
