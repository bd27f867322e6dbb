package server

import (
	"context"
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
	// A running call renews its lease so often. If that runs out, its replica counts as dead.
	renewInterval, leaseTime = time.Second, 6 * time.Second

	firstPoll, slowestPoll = 2 * time.Millisecond, 200 * time.Millisecond

	markInterval, markTTL = 5 * time.Second, 365 * 24 * time.Hour
)

// startKey holds the time, in Unix milliseconds, since which the store has kept its records.
var startKey = state.Key("dedupe-start:v1")

const outcomeRunning, outcomeDone, outcomeUnknown = "running", "done", "unknown"

// A record is what the store holds for one principal, tool and key.
type record struct {
	Outcome   string `json:"outcome"`
	Arguments string `json:"arguments"` // a digest
	// Lease is until when duplicates wait. A wrong clock only changes how long they do.
	Lease time.Time `json:"lease,omitzero"`

	Body jsonrpc.Object `json:"body,omitempty"`
	Meta jsonrpc.Object `json:"meta,omitempty"`
}

// An attempt is one request of a deduplicated call. The one that creates the
// call's record has the claim to run it, and no other writes to that record.
type attempt struct {
	server      *Server
	req         *transport.Request
	key         string // the client's
	storeKey    string
	arguments   string
	lastWritten []byte
	// doubtful is set if the handler failed in a way that leaves open whether it acted.
	doubtful atomic.Bool
}

func newAttempt(s *Server, req *transport.Request, key string) *attempt {
	return &attempt{
		server: s, req: req, key: key,
		storeKey:  state.Key("dedupe:v1", req.Principal.Key(), req.Name, key),
		arguments: state.Key("sha256", canonicalArguments(req)),
	}
}

// claim waits while another attempt runs, and returns its record. With none,
// this attempt has the claim.
func (a *attempt) claim(ctx context.Context) (*record, error) {
	a.server.markStart(ctx)
	arrived := time.Now()
	for waited := false; ; waited = true {
		// Not cut short with the caller, which would leave a claim that nobody holds.
		won, err := a.server.store.Swap(context.WithoutCancel(ctx), a.storeKey, nil, a.lease(), a.leaseTTL())
		if err != nil {
			return nil, err
		}
		if won && !waited && codec.Absent(a.req.Meta.Extra.Get(mcp.MetaReissuedAfter)) {
			return nil, nil
		} else if won {
			return a.confirm(ctx, arrived)
		}
		if earlier, err := a.await(ctx); !errors.Is(err, state.ErrNotFound) {
			return earlier, err
		}
	}
}

// await returns the call's record once no live attempt is running it.
func (a *attempt) await(ctx context.Context) (*record, error) {
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		data, err := a.server.store.Get(ctx, a.storeKey)
		if err != nil {
			return nil, err
		}
		found := new(record)
		if err := codec.Unmarshal(data, found); err != nil || found.Arguments != a.arguments || time.Now().After(found.Lease) {
			return found, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// confirm is for a claim that follows an earlier attempt. That no record was
// there proves that the call has not run only if the store has kept its records
// since then. It is asked after the claim, so that no loss can fall between the two.
func (a *attempt) confirm(ctx context.Context, arrived time.Time) (*record, error) {
	mark, err := a.server.store.Get(ctx, startKey)
	if err != nil && !errors.Is(err, state.ErrNotFound) {
		a.settle(ctx, nil)
		return nil, err
	}
	start, unmarked := strconv.ParseInt(string(mark), 10, 64)
	var age float64 // of the first attempt when this one arrived, in milliseconds
	if raw := a.req.Meta.Extra.Get(mcp.MetaReissuedAfter); unmarked == nil && (raw == nil || codec.Unmarshal(raw, &age) == nil) {
		if age < float64(a.server.opts.DeduplicationTTL.Milliseconds()) && age <= float64(arrived.UnixMilli()-start) {
			return nil, nil
		}
	}
	lost := &record{Outcome: outcomeUnknown}
	a.settle(ctx, lost)
	return lost, nil
}

// lease returns the record of a call that is running now.
func (a *attempt) lease() []byte {
	a.lastWritten = codec.MustMarshal(&record{Outcome: outcomeRunning, Arguments: a.arguments, Lease: time.Now().Add(leaseTime)})
	return a.lastWritten
}

// leaseTTL keeps a running call's record from expiring, however short the option is.
func (a *attempt) leaseTTL() time.Duration { return a.server.opts.DeduplicationTTL + leaseTime }

// renew shows duplicates that the attempt lives, until it has returned.
func (a *attempt) renew(ctx context.Context, returned <-chan struct{}) {
	for {
		select {
		case <-returned:
			return
		case <-time.After(renewInterval):
			// A failure only makes duplicates give up, which is safe.
			_ = a.server.store.Set(context.WithoutCancel(ctx), a.storeKey, a.lease(), a.leaseTTL())
		}
	}
}

// settle ends the claim with a final record, or with none. If that fails the
// lease runs out, which a duplicate reads as unknown.
func (a *attempt) settle(ctx context.Context, final *record) {
	ctx, s := context.WithoutCancel(ctx), a.server
	var data []byte
	var err error
	if final == nil {
		_, err = s.store.Swap(ctx, a.storeKey, a.lastWritten, nil, s.opts.DeduplicationTTL)
	} else {
		final.Arguments = a.arguments
		if data, err = codec.Marshal(final); err == nil {
			err = s.store.Set(ctx, a.storeKey, data, s.opts.DeduplicationTTL)
		}
	}
	if err != nil {
		s.opts.Logger.ErrorContext(ctx, "cannot record the outcome of a deduplicated call", "error", err)
	}
}

// markStart notes the time in a store that has no such note: a new one, or one that lost its data.
func (s *Server) markStart(ctx context.Context) {
	now, last := time.Now().UnixMilli(), s.marked.Load()
	if now-last >= markInterval.Milliseconds() && s.marked.CompareAndSwap(last, now) {
		// Without the note re-issues are refused, which is safe, until a later call writes it.
		_, _ = s.store.Swap(context.WithoutCancel(ctx), startKey, nil, strconv.AppendInt(nil, now, 10), markTTL)
	}
}
