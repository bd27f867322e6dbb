package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	resumed bool           // the request has answers or state
	fresh   jsonrpc.Object // the answers that came with this request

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

// resumeDialog returns the dialog that req continues or starts, or nil if its
// method cannot ask for input.
func (s *Server) resumeDialog(ctx context.Context, req *transport.Request) (*dialog, error) {
	if req.Method != mcp.MethodCallTool && req.Method != mcp.MethodGetPrompt && req.Method != mcp.MethodReadResource {
		return nil, nil
	}
	d := new(dialog)
	var err error
	if d.fresh, err = jsonrpc.ParseObject(req.Params.Get("inputResponses")); err != nil {
		return nil, invalidParams(`"inputResponses" must be an object`)
	}
	sealed := req.Params.Get("requestState")
	d.resumed = len(d.fresh) > 0 || !codec.Absent(sealed)
	if codec.Absent(sealed) {
		return d, nil
	}
	token, _ := codec.String(sealed)
	data, err := s.sealer.Open(ctx, token, s.binding(req))
	if errors.Is(err, seal.ErrInvalid) || errors.Is(err, seal.ErrExpired) {
		return nil, invalidParams("requestState is refused: %v; start the request again without it", err)
	} else if err != nil {
		return nil, s.unavailable(ctx, "open requestState", err)
	}
	return d, codec.Unmarshal(data, &d.memory)
}

// binding is all that must stay the same from one round to the next.
func (s *Server) binding(req *transport.Request) string {
	return state.Key("request", s.name, req.Principal.Key(), req.Method, req.Name, canonicalArguments(req))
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

// answer returns the answer under key. If there is none yet, it notes the request.
func (d *dialog) answer(key, identity string, request mcp.InputRequest) (json.RawMessage, bool) {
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
	if q.Answer == nil {
		put(&d.pending, key, request)
	}
	return q.Answer, q.Answer != nil
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// waiting reports whether the handler asked something that has no answer.
func (d *dialog) waiting() bool {
	if d == nil {
		return false
	}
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
func (s *Server) suspendDialog(c *call) (transport.Result, error) {
	d := c.dialog
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Round++; d.Round > s.opts.MaxInputRounds {
		return transport.Result{}, internalError(fmt.Errorf("%w: more than %d (the MaxInputRounds option)",
			transport.ErrTooManyRounds, s.opts.MaxInputRounds))
	}
	data, err := codec.Marshal(&d.memory)
	if err != nil {
		return transport.Result{}, err
	}
	requests, err := codec.Marshal(d.pending)
	if err != nil {
		return transport.Result{}, err
	}
	ttl, _ := c.Value(stateTTLKey{}).(time.Duration)
	orDefault(&ttl, s.opts.StateTTL)
	token, err := s.sealer.Seal(c, data, s.binding(c.req), ttl)
	if err != nil {
		return transport.Result{}, s.unavailable(c, "ask for input", err)
	}
	return transport.Result{Type: mcp.ResultInputRequired, Body: jsonrpc.Object{
		{Name: "inputRequests", Value: requests},
		{Name: "requestState", Value: codec.Quote(token)},
	}}, nil
}
