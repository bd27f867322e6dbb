package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	// A running call's record changes every beatInterval. One that stands still
	// for deadAfter has lost its owner. No two clocks are compared.
	beatInterval = time.Second
	deadAfter    = 6 * time.Second

	firstPoll, slowestPoll = 2 * time.Millisecond, 200 * time.Millisecond

	markInterval = 5 * time.Second
	markTTL      = 365 * 24 * time.Hour
)

// startKey holds the time, in Unix milliseconds, since which the store has kept its records.
var startKey = state.Key("dedupe-start:v1")

type outcome string

const (
	outcomeNone    outcome = "" // nothing happened, so the record goes and the call may run again
	outcomeRunning outcome = "running"
	outcomeDone    outcome = "done"
	outcomeUnknown outcome = "unknown"
)

// A record is what the store holds for one principal, tool and key.
type record struct {
	Outcome   outcome `json:"outcome"`
	Arguments string  `json:"arguments"` // a digest
	Owner     string  `json:"owner,omitempty"`
	Beat      int     `json:"beat,omitempty"`

	Type mcp.ResultType `json:"type,omitempty"`
	Body jsonrpc.Object `json:"body,omitempty"`
	Meta jsonrpc.Object `json:"meta,omitempty"`
}

// A ledger keeps the records of deduplicated calls.
type ledger struct {
	server *Server
	marked atomic.Int64 // when markStart last asked the store
}

// A claim is the right to run a call.
type claim struct {
	server *Server
	key    string
	record record
	stored []byte // the record as last written
}

// claim returns the right to run the call, or else what its duplicate is told.
func (l *ledger) claim(ctx context.Context, req *transport.Request, key string) (*claim, transport.Result, error) {
	s := l.server
	c := &claim{
		server: s,
		key:    state.Key("dedupe:v1", req.Principal.Key(), req.Name, key),
		record: record{Outcome: outcomeRunning, Arguments: state.Key("sha256", canonicalArguments(req)), Owner: rand.Text()},
	}
	c.stored = codec.MustMarshal(&c.record)
	l.markStart(ctx)
	trusted, err := l.remembers(ctx, req)
	for err == nil {
		if trusted {
			// Not cut short with the caller, which would leave a claim that nobody holds.
			var won bool
			if won, err = c.swap(ctx, nil, c.stored); won {
				return c, transport.Result{}, nil
			} else if err != nil {
				break
			}
		}
		var found *record
		if found, err = c.await(ctx); found != nil {
			res, err := found.replay(c.record.Arguments)
			return nil, res, err
		} else if err == nil && !trusted {
			return nil, transport.Result{}, errOutcomeUnknown("the server's records do not reach back to its first attempt")
		}
	}
	return nil, transport.Result{}, s.unavailable(ctx, "check for a duplicate of this call", err)
}

// await waits while another attempt runs. It returns nil if that leaves no record.
func (c *claim) await(ctx context.Context) (*record, error) {
	var last []byte
	var lastChange time.Time
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		data, err := c.server.store.Get(ctx, c.key)
		if errors.Is(err, state.ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		var found record
		if err := codec.Unmarshal(data, &found); err != nil {
			return nil, err
		}
		if found.Outcome != outcomeRunning || found.Arguments != c.record.Arguments {
			return &found, nil
		}
		if !bytes.Equal(data, last) {
			last, lastChange = data, time.Now()
		} else if time.Since(lastChange) >= deadAfter {
			// Spares later duplicates the wait. An owner that lives after all overwrites it.
			found.Outcome = outcomeUnknown
			if _, err := c.swap(ctx, data, codec.MustMarshal(&found)); err != nil {
				return nil, err
			}
			continue
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (r *record) replay(arguments string) (transport.Result, error) {
	switch {
	case r.Arguments != arguments:
		return transport.Result{}, invalidParams("this idempotency key was used with other arguments; use a new key for a new call")
	case r.Outcome != outcomeDone:
		return transport.Result{}, errOutcomeUnknown("the attempt that ran it did not finish")
	}
	return transport.Result{Type: r.Type, Body: r.Body, Meta: r.Meta}, nil
}

func (c *claim) swap(ctx context.Context, prev, next []byte) (bool, error) {
	ctx, cancel := detach(ctx)
	defer cancel()
	return c.server.store.Swap(ctx, c.key, prev, next, c.server.opts.DeduplicationTTL)
}

// detach is for a write that must be made even if the caller is gone.
func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
}

func (c *claim) beat(ctx context.Context) {
	c.record.Beat++
	next := codec.MustMarshal(&c.record)
	// Missed beats only make duplicates give up, which is safe.
	if ok, _ := c.swap(ctx, c.stored, next); ok {
		c.stored = next
	}
}

// settle records the outcome. If that fails the record stays "running", which
// a duplicate comes to read as unknown.
func (c *claim) settle(ctx context.Context, o outcome, res *transport.Result) {
	var err error
	if o == outcomeNone {
		_, err = c.swap(ctx, c.stored, nil)
	} else {
		final := record{Outcome: o, Arguments: c.record.Arguments}
		if o == outcomeDone {
			final.Type, final.Body, final.Meta = res.Type, res.Body, res.Meta
		}
		var data []byte
		if data, err = codec.Marshal(&final); err == nil {
			ctx, cancel := detach(ctx)
			defer cancel()
			err = c.server.store.Set(ctx, c.key, data, c.server.opts.DeduplicationTTL)
		}
	}
	if err != nil {
		c.server.opts.Logger.ErrorContext(ctx, "cannot record the outcome of a deduplicated call", "error", err)
	}
}

// markStart notes the time in a store that has no such note: a new one, or one that lost its data.
func (l *ledger) markStart(ctx context.Context) {
	now, last := time.Now().UnixMilli(), l.marked.Load()
	if now-last < markInterval.Milliseconds() || !l.marked.CompareAndSwap(last, now) {
		return
	}
	ctx, cancel := detach(ctx)
	defer cancel()
	// Without the note re-issues are refused, which is safe, until a later call writes it.
	_, _ = l.server.store.Swap(ctx, startKey, nil, strconv.AppendInt(nil, now, 10), markTTL)
}

// remembers reports whether a missing record proves that the call has not run.
// For a re-issue it does not if the process restarted, or the store lost its
// data, since the first attempt.
func (l *ledger) remembers(ctx context.Context, req *transport.Request) (bool, error) {
	raw := req.Meta.Extra.Get(mcp.MetaReissuedAfter)
	if codec.Absent(raw) {
		return true, nil
	}
	age, err := strconv.ParseFloat(string(raw), 64)
	if err != nil || age >= float64(l.server.opts.DeduplicationTTL.Milliseconds()) {
		return false, nil
	}
	data, err := l.server.store.Get(ctx, startKey)
	if errors.Is(err, state.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	start, err := strconv.ParseInt(string(data), 10, 64)
	return err == nil && float64(time.Now().UnixMilli()-start) >= age, nil
}
