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
	// Send sends m. Its error is marked as a Conn's is.
	Send(ctx context.Context, m jsonrpc.Message) error
	// Close ends the link. If graceful, the server gets time to finish.
	Close(graceful bool)
}

// An Exchanger is a Wire on which each request has a stream of its own. That
// stream alone decides the request's outcome, also when the link has ended.
type Exchanger interface {
	// Exchange sends request, and returns the response. What comes before it goes to [Mux.Route].
	Exchange(ctx context.Context, request jsonrpc.Message, header http.Header) (jsonrpc.Message, error)
}

// A Mux is a [Link] that runs many calls over one Wire, and owns the link's
// goroutines. Whoever reads from the server calls Deliver, and at last Fail.
type Mux struct {
	Peer transport.Peer // with a Logger

	wire      Wire
	exchanger Exchanger // wire, if it is one
	format    *Format
	ctx       context.Context
	end       context.CancelCauseFunc
	tasks     sync.WaitGroup
	strays    *Inbox
	lastID    atomic.Int64
	closing   sync.Once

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
func NewMux(self transport.Peer, wire Wire, format *Format) *Mux {
	self.Logger = cmp.Or(self.Logger, slog.Default())
	m := &Mux{
		Peer: self, wire: wire, format: format, strays: NewInbox(self.Logger, false),
		calls: map[jsonrpc.ID]*call{}, logging: map[jsonrpc.ID]*call{},
	}
	m.exchanger, _ = wire.(Exchanger)
	m.ctx, m.end = context.WithCancelCause(context.Background())
	m.Go(func() { _, _ = m.strays.Wait(context.Background(), cmp.Or(self.Notifier, transport.Discard)) }) // it has no result
	return m
}

// Context ends when the link does, with the same cause.
func (m *Mux) Context() context.Context { return m.ctx }

// Err implements [Link].
func (m *Mux) Err() error {
	if m.ctx.Err() == nil {
		return nil
	}
	return context.Cause(m.ctx)
}

// Go runs f, unless the link has ended. f must return once it has.
func (m *Mux) Go(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() == nil {
		m.tasks.Go(f)
	}
}

// Errand runs a short task that no caller waits for, such as sending a
// cancellation. Close gives it a moment to finish.
func (m *Mux) Errand(what string, task func(ctx context.Context) error) {
	m.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), errandTimeout)
		defer cancel()
		if err := task(ctx); err != nil {
			m.Peer.Logger.Debug("mcp: could not "+what, "error", err)
		}
	})
}

// Send sends a message that awaits no response.
func (m *Mux) Send(ctx context.Context, msg jsonrpc.Message) error {
	if err := m.Err(); err != nil {
		return NotSent(err)
	}
	return m.wire.Send(ctx, msg)
}

// Handle implements [transport.Handler].
func (m *Mux) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	return m.Call(ctx, req, n, req.Meta.LogLevel != "")
}

// Call is Handle for a caller that has asked for log messages in its own way.
func (m *Mux) Call(ctx context.Context, req *transport.Request, n transport.Notifier, logs bool) (res transport.Result, err error) {
	if err := ctx.Err(); err != nil {
		return res, err
	}
	if req.ID.IsZero() {
		return res, m.Send(ctx, req.Message(req.ID))
	}
	id := jsonrpc.IntID(m.lastID.Add(1))
	c := &call{Inbox: NewInbox(m.Peer.Logger, req.Method == mcp.MethodListen), ctx: ctx}
	if err := m.add(id, c, logs && !c.listen); err != nil {
		return res, NotSent(err)
	}
	defer m.abandon(id, req.Method) // also if a callback panics
	switch {
	case m.exchanger == nil:
		if err := m.wire.Send(ctx, req.Message(id)); err != nil {
			return res, m.settle(ctx, id, err) // more exact than what Fail may have said meanwhile
		}
	case !logs && req.Meta.ProgressToken.IsZero():
		return m.exchange(ctx, id, req)
	default: // notifications may come on any stream, so this goroutine must be free to pass them on
		var reader sync.WaitGroup
		defer reader.Wait()
		reading, cancel := context.WithCancel(ctx)
		defer cancel()
		reader.Go(func() { c.Finish(m.exchange(reading, id, req)) })
	}
	return c.Wait(ctx, n)
}

func (m *Mux) exchange(ctx context.Context, id jsonrpc.ID, req *transport.Request) (transport.Result, error) {
	response, err := m.exchanger.Exchange(ctx, req.Message(id), req.SendHeader)
	return Outcome(response, m.settle(ctx, id, err))
}

// settle returns err, with which sending a call has ended. It leaves the call
// for abandon only if its caller has given up on what may be running.
func (m *Mux) settle(ctx context.Context, id jsonrpc.ID, err error) error {
	if err == nil || ctx.Err() == nil || errors.Is(err, transport.ErrNotSent) {
		m.take(id)
	}
	return err
}

// abandon cancels a call, unless it has ended.
func (m *Mux) abandon(id jsonrpc.ID, method string) {
	c := m.take(id)
	if c == nil {
		return
	}
	if c.giveUp != nil {
		c.giveUp()
	}
	if method != mcp.MethodDiscover && method != "initialize" { // servers do not expect those to be cancelled
		params := jsonrpc.Object{{Name: "requestId", Value: []byte(id.String())}}
		m.Errand("cancel a request", func(ctx context.Context) error {
			return m.wire.Send(ctx, jsonrpc.Message{Method: mcp.MethodCancelled, Params: params})
		})
	}
}

func (m *Mux) add(id jsonrpc.ID, c *call, logs bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.Err(); err != nil {
		return err
	}
	if m.calls[id] = c; logs {
		m.logging[id] = c
	}
	return nil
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
	m.strays.Finish(transport.Result{}, nil)
	if m.exchanger == nil {
		for _, c := range m.calls {
			c.Finish(transport.Result{}, Lost(m.Err()))
		}
	}
}

// Close ends the link, and gives the server time to finish.
func (m *Mux) Close() error {
	m.close(true)
	return nil
}

// Abort is Close for a server that has had no work, and so needs no time.
func (m *Mux) Abort() { m.close(false) }

func (m *Mux) close(graceful bool) {
	m.closing.Do(func() {
		m.Fail(transport.ErrClosed)
		done := make(chan struct{})
		go func() {
			m.tasks.Wait()
			close(done)
		}()
		Within(done, Patience) // tasks run the application's callbacks, which may be what called Close
		m.wire.Close(graceful)
	})
}
