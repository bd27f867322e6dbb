package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// reads are the methods that change nothing.
var reads = append([]string{mcp.MethodGetPrompt, mcp.MethodComplete, mcp.MethodListen}, cacheable...)

// An exchange takes one round of a request to its result, in as many attempts
// as are needed and safe.
type exchange struct {
	*Client
	req      *transport.Request
	notifier transport.Notifier
	tool     *toolInfo // nil while it is not known
	relisted bool
	lost     error // of the first attempt that may have run unanswered

	notifications activity
	listening     atomic.Bool
}

func (x *exchange) run(ctx context.Context) (transport.Result, error) {
	if x.req.Method == mcp.MethodCallTool {
		x.tool, _ = x.tools.Get(x.req.Name)
	}
	started := time.Now()
	for attempts := 1; ; attempts++ {
		res, err := x.attempt(ctx, started)
		if dial.HasCode(err, mcp.CodeHeaderMismatch) && x.relist(ctx) { // the schema is new to us, and so are the headers
			res, err = x.attempt(ctx, started)
		}
		if err == nil {
			return res, nil
		}
		if x.lost == nil && mayHaveRun(err) {
			x.lost = err
		}
		if attempts >= x.opts.MaxAttempts || !x.mayRetry(ctx, err) {
			return res, x.failure(err)
		}
		x.opts.Logger.DebugContext(ctx, "sending a request again", "method", x.req.Method, "error", err)
		if stopped := x.pause(ctx, attempts); stopped != nil {
			return res, x.failure(fmt.Errorf("%w, after: %w", stopped, err))
		}
	}
}

// attempt sends the request once.
func (x *exchange) attempt(ctx context.Context, started time.Time) (transport.Result, error) {
	req := x.req
	if x.lost != nil && !x.isRead() {
		// A relayed request may have been lost on an earlier hop too.
		earlier, _ := strconv.ParseInt(string(req.Meta.Extra.Get(mcp.MetaReissuedAfter)), 10, 64)
		elapsed := strconv.AppendInt(nil, earlier+time.Since(started).Milliseconds(), 10)
		req = new(*req)
		req.Meta.Extra = req.Meta.Extra.With(mcp.MetaReissuedAfter, elapsed)
	}
	if x.tool != nil && len(x.tool.mirrored) > 0 {
		req = new(*req)
		var err error
		if req.SendHeader, err = x.tool.mirrored.Header(req.Params.Get("arguments")); err != nil {
			return transport.Result{}, fmt.Errorf("tool %q: %w", req.Name, err)
		}
		maps.Copy(req.SendHeader, x.req.SendHeader)
	}
	if limit := cmp.Or(x.call.Timeout, x.opts.Timeout); limit > 0 {
		return x.handleWithin(ctx, limit, req)
	}
	return x.conn.Handle(ctx, req, x)
}

// Notify keeps the cache and the timeout in step with the request's notifications.
func (x *exchange) Notify(ctx context.Context, n transport.Notification) error {
	x.notifications.add(1)
	defer x.notifications.add(-1)
	if n.Method == mcp.MethodAcknowledged && x.req.Method == mcp.MethodListen {
		x.listening.Store(true)
	}
	x.cache.invalidate(n)
	return x.notifier.Notify(ctx, n)
}

func (x *exchange) isRead() bool {
	return slices.Contains(reads, x.req.Method) || slices.Contains(x.opts.SafeMethods, x.req.Method)
}

// mayRetry reports whether another attempt is safe, and may get past err.
func (x *exchange) mayRetry(ctx context.Context, err error) bool {
	switch {
	case x.listening.Load(): // its owner must learn of the gap
		return false
	case !errors.Is(err, transport.ErrLost):
		return didNotRun(err)
	case x.call.Reissue || x.isRead():
		return true
	case x.tool == nil || x.tool.repeatable:
		// A deploy may have changed the tool, so the old listing and a new one must agree.
		return (x.relisted || x.relist(ctx)) && x.tool.repeatable
	}
	return false
}

// relist looks the tool up afresh, once, and reports whether it did.
func (x *exchange) relist(ctx context.Context) bool {
	if x.relisted || x.req.Method != mcp.MethodCallTool {
		return false
	}
	x.tool = x.findTool(ctx, x.req.Name)
	x.relisted = x.tool != nil
	return x.relisted
}

// failure returns what the caller is told of err, given the attempts before it.
func (x *exchange) failure(err error) error {
	if x.lost == nil || x.isRead() {
		return err
	}
	if !errors.Is(err, x.lost) {
		err = fmt.Errorf("%w; then: %w", x.lost, afterRunning(err))
	}
	return outcomeUnknown(x.req, err)
}

// handleWithin sends req, and gives up when the server is silent for limit.
func (x *exchange) handleWithin(ctx context.Context, limit time.Duration, req *transport.Request) (transport.Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	defer cancel(nil)
	watchdog.Go(func() {
		for left := limit; dial.Sleep(ctx, left) == nil && !x.listening.Load(); {
			// An older server asks its questions while the request is open, and not
			// every transport can tell for which one. So any question stops the clock.
			if left = limit - min(x.notifications.idle(), x.questions.idle()); left <= 0 {
				cancel(ErrTimeout)
			}
		}
	})
	res, err := x.conn.Handle(ctx, req, x)
	if err != nil && errors.Is(context.Cause(ctx), ErrTimeout) {
		err = ErrTimeout
	}
	return res, err
}

// An activity tells for how long nothing has been going on.
type activity struct {
	running atomic.Int32
	changed atomic.Pointer[time.Time]
}

func (a *activity) add(n int32) {
	a.changed.Store(new(time.Now()))
	a.running.Add(n)
}

func (a *activity) idle() time.Duration {
	if a.running.Load() > 0 {
		return 0
	}
	return time.Since(*cmp.Or(a.changed.Load(), new(time.Time)))
}
