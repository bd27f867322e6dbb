package server

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// maxKeyBytes is the customary limit of the Idempotency-Key header.
const maxKeyBytes = 255

// An attempt is one request of a deduplicated call.
type attempt struct {
	key string
	// doubtful is set if the handler failed in a way that leaves open whether it acted.
	doubtful atomic.Bool
}

type attemptKey struct{}

// IdempotencyKey returns the key of a deduplicated call, or "" if it has none.
// It is the client's text: pass it downstream together with the principal.
func IdempotencyKey(ctx context.Context) string {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		return a.key
	}
	return ""
}

// noteFailure tells deduplication what a result with isError cannot.
func noteFailure(ctx context.Context, err error) {
	a, ok := ctx.Value(attemptKey{}).(*attempt)
	if ok && (errors.Is(err, state.ErrInDoubt) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, transport.ErrLost)) {
		a.doubtful.Store(true)
	}
}

// deduplicate wraps a tool's handler so that it runs once per key.
func (l *ledger) deduplicate(next transport.Handler, tool *mcp.Tool, keyArgument string) (transport.Handler, error) {
	if keyArgument != "" {
		parsed, err := tool.InputSchema.Parse()
		if err != nil {
			return nil, err
		}
		if parsed.Properties[keyArgument] == nil {
			return nil, fmt.Errorf("KeyArgument %q is not in the input schema", keyArgument)
		}
	}
	l.markStart(context.Background())
	return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
		key, err := idempotencyKey(req, keyArgument)
		if err != nil {
			return transport.Result{}, err
		}
		if key == "" {
			return next.Handle(ctx, req, n)
		}
		claim, res, err := l.claim(ctx, req, key)
		if claim == nil {
			return res, err
		}
		return claim.run(ctx, &attempt{key: key}, next, req, n)
	}), nil
}

// idempotencyKey prefers the argument, which a model repeats in a new call, and
// then the header, since both are deliberate; the key in _meta is automatic.
func idempotencyKey(req *transport.Request, argument string) (key string, err error) {
	if argument != "" {
		args, _ := jsonrpc.ParseObject(req.Params.Get("arguments")) // validation refuses a malformed one
		key, _ = args.Text(argument)
	}
	if key == "" {
		key = req.Header.Get("Idempotency-Key")
		if unquoted, err := strconv.Unquote(key); err == nil && key[0] == '"' { // the header's standard quotes it
			key = unquoted
		}
	}
	if raw := req.Meta.Extra.Get(mcp.MetaIdempotencyKey); key == "" && !codec.Absent(raw) {
		var ok bool
		if key, ok = codec.String(raw); !ok {
			return "", invalidParams("_meta[%q] must be a string", mcp.MetaIdempotencyKey)
		}
	}
	if len(key) > maxKeyBytes {
		return "", invalidParams("an idempotency key may have at most %d bytes", maxKeyBytes)
	}
	return key, nil
}

// run runs the handler under a claim, and records what came of it.
func (c *claim) run(caller context.Context, a *attempt, next transport.Handler, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
	// A dropped connection would cut the handler short at a point that nobody
	// knows. Given a little time it finishes, and the re-issue gets its result.
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	defer cancel()
	stop := c.keepAlive(caller, cancel)
	outcome := outcomeUnknown // stays so after a panic
	defer func() {
		stop()
		c.settle(ctx, outcome, &res)
	}()

	res, err = next.Handle(context.WithValue(ctx, attemptKey{}, a), req, n)
	refusal := protocolError(err)
	switch {
	case err == nil && res.Type == mcp.ResultInputRequired:
		outcome = outcomeNone
	case err == nil && !isError(&res):
		outcome = outcomeDone
	case a.doubtful.Load() || ctx.Err() != nil:
		c.server.opts.Logger.WarnContext(ctx, "a deduplicated call failed midway and will not run again", "tool", req.Name)
		return transport.Result{}, errOutcomeUnknown("it was interrupted")
	case err == nil, refusal != nil && refusal.Code != jsonrpc.CodeInternalError && refusal.Code != mcp.CodeOutcomeUnknown:
		outcome = outcomeNone
	}
	return res, err
}

// keepAlive shows duplicates that the claim's owner lives, and calls cancel
// once the caller has been gone for the grace period.
func (c *claim) keepAlive(caller context.Context, cancel func()) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		beats := time.NewTicker(beatInterval)
		defer beats.Stop()
		gone := caller.Done()
		var grace <-chan time.Time
		for {
			select {
			case <-stopping:
				return
			case <-gone:
				gone, grace = nil, time.After(c.server.opts.DeduplicationGrace)
			case <-grace:
				cancel()
			case <-beats.C:
				c.beat(caller)
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

func errOutcomeUnknown(why string) *jsonrpc.Error {
	return jsonrpc.Errorf(mcp.CodeOutcomeUnknown,
		"outcome unknown: this call may have taken effect, but %s; check before you repeat it under a new key", why)
}
