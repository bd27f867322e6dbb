package edge

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"sync"

	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// Connection is the session of every call on stdio, whatever its revision.
const Connection = "connection"

// ReleaseKey is the key, in the context of a call, of the function behind legacy.Release.
type ReleaseKey struct{}

var errCancelled = errors.New("the client cancelled the request")

// A SendFunc takes a notification or a request to the client.
type SendFunc func(context.Context, *jsonrpc.Message) error

// An AnswerFunc returns the result of a request.
type AnswerFunc func(context.Context, *transport.Request, transport.Notifier) (jsonrpc.Object, error)

// A Job is the part of serving a message that may take long. It must be called
// once. Given a refusal, it answers with that and runs nothing. It returns the
// JSON to send, if any, and the error that this tells of.
type Job func(refusal error) (body outbox.Frame, cause error)

// A Roster knows the calls that clients cancel by id: all those on stdio, and
// those of the older revisions.
type Roster struct {
	// Limit, if set, bounds the calls that run, cancelled or not.
	Limit int

	mu      sync.Mutex
	calls   map[callKey]*call
	running int
}

type callKey struct{ session, name string }

// A call is a request in flight, and its Notifier.
type call struct {
	req    *transport.Request
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu   sync.Mutex
	send SendFunc // nil once the call has ended
}

func (c *call) cancelled() bool { return errors.Is(context.Cause(c.ctx), errCancelled) }

func (c *call) Notify(ctx context.Context, n transport.Notification) error {
	m := n.Message(c.req)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.send == nil || c.cancelled() {
		return outbox.ErrClosed
	}
	return c.send(ctx, &m)
}

// Accept enters a request or notification in the roster, so that the next
// message can cancel it, and returns the job of answering it.
func (s *Server) Accept(ctx context.Context, session string, req *transport.Request, send SendFunc, answer AnswerFunc) (Job, error) {
	key, c := callKey{session, callName(req.ID)}, &call{req: req, send: send}
	if session == "" || req.ID.IsZero() { // nothing can name it
		key.name = rand.Text()
	}
	if err := s.Calls.join(ctx, key, c); err != nil {
		return nil, err
	}
	return func(err error) (outbox.Frame, error) {
		defer s.Calls.leave(key, c)
		if req.ID.IsZero() {
			if err == nil {
				s.Notify(c.ctx, req)
			}
			return nil, nil
		}
		var result jsonrpc.Object
		if err == nil {
			result, err = answer(c.ctx, req, c)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.send = nil; c.cancelled() {
			return nil, nil
		}
		response := s.Response(c.ctx, req.ID, result, err)
		return response.Append, err
	}, nil
}

// callName stands for a request's id, which may be of any length.
func callName(id jsonrpc.ID) string {
	if text := id.String(); len(text) <= 64 {
		return text
	}
	return state.Key("id", id.String())
}

// Cancellation returns the notification that cancels a request.
func Cancellation(id jsonrpc.ID) *jsonrpc.Message {
	return &jsonrpc.Message{Method: mcp.MethodCancelled, Params: jsonrpc.Object{{Name: "requestId", Value: []byte(id.String())}}}
}

// CancelledName returns the name of the call that a notifications/cancelled is about.
func CancelledName(req *transport.Request) string {
	var id jsonrpc.ID
	_ = id.UnmarshalJSON(req.Params.Get("requestId")) // a malformed cancellation names no call
	return callName(id)
}

func (r *Roster) join(ctx context.Context, key callKey, c *call) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls[key] != nil {
		return Refusal(http.StatusBadRequest, "a request with the id %.100s is still in flight", c.req.ID)
	} else if r.Limit > 0 && r.running >= r.Limit {
		return Unavailable("%d requests of older clients are in flight already (the Legacy.MaxCalls option)", r.Limit)
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	r.calls[key] = c
	r.running++
	return nil
}

func (r *Roster) leave(key callKey, c *call) {
	c.cancel(nil)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running--; r.calls[key] == c {
		delete(r.calls, key)
	}
}

// Cancel ends a call with no response, and frees its id. It reports whether the call was here.
func (r *Roster) Cancel(session, name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.calls[callKey{session, name}]
	if c != nil {
		c.cancel(errCancelled)
		delete(r.calls, callKey{session, name})
	}
	return c != nil
}

// Abort ends the calls of a session, or all if that is empty. Their responses say why.
func (r *Roster) Abort(session, why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, c := range r.calls {
		if session == "" || key.session == session {
			c.cancel(&jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: why})
		}
	}
}
