package tasks

import (
	"cmp"
	"context"
	"encoding/json"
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

// Under apartKey a context holds the *Task that [Start] wants filled in, or that [Wait] picks up.
type apartKey struct{}

func waiting(maxRounds int) transport.Middleware {
	return func(next transport.Handler) transport.Handler {
		return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
			task, apart := ctx.Value(apartKey{}).(*Task)
			if apart { // it must not reach the polls, or the requests that callbacks make
				ctx = context.WithValue(ctx, apartKey{}, nil)
			}
			if !apart || req.Method == mcp.MethodCallTool {
				if res, err = next.Handle(ctx, req, n); err != nil || res.Type != resultTask || req.Method != mcp.MethodCallTool {
					return res, err
				}
				task = cmp.Or(task, new(Task))
				if err := task.parse(res); err != nil || apart {
					return transport.Result{}, err
				}
			}
			w := &waiter{client: client.FromContext(ctx), req: req, notifier: n, task: task, roundsLeft: maxRounds, answered: map[string]bool{}}
			if res, err = w.wait(ctx); err != nil {
				err = w.giveUp(ctx, err)
			}
			return res, err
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
	lost       bool // the server no longer tells of the task
}

func (w *waiter) wait(ctx context.Context) (none transport.Result, _ error) {
	id, reached := w.task.ID, time.Now()
	var unsent map[string]json.RawMessage // answers outlast an outage, so that nobody is asked twice
	// Only a working task is told in full by the result that creates it.
	for pause := w.task.Status == Working; ; pause = true {
		if hint := min(cmp.Or(w.task.PollIntervalMs, 1000), time.Hour.Milliseconds()); pause {
			select {
			case <-ctx.Done():
				return none, ctx.Err()
			case <-w.client.Done():
				return none, client.ErrClosed
			case <-time.After(max(time.Duration(hint)*time.Millisecond, shortestPoll)):
			}
		}
		task, err := Get(ctx, w.client, id)
		if err == nil {
			task.ID, w.task = id, task
			if w.report(ctx); task.Status.Final() {
				return task.result()
			} else if unsent == nil {
				if unsent, err = w.answer(ctx); err != nil {
					return none, err
				}
			}
			if reached = time.Now(); unsent != nil {
				err = Update(ctx, w.client, id, unsent)
			}
		}
		if err == nil {
			unsent = nil
		} else if !unreachable(err) || time.Since(reached) >= longestOutage {
			// To a call, any failed poll leaves the outcome open. The id given to Wait may just be wrong.
			w.lost = ctx.Err() == nil && !errors.Is(err, client.ErrClosed) && (w.req.Method == mcp.MethodCallTool || unreachable(err))
			return none, err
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
func (w *waiter) answer(ctx context.Context) (map[string]json.RawMessage, error) {
	open := w.task.InputRequests
	maps.DeleteFunc(open, func(key string, _ mcp.InputRequest) bool { return w.answered[key] })
	if len(open) == 0 || w.task.Status != InputRequired {
		return nil, nil
	}
	if w.roundsLeft--; w.roundsLeft < 0 {
		return nil, fmt.Errorf("%w (the MaxInputRounds option)", transport.ErrTooManyRounds)
	}
	for key := range open {
		w.answered[key] = true
	}
	return w.client.Answer(ctx, open)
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
func (w *waiter) giveUp(ctx context.Context, err error) error {
	if w.lost {
		err = errors.New(err.Error()) // that a poll was refused says nothing of the call
	} else if w.req.Method == mcp.MethodCallTool && !w.task.Status.Final() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		_ = Cancel(ctx, w.client, w.task.ID) // the first error is the one that matters
	}
	if w.lost || errors.Is(err, client.ErrClosed) || errors.Is(err, &jsonrpc.Error{Code: mcp.CodeOutcomeUnknown}) {
		key, _ := w.req.Meta.Extra.Text(mcp.MetaIdempotencyKey)
		err = &client.OutcomeUnknownError{Method: w.req.Method, Name: w.req.Name, IdempotencyKey: key, Err: err}
	}
	return &Error{ID: w.task.ID, Err: err}
}
