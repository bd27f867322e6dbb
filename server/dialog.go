package server

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/seal"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// A dialog is the questions and answers of one call, over all its rounds.
type dialog struct {
	possible bool           // the method can ask for input
	resumed  bool           // the request has answers or state
	fresh    jsonrpc.Object // the answers that came with this request

	mu sync.Mutex
	memory
	pending map[string]mcp.InputRequest
}

// memory is what requestState holds. Its format's version is the token's.
type memory struct {
	Round     int                        `json:"round"`
	Questions map[string]question        `json:"questions,omitempty"`
	Values    map[string]json.RawMessage `json:"values,omitempty"`
}

type question struct {
	// Identity stands for what was asked. An answer holds only for that.
	Identity string          `json:"identity"`
	Answer   json.RawMessage `json:"answer,omitempty"`
}

// resumeDialog takes up the dialog that the request continues, if any.
func (c *call) resumeDialog() (err error) {
	d, req := &c.dialog, c.req
	d.possible = req.Method == mcp.MethodCallTool || req.Method == mcp.MethodGetPrompt || req.Method == mcp.MethodReadResource
	if !d.possible {
		return nil
	}
	if d.fresh, err = jsonrpc.ParseObject(req.Params.Get("inputResponses")); err != nil {
		return invalidParams(`"inputResponses" must be an object`)
	}
	sealed := req.Params.Get("requestState")
	d.resumed = len(d.fresh) > 0 || !codec.Absent(sealed)
	if codec.Absent(sealed) {
		return nil
	}
	token, _ := codec.String(sealed)
	data, err := c.server.sealer.Open(c, token, c.binding())
	if errors.Is(err, seal.ErrInvalid) || errors.Is(err, seal.ErrExpired) {
		return invalidParams("requestState is refused: %v; start the request again without it", err)
	} else if err != nil {
		return c.server.unavailable(c, "open requestState", err)
	}
	return codec.Unmarshal(data, &d.memory)
}

// binding is all that must stay the same from one round to the next.
func (c *call) binding() string {
	return state.Key("request", c.server.name, c.req.Principal.Key(), c.req.Method, c.req.Name, canonicalArguments(c.req))
}

// canonicalArguments is the same for a client that decodes and encodes its arguments again.
func canonicalArguments(req *transport.Request) string {
	raw := req.Params.Get("arguments")
	if codec.Absent(raw) {
		return "{}"
	}
	if canonical, err := codec.Canonical(raw); err == nil {
		return string(canonical)
	}
	return string(raw)
}

// answer returns the answer under key, or nil, and notes what was asked.
func (d *dialog) answer(key, identity string) json.RawMessage {
	d.mu.Lock()
	defer d.mu.Unlock()
	q, asked := d.Questions[key]
	switch {
	case asked && q.Identity == identity && q.Answer != nil:
	case asked && q.Identity == identity, !asked && d.Round == 0:
		// With no state at all an answer is still taken: it is the client's word either way.
		if q = (question{identity, d.fresh.Get(key)}); codec.Absent(q.Answer) {
			q.Answer = nil
		}
	default:
		q = question{Identity: identity}
		d.fresh = d.fresh.Without(key) // it answers something else
	}
	put(&d.Questions, key, q)
	return q.Answer
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// waiting reports whether the handler asked something that has no answer.
func (d *dialog) waiting() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.pending) > 0
}

type stateTTLKey struct{}

// ContextWithStateTTL replaces [Options.StateTTL] for the requests handled under
// the returned context. It is for middleware that keeps a call waiting for longer.
func ContextWithStateTTL(ctx context.Context, ttl time.Duration) context.Context {
	return context.WithValue(ctx, stateTTLKey{}, ttl)
}

// suspendDialog ends a round with the open questions and the sealed memory.
func (c *call) suspendDialog() (transport.Result, error) {
	s, d := c.server, &c.dialog
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Round++; d.Round > s.opts.MaxInputRounds {
		return transport.Result{}, internalErrorf("%v: more than %d (the MaxInputRounds option), and %q is still open; a question whose text changes is asked again",
			transport.ErrTooManyRounds, s.opts.MaxInputRounds, slices.Sorted(maps.Keys(d.pending)))
	}
	ttl, _ := c.Value(stateTTLKey{}).(time.Duration)
	orDefault(&ttl, s.opts.StateTTL)
	token, err := s.sealer.Seal(c, codec.MustMarshal(&d.memory), c.binding(), ttl)
	if err != nil {
		return transport.Result{}, s.unavailable(c, "ask for input", err)
	}
	return transport.Result{Type: mcp.ResultInputRequired, Body: jsonrpc.Object{
		{Name: "inputRequests", Value: codec.MustMarshal(d.pending)},
		{Name: "requestState", Value: codec.Quote(token)},
	}}, nil
}
