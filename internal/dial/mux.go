package dial

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

var errListenCancelled = errors.New("the server cancelled the listen")

// A Wire is the outgoing half of a channel that all calls share.
type Wire interface {
	// Send sends m. Its error is marked as a Conn's is.
	Send(ctx context.Context, m jsonrpc.Message) error
	// Close ends the channel. If graceful, the server gets time to finish.
	Close(graceful bool)
}

// A Receiver takes a server's own requests, and the notifications that belong
// to no call. about has the values of the call that seems to be the cause, and
// ends if that is given up.
type Receiver func(about context.Context, m jsonrpc.Message)

// A Mux is a [Link] that runs many calls over one channel. Whoever reads the
// channel calls Deliver, and at last Fail.
type Mux struct {
	*Scope
	wire    Wire
	limits  Limits
	lastID  atomic.Int64
	closing sync.Once

	mu       sync.Mutex
	calls    map[jsonrpc.ID]*call
	logging  map[*call]struct{} // the calls that asked for log messages
	receiver Receiver
}

type call struct {
	*Inbox
	ctx    context.Context
	about  context.Context // made when a Receiver first needs it
	giveUp context.CancelFunc
}

// NewMux returns a Mux for the client self.
func NewMux(self transport.Peer, wire Wire, limits Limits) *Mux {
	return &Mux{
		Scope: NewScope(self), wire: wire, limits: limits,
		calls: map[jsonrpc.ID]*call{}, logging: map[*call]struct{}{},
	}
}

// SetReceiver sets the Receiver. With none, the server is taken to be modern.
func (m *Mux) SetReceiver(r Receiver) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.receiver = r
}

// Send sends a message that awaits no response.
func (m *Mux) Send(ctx context.Context, msg jsonrpc.Message) error {
	if err := m.Err(); err != nil {
		return unlessClosed(err, NotSent)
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
		return res, unlessClosed(err, NotSent)
	}
	running := true
	defer func() { // also if a callback panics
		if m.take(id) != nil {
			m.abandon(c, req.Method, id, running)
		}
	}()
	if err := m.wire.Send(ctx, req.Message(id)); err != nil {
		if running = ctx.Err() != nil && !errors.Is(err, transport.ErrNotSent); ctx.Err() != nil {
			err = ctx.Err()
		}
		return res, err
	}
	return c.Wait(ctx, n)
}

func (m *Mux) abandon(c *call, method string, id jsonrpc.ID, running bool) {
	if c.giveUp != nil {
		c.giveUp()
	}
	if msg := Cancellation(method, id); msg != nil && running {
		m.Errand("cancel a request", func(ctx context.Context) error { return m.wire.Send(ctx, *msg) })
	}
}

func unlessClosed(err error, mark func(error) error) error {
	if errors.Is(err, transport.ErrClosed) {
		return err
	}
	return mark(err)
}

func (m *Mux) add(id jsonrpc.ID, c *call, logs bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.Err(); err != nil {
		return err
	}
	m.calls[id] = c
	if logs {
		m.logging[c] = struct{}{}
	}
	return nil
}

// take removes the call with that id and returns it, if there is one.
func (m *Mux) take(id jsonrpc.ID) *call {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.calls[id]
	delete(m.calls, id)
	delete(m.logging, c)
	return c
}

// Deliver takes a line or an event from the channel.
func (m *Mux) Deliver(data []byte) {
	if m.Err() != nil {
		return
	}
	for msg, err := range m.limits.Parse(data) {
		switch {
		case err == nil && msg.IsResponse():
			m.respond(&msg)
		case err == nil:
			m.route(msg)
		case bytes.Contains(data, []byte(`"jsonrpc"`)) || bytes.Contains(data, []byte(`"result"`)):
			m.refuse(msg, err)
		default: // a banner or a log line, whose "id" is not ours
			m.Peer.Logger.Warn("mcp: skipped server output that is not a message", "text", string(data[:min(len(data), 200)]))
		}
	}
}

// Skip takes the place of Deliver for a message that was too long to read.
func (m *Mux) Skip(long *lines.TooLongError) { m.refuse(long.Salvage(), long) }

// refuse fails the one exchange that an unreadable message is part of.
func (m *Mux) refuse(salvaged jsonrpc.Message, why error) {
	if salvaged.IsResponse() {
		if c := m.take(salvaged.ID); c != nil {
			c.Finish(transport.Result{}, why)
			return
		}
	}
	m.Peer.Logger.Warn("mcp: skipped a message from the server", "error", why)
}

func (m *Mux) respond(msg *jsonrpc.Message) {
	switch c := m.take(msg.ID); {
	case c != nil:
		c.Finish(Outcome(msg))
	case msg.ID.IsZero():
		m.Peer.Logger.Warn("mcp: the server reported an error for no request", "error", msg.Error)
	default:
		m.unawaited("response", msg.ID)
	}
}

func (m *Mux) unawaited(what string, id jsonrpc.ID) {
	level := slog.LevelWarn
	if n, err := strconv.ParseInt(id.String(), 10, 64); err == nil && 0 < n && n <= m.lastID.Load() {
		level = slog.LevelDebug // usual after a cancellation
	}
	m.Peer.Logger.Log(m.Context(), level, "mcp: skipped a "+what+" that nobody awaits", "id", id.String())
}

// route finds who should get a server's request or notification.
func (m *Mux) route(msg jsonrpc.Message) {
	note, id := transport.ParseNotification(&msg)
	m.mu.Lock()
	receiver, about, c := m.receiver, m.Context(), m.calls[id]
	switch {
	case msg.IsRequest():
		about, c = m.cause(), nil
	case msg.Method == mcp.MethodCancelled && receiver == nil:
		c = m.calls[CancelledID(&msg)]
	case msg.Method == mcp.MethodLog && id.IsZero() && len(m.logging) == 1:
		for only := range m.logging {
			c = only
		}
	}
	m.mu.Unlock()

	switch {
	case msg.Method == mcp.MethodCancelled && receiver == nil:
		if c != nil && c.listen {
			c.Finish(transport.Result{}, Lost(errListenCancelled))
		}
	case c != nil:
		c.Put(note)
	case !id.IsZero() && !msg.IsRequest():
		m.unawaited("notification", id)
	case receiver != nil:
		receiver(about, msg)
	case msg.IsRequest(): // a modern client may not send responses
		m.Peer.Logger.Warn("mcp: skipped a request from the server", "method", msg.Method)
	default:
		m.Stray(note)
	}
}

// cause returns the context for a Receiver. Only if one call is in flight can
// it be told which one a request is about.
func (m *Mux) cause() context.Context {
	if len(m.calls) == 1 {
		for _, c := range m.calls {
			if c.about == nil {
				c.about, c.giveUp = context.WithCancel(context.WithoutCancel(c.ctx))
			}
			return c.about
		}
	}
	return m.Context()
}

// Fail ends the link, and with it the calls in flight.
func (m *Mux) Fail(cause error) {
	m.End(cause)
	err := unlessClosed(m.Err(), Lost)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.calls {
		c.Finish(transport.Result{}, err)
	}
	clear(m.calls)
	clear(m.logging)
}

// Close ends the link and its channel.
func (m *Mux) Close() error {
	m.close(true)
	return nil
}

// Abort is Close for a server that has had no work, and so needs no time.
func (m *Mux) Abort() { m.close(false) }

func (m *Mux) close(graceful bool) {
	m.closing.Do(func() {
		m.Fail(transport.ErrClosed)
		m.Scope.Close()
		m.wire.Close(graceful)
	})
}
