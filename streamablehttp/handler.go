package streamablehttp

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/guard"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/legacy"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// A Handler serves MCP at whatever path it is mounted.
type Handler struct {
	opts     Options
	edge     *edge.Server
	guard    *guard.Guard
	tracker  edge.Tracker
	legacy   *legacy.Server
	endpoint http.Handler
	draining atomic.Bool
}

// NewHandler returns a Handler for h, which is usually a *server.Server. opts may be nil.
func NewHandler(h transport.Handler, opts *Options) *Handler {
	o := opts.withDefaults()
	handler := &Handler{
		opts:    o,
		edge:    edge.NewServer(h, o.Logger, o.MaxDepth, o.Legacy.MinRevision, o.Legacy.Count),
		guard:   guard.New(o.AllowedOrigins, o.AllowedHosts),
		tracker: edge.Tracker{Heartbeat: o.Heartbeat, MaxStreams: o.MaxStreams},
	}
	handler.legacy = legacy.NewServer(handler.edge, &handler.tracker, o.Legacy)
	handler.endpoint = handler.guarded(http.HandlerFunc(handler.serve))
	return handler
}

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.endpoint.ServeHTTP(w, r) }

// guarded puts the guards and Auth in front of next.
func (h *Handler) guarded(next http.Handler) http.Handler {
	if h.opts.Auth != nil {
		next = h.opts.Auth(next)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if h.draining.Load() && r.ProtoMajor == 1 {
			// Closing a connection while it is idle would race with its next request.
			w.Header().Set("Connection", "close")
		}
		if err := h.guard.Check(w.Header(), r); err != nil {
			h.newExchange(w, r).Fail(jsonrpc.ID{}, edge.Refusal(http.StatusForbidden, "%v", err))
		} else if guard.IsPreflight(r) {
			w.WriteHeader(http.StatusNoContent)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// An exchange is all that one request needs, in one allocation.
type exchange struct {
	edge.Reply
	task edge.Task
	in   edge.Incoming
}

func (h *Handler) newExchange(w http.ResponseWriter, r *http.Request) *exchange {
	x := new(exchange)
	x.Init(w, r, h.opts.WriteTimeout)
	return x
}

// Notify implements [transport.Notifier].
func (x *exchange) Notify(ctx context.Context, n transport.Notification) error {
	m := n.Message(x.in.Request)
	return x.Send(ctx, &m)
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) {
	x := h.newExchange(w, r)
	if err := h.route(w, x); err != nil {
		x.Fail(x.in.ID, err)
	}
}

// route serves a request, or returns its refusal.
func (h *Handler) route(w http.ResponseWriter, x *exchange) error {
	r, fallback := x.Request, h.opts.Fallback
	if r.Method != http.MethodPost {
		if fallback == nil {
			return h.legacy.ServeOther(&x.Reply)
		}
		fallback.ServeHTTP(w, r)
		return nil
	}
	switch body, err := h.read(x); {
	case err != nil:
		return err
	case !legacy.Claims(r.Header, &x.in):
		return h.serveCurrent(x)
	case fallback == nil:
		return h.legacy.ServePost(&x.Reply, &x.in)
	default:
		h.legacy.CountForeign(r.Header, &x.in)
		unread(r, body)
		fallback.ServeHTTP(w, r)
		return nil
	}
}

func (h *Handler) read(x *exchange) ([]byte, error) {
	body, err := edge.ReadBody(x.Request, h.opts.MaxMessageBytes)
	if err == nil {
		x.in = edge.Parse(body, h.opts.MaxDepth)
	}
	return body, err
}

func (h *Handler) serveCurrent(x *exchange) error {
	ctx, req := x.Request.Context(), x.in.Request
	if req != nil {
		req.Transport, req.Header, req.Principal = transport.KindStreamableHTTP, x.Request.Header, transport.PrincipalFrom(ctx)
		req.Mirrored = !req.ID.IsZero()
	}
	switch fault := h.edge.Admit(&x.in); {
	case fault != nil:
		return edge.BadRequest(fault)
	case req == nil:
		x.Empty(http.StatusAccepted)
	case req.ID.IsZero():
		h.edge.Notify(ctx, req)
		x.Empty(http.StatusAccepted)
	case req.Method == mcp.MethodListen:
		ctx, done, err := h.tracker.AddStream(&x.Reply)
		if err != nil {
			return err
		}
		defer done()
		h.call(ctx, x)
	default:
		x.task.Heart = &x.Reply
		h.tracker.Add(&x.task)
		defer h.tracker.Remove(&x.task)
		h.call(ctx, x)
	}
	return nil
}

func (h *Handler) call(ctx context.Context, x *exchange) {
	response, err := h.edge.Call(ctx, x.in.Request, x)
	if response.Error != nil && response.Error.Code == jsonrpc.CodeMethodNotFound {
		err = &edge.StatusError{Status: http.StatusNotFound, Wire: response.Error}
	}
	x.Finish(response.Append, err)
}

// Ready answers a load balancer's health check: 200, or 503 once
// [Handler.Drain] or [Handler.Shutdown] was called. It is an [http.HandlerFunc].
func (h *Handler) Ready(w http.ResponseWriter, _ *http.Request) {
	if h.draining.Load() {
		http.Error(w, "draining", http.StatusServiceUnavailable)
	}
}

// Drain makes [Handler.Ready] fail and lets each connection close after its
// next response. Everything is still served.
func (h *Handler) Drain() { h.draining.Store(true) }

// Shutdown ends the listens, refuses new ones, and waits until no call is in
// flight. Call it after [http.Server.Shutdown], which does not know of old
// clients' calls that have outlived their connections. If ctx ends first, those
// are cancelled.
func (h *Handler) Shutdown(ctx context.Context) error {
	h.Drain()
	return h.legacy.Shutdown(ctx)
}
