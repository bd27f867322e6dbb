package dial

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const errandTimeout = 10 * time.Second

// A Wire is the outgoing half of a link.
type Wire interface {
	// Send sends m, with header if it can. Its error is marked as a Conn's is.
	Send(ctx context.Context, m jsonrpc.Message, header http.Header) error
	// Close ends the link. If graceful, the server gets time to finish.
	Close(graceful bool)
}

// A Mux is a [Link] that runs many calls over one Wire, and owns the link's goroutines.
type Mux struct {
	Peer transport.Peer // with a Logger
	// Context ends when the link does, with the same cause.
	Context context.Context
	// Strays takes the notifications that belong to no call to the peer's Notifier.
	Strays *Inbox
	// OwnStreams says that the Wire's Send reads a request's own stream up to its
	// response. That stream alone decides the outcome, also when the link has ended.
	OwnStreams bool

	wire    Wire
	end     context.CancelCauseFunc
	tasks   sync.WaitGroup
	lastID  atomic.Int64
	closing sync.Once

	mu       sync.Mutex
	calls    map[jsonrpc.ID]*call
	logging  map[jsonrpc.ID]*call // the calls that asked for log messages
	receiver Receiver
}

type call struct {
	*Inbox
	ctx    context.Context
	about  context.Context // made when a Receiver first needs it
	giveUp context.CancelFunc
}

// NewMux returns a Mux for the client self. It must be closed.
func NewMux(self transport.Peer, wire Wire) *Mux {
	self.Logger = cmp.Or(self.Logger, slog.Default())
	m := &Mux{Peer: self, Strays: NewInbox(self.Logger, false), wire: wire}
	m.calls, m.logging = map[jsonrpc.ID]*call{}, map[jsonrpc.ID]*call{}
	m.Context, m.end = context.WithCancelCause(context.Background())
	m.Go(func() { _, _ = m.Strays.Wait(context.Background(), cmp.Or(self.Notifier, transport.Discard)) }) // it has no result
	return m
}

// Err implements [Link].
func (m *Mux) Err() error { return context.Cause(m.Context) }

// Go runs f, unless the link has ended. f must return once it has.
func (m *Mux) Go(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Err() == nil {
		m.tasks.Go(f)
	}
}

// Errand runs a short task that no caller waits for, such as sending a
// cancellation, with the values of ctx. Close gives it a moment to finish.
func (m *Mux) Errand(ctx context.Context, what string, task func(context.Context) error) {
	m.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), errandTimeout)
		defer cancel()
		if err := task(ctx); err != nil {
			m.Peer.Logger.Debug("mcp: could not "+what, "error", err)
		}
	})
}

// Send sends a message, and does not wait for a response on a shared channel.
func (m *Mux) Send(ctx context.Context, msg jsonrpc.Message, header http.Header) error {
	if err := cmp.Or(m.Err(), ctx.Err()); err != nil {
		return NotSent(err)
	}
	return m.wire.Send(ctx, msg, header)
}

// Handle implements [transport.Handler].
func (m *Mux) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	return m.Call(ctx, req, n, req.Meta.LogLevel != "")
}

// Call is Handle for a caller that has asked for log messages in its own way.
func (m *Mux) Call(ctx context.Context, req *transport.Request, n transport.Notifier, logs bool) (res transport.Result, err error) {
	if req.ID.IsZero() {
		return res, m.Send(ctx, req.Message(req.ID), req.SendHeader)
	}
	id, listen := jsonrpc.IntID(m.lastID.Add(1)), req.Method == mcp.MethodListen
	c := &call{Inbox: NewInbox(m.Peer.Logger, listen), ctx: ctx}
	m.mu.Lock()
	if m.calls[id] = c; logs && !listen {
		m.logging[id] = c
	}
	m.mu.Unlock()
	defer m.abandon(id, req) // also if a callback panics

	if m.OwnStreams && (logs || !req.Meta.ProgressToken.IsZero()) {
		// Notifications may come on any stream, so this goroutine must be free to pass them on.
		var reader sync.WaitGroup
		defer reader.Wait()
		reading, cancel := context.WithCancel(ctx)
		defer cancel()
		reader.Go(func() { c.Finish(transport.Result{}, m.start(reading, id, req)) }) // unless the response has
	} else if err := m.start(ctx, id, req); err != nil {
		return res, err // more exact than what Fail may have said meanwhile
	}
	return c.Wait(ctx, n)
}

// start sends a request. If that fails, it leaves the call for abandon only if
// its caller has given up on what may be running.
func (m *Mux) start(ctx context.Context, id jsonrpc.ID, req *transport.Request) error {
	err := m.Send(ctx, req.Message(id), req.SendHeader)
	if err != nil && (ctx.Err() == nil || errors.Is(err, transport.ErrNotSent)) {
		m.take(id)
	}
	return err
}

// abandon cancels a call, unless it has ended.
func (m *Mux) abandon(id jsonrpc.ID, req *transport.Request) {
	c := m.take(id)
	if c == nil || req.Method == mcp.MethodDiscover || req.Method == "initialize" { // those are never cancelled
		return
	}
	if c.giveUp != nil {
		c.giveUp()
	}
	cancellation := jsonrpc.Message{Method: mcp.MethodCancelled, Params: jsonrpc.Object{{Name: "requestId", Value: []byte(id.String())}}}
	header := req.SendHeader.Clone()
	m.Errand(c.ctx, "cancel a request", func(ctx context.Context) error { return m.wire.Send(ctx, cancellation, header) })
}

// take removes the call with that id and returns it, if there is one.
func (m *Mux) take(id jsonrpc.ID) *call {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.calls[id]
	delete(m.calls, id)
	delete(m.logging, id)
	return c
}

// Fail ends the link, and with it the calls that wait on the shared channel.
func (m *Mux) Fail(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.end(cause)
	m.Strays.Finish(transport.Result{}, nil)
	if !m.OwnStreams {
		for _, c := range m.calls {
			c.Finish(transport.Result{}, Lost(m.Err()))
		}
	}
}

// Close ends the link, and gives the server time to finish.
func (m *Mux) Close() error {
	m.Stop(true)
	return nil
}

// Stop ends the link. A server that has had no work needs no grace.
func (m *Mux) Stop(graceful bool) {
	m.closing.Do(func() {
		m.Fail(transport.ErrClosed)
		Within(Begin(m.tasks.Wait), Patience) // tasks run the application's callbacks, which may be what called Close
		m.wire.Close(graceful)
	})
}
