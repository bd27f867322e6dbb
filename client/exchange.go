package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// reads are the methods that change nothing.
var reads = []string{
	mcp.MethodDiscover, mcp.MethodListTools, mcp.MethodListPrompts, mcp.MethodGetPrompt, mcp.MethodListResources,
	mcp.MethodListResourceTemplates, mcp.MethodReadResource, mcp.MethodComplete, mcp.MethodListen,
}

// An exchange takes one request to its result, through all rounds of input and
// all attempts at each.
type exchange struct {
	*call
	tool         *toolInfo // nil while it is not known
	rounds       int
	relisted     bool
	started      time.Time
	lost         error       // of the first attempt that may have run unanswered
	acknowledged atomic.Bool // a listen is open
}

// exchange is the handler below the middleware.
func (c *Client) exchange(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	if c.open.Err() != nil {
		return transport.Result{}, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return transport.Result{}, err
	}
	current, _ := ctx.Value(callKey{}).(*call)
	if current == nil || current.client.core != c.core { // middleware brought a context of its own
		current = &call{client: c}
	}
	req = c.identify(req)
	slot := c.cache.slot(ctx, req)
	if !current.client.call.Refresh {
		if res, ok := c.cache.get(slot); ok {
			return res, nil
		}
	}

	x := &exchange{call: current, started: time.Now()}
	var h transport.Handler = x
	if !current.relayed {
		h = transport.AnswerInput(c.Answer, c.opts.MaxInputRounds)(x)
	}
	if req.Method == mcp.MethodListen {
		n = x.watchChanges(n)
	}
	res, err := h.Handle(ctx, req, n)
	if err != nil {
		return transport.Result{}, x.failure(req, err)
	}
	if x.rounds == 1 {
		c.cache.put(ctx, slot, &res)
	}
	return res, nil
}

// Handle sends one round, as often as is needed and safe.
func (x *exchange) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	c := x.client
	x.rounds++
	isTool := req.Method == mcp.MethodCallTool
	if isTool && x.tool == nil {
		x.tool, _ = c.tools.Get(req.Name)
	}
	for attempt := 1; ; attempt++ {
		res, err := x.attempt(ctx, req, n)
		if err == nil {
			if isTool {
				x.toolRan.Store(true)
			}
			return res, nil
		}
		if isTool && !x.relisted && hasCode(err, mcp.CodeHeaderMismatch) {
			// The schema is new to us or has changed, and with it the headers.
			x.relisted = true
			if x.tool = c.findTool(ctx, req.Name); x.tool == nil {
				return res, err
			}
			continue
		}
		lost := errors.Is(err, transport.ErrLost)
		if lost && x.lost == nil {
			x.lost = err
		}
		if attempt >= c.opts.MaxAttempts || x.acknowledged.Load() {
			return res, err
		}
		if again := didNotRun(err) || lost && x.mayRepeat(ctx, req); !again {
			return res, err
		}
		c.opts.Logger.DebugContext(ctx, "sending a request again", "method", req.Method, "attempt", attempt+1, "error", err)
		if stopped := c.pause(ctx, attempt, 2*time.Second); stopped != nil {
			return res, fmt.Errorf("%w, after: %w", stopped, err)
		}
	}
}

// attempt sends req once.
func (x *exchange) attempt(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	if x.lost != nil && !x.isRead(req) {
		marked := *req
		// A relayed request may have been lost on an earlier hop too.
		earlier, _ := strconv.ParseInt(string(req.Meta.Extra.Get(mcp.MetaReissuedAfter)), 10, 64)
		elapsed := strconv.AppendInt(nil, earlier+time.Since(x.started).Milliseconds(), 10)
		marked.Meta.Extra = req.Meta.Extra.With(mcp.MetaReissuedAfter, elapsed)
		req = &marked
	}
	if x.tool != nil && len(x.tool.mirrored) > 0 {
		header, err := x.tool.mirrored.Header(req.Params.Get("arguments"))
		if err != nil {
			return transport.Result{}, fmt.Errorf("tool %q: %w", req.Name, err)
		}
		mirrored := *req
		maps.Copy(header, req.SendHeader)
		mirrored.SendHeader = header
		req = &mirrored
	}
	if limit := cmp.Or(x.client.call.Timeout, x.client.opts.Timeout); limit > 0 {
		return x.handleWithin(ctx, limit, req, n)
	}
	return x.client.conn.Handle(ctx, req, n)
}

func (x *exchange) isRead(req *transport.Request) bool {
	return slices.Contains(reads, req.Method) || slices.Contains(x.client.opts.SafeMethods, req.Method)
}

// mayRepeat reports whether req can be sent again although it may have run.
func (x *exchange) mayRepeat(ctx context.Context, req *transport.Request) bool {
	switch {
	case x.client.call.Reissue || x.isRead(req):
		return true
	case req.Method != mcp.MethodCallTool:
		return false
	}
	if tool := x.client.currentTool(ctx, req.Name); tool != nil {
		x.tool = tool
		return tool.repeatable
	}
	return false
}

// failure returns what the caller is told of err, given the attempts before it.
func (x *exchange) failure(req *transport.Request, err error) error {
	if x.lost != nil && !errors.Is(err, x.lost) {
		err = fmt.Errorf("%w; then: %w", x.lost, afterRunning(err))
	}
	unknown := x.lost != nil || errors.Is(err, ErrTimeout) || hasCode(err, mcp.CodeOutcomeUnknown)
	if unknown && !x.isRead(req) {
		return outcomeUnknown(req, err)
	}
	return err
}

// watchChanges keeps what the client remembers in step with a listen.
func (x *exchange) watchChanges(next transport.Notifier) transport.Notifier {
	return transport.NotifierFunc(func(ctx context.Context, n transport.Notification) error {
		if n.Method == mcp.MethodAcknowledged {
			x.acknowledged.Store(true)
		}
		x.client.invalidate(n)
		return next.Notify(ctx, n)
	})
}

// pause waits after a number of failures in a row: twice as long after each,
// and at random, so that the clients of one server do not come back together.
func (c *core) pause(ctx context.Context, failures int, longest time.Duration) error {
	delay := min(25*time.Millisecond<<min(failures, 16), longest)
	select {
	case <-time.After(delay/2 + rand.N(delay/2)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.open.Done():
		return ErrClosed
	}
}
