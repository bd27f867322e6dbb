package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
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
	lost     error     // of the first attempt that may have run unanswered

	notifications activity
	listening     bool
}

func (x *exchange) run(ctx context.Context) (transport.Result, error) {
	if x.req.Method == mcp.MethodCallTool {
		x.tool, _ = x.tools.Get(x.req.Name)
	}
	started := time.Now()
	for attempts := 1; ; attempts++ {
		res, err := x.attempt(ctx, started)
		if err != nil && dial.HasCode(err, mcp.CodeHeaderMismatch) && x.relist(ctx) { // the schema is new to us, and so are the headers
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
func (x *exchange) attempt(ctx context.Context, started time.Time) (res transport.Result, err error) {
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
		if req.SendHeader, err = x.tool.mirrored.Header(req.Params.Get("arguments")); err != nil {
			return transport.Result{}, fmt.Errorf("tool %q: %w", req.Name, err)
		}
		maps.Copy(req.SendHeader, x.req.SendHeader)
	}
	err = x.untilSilent(ctx, &x.notifications, func(ctx context.Context) error {
		res, err = x.conn.Handle(ctx, req, x)
		return err
	})
	return res, err
}

// Notify keeps the cache and the timeout in step with the request's notifications.
func (x *exchange) Notify(ctx context.Context, n transport.Notification) error {
	x.notifications.add(1)
	if n.Method == mcp.MethodAcknowledged && x.req.Method == mcp.MethodListen {
		x.listening = true // and so never idle again
	} else {
		defer x.notifications.add(-1)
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
	case x.listening: // its owner must learn of the gap
		return false
	case !errors.Is(err, transport.ErrLost):
		return didNotRun(err)
	case x.call.Reissue || x.isRead():
		return true
	case x.tool == nil || x.tool.repeatable:
		// A deploy may have changed the tool, so the old listing and a new one must agree.
		return x.relist(ctx) && x.tool.repeatable
	}
	return false
}

// relist looks the tool up afresh, and reports whether it found it.
func (x *exchange) relist(ctx context.Context) bool {
	if x.req.Method == mcp.MethodCallTool {
		x.tool = x.findTool(ctx, x.req.Name)
	}
	return x.tool != nil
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
