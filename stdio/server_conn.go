package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/legacy"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// patience is how long reading pauses for a call to end, and how long
// cancelled calls get to say so.
const patience = time.Second

// A serverConn serves one client. One goroutine reads, and workers run the calls.
type serverConn struct {
	opts      Options
	edge      *edge.Server
	legacy    *legacy.StreamServer
	out       *outbox.Outbox
	principal *transport.Principal
	alive     context.Context // of every call
	abort     context.CancelCauseFunc

	slots   chan struct{} // one for each call in flight
	stalled bool          // the last wait for a slot was in vain
	work    chan func()   // to the idle workers
	workers sync.WaitGroup

	mu     sync.Mutex
	calls  map[jsonrpc.ID]*serverCall
	closed bool
}

func newServerConn(ctx context.Context, w io.Writer, h transport.Handler, o Options) *serverConn {
	c := &serverConn{
		opts: o, principal: transport.PrincipalFrom(ctx),
		edge:  edge.NewServer(h, o.Logger, o.MaxDepth, o.Legacy.MinRevision, o.Legacy.Count),
		slots: make(chan struct{}, o.MaxCalls), work: make(chan func()), calls: map[jsonrpc.ID]*serverCall{},
	}
	c.alive, c.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	c.out = outbox.New(w, 0, c.abort)
	c.legacy = legacy.NewStreamServer(c.alive, c.edge, o.Legacy, c.send)
	return c
}

func (c *serverConn) read(r io.Reader) error {
	for src := lines.NewReader(r, c.opts.MaxMessageBytes); ; {
		var in edge.Incoming
		line, err := src.Next()
		switch long, tooLong := errors.AsType[*lines.TooLongError](err); {
		case errors.Is(err, io.EOF), c.alive.Err() != nil:
			return nil
		case tooLong:
			in.Message, in.Fault = long.Salvage(), jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "%v", long)
		case err != nil:
			return fmt.Errorf("reading: %w", err)
		default:
			in = edge.Parse(line, c.opts.MaxDepth)
		}
		if fault := c.dispatch(&in); fault != nil {
			refusal := jsonrpc.Message{ID: in.ID, Error: fault}
			_ = c.send(c.alive, refusal.Append) // a failed write ends the connection
		}
	}
}

func (c *serverConn) send(ctx context.Context, body func([]byte) []byte) error {
	return c.out.Send(ctx, func(dst []byte) []byte { return append(body(dst), '\n') })
}

// dispatch starts on a message, or returns its refusal.
func (c *serverConn) dispatch(in *edge.Incoming) *jsonrpc.Error {
	req := in.Request
	if req != nil {
		req.Transport, req.Principal = transport.KindStdio, c.principal
		if req.Method == mcp.MethodCancelled { // which does not say of what revision its call is
			c.cancel(edge.CancelledID(req))
		}
	}
	if c.legacy.Claims(in) {
		if err := c.legacy.Serve(in, c.run); err != nil {
			return c.edge.Failure(c.alive, in.ID, err).Error
		}
		return nil
	}
	switch fault := c.edge.Admit(in); {
	case fault != nil || req == nil:
		return fault
	case !req.ID.IsZero():
		return c.start(req)
	case req.Method != mcp.MethodCancelled:
		_ = c.run(func() { c.edge.Notify(c.alive, req) }) // a notification gets no refusal
	}
	return nil
}

// A serverCall is a request of the current revision, and its Notifier.
type serverCall struct {
	conn   *serverConn
	req    *transport.Request
	cancel context.CancelCauseFunc
	over   atomic.Bool // answered, or cancelled by the client
}

func (call *serverCall) Notify(ctx context.Context, n transport.Notification) error {
	m, late := n.Message(call.req), false
	err := call.conn.out.Send(ctx, func(dst []byte) []byte {
		if late = call.over.Load(); late { // checked here, so that it cannot follow the response
			return dst
		}
		return append(m.Append(dst), '\n')
	})
	if late {
		return outbox.ErrClosed
	}
	return err
}

func (c *serverConn) start(req *transport.Request) *jsonrpc.Error {
	ctx, cancel := context.WithCancelCause(c.alive)
	call := &serverCall{conn: c, req: req, cancel: cancel}
	c.mu.Lock()
	taken := c.calls[req.ID] != nil
	if !taken {
		c.calls[req.ID] = call
	}
	c.mu.Unlock()
	if taken {
		cancel(nil)
		return edge.DuplicateID(req.ID)
	}
	fault := c.run(func() {
		if response, _ := c.edge.Call(ctx, req, call); c.end(call) {
			_ = c.send(c.alive, response.Append) // a failed write ends the connection
		}
	})
	if fault != nil {
		c.end(call)
	}
	return fault
}

// end frees the call's id, and reports whether the client still awaits a response.
func (c *serverConn) end(call *serverCall) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if call.over.Swap(true) {
		return false
	}
	delete(c.calls, call.req.ID)
	call.cancel(nil)
	return true
}

func (c *serverConn) cancel(id jsonrpc.ID) {
	c.mu.Lock()
	call := c.calls[id]
	c.mu.Unlock()
	if call != nil {
		c.end(call)
	}
}

// run gives job to an idle worker, whose stack has grown already, or to a new one.
func (c *serverConn) run(job func()) *jsonrpc.Error {
	if !c.takeSlot() {
		return edge.Unavailable("%d requests are in flight already (the MaxCalls option)", c.opts.MaxCalls)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		<-c.slots
		return edge.Unavailable("%v", transport.ErrShutdown)
	}
	select {
	case c.work <- job:
	default:
		c.workers.Go(func() {
			for next := job; next != nil; next = <-c.work {
				next()
				<-c.slots
			}
		})
	}
	return nil
}

// takeSlot holds the client back while calls keep ending or it is not reading.
// Otherwise waiting would keep out the cancellations and answers that could end them.
func (c *serverConn) takeSlot() bool {
	select {
	case c.slots <- struct{}{}:
		c.stalled = false
		return true
	default:
	}
	for !c.stalled {
		select {
		case c.slots <- struct{}{}:
			return true
		case <-time.After(patience):
			c.stalled = !c.out.Full() || c.alive.Err() != nil
		}
	}
	return false
}

func (c *serverConn) shutdown() error {
	defer c.abort(nil)
	c.mu.Lock()
	c.closed = true
	close(c.work)
	for _, call := range c.calls {
		if call.req.Method == mcp.MethodListen {
			call.cancel(transport.ErrShutdown)
		}
	}
	c.mu.Unlock()

	done := make(chan error, 1)
	go func() {
		c.legacy.EndInput()
		c.workers.Wait()
		done <- c.out.Close(context.Background())
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(c.opts.ShutdownTimeout):
	}
	late := fmt.Errorf("calls were cut off after %v (the ShutdownTimeout option)", c.opts.ShutdownTimeout)
	c.abort(jsonrpc.Errorf(jsonrpc.CodeInternalError, "%v: %v", transport.ErrShutdown, late))
	select {
	case <-done:
	case <-time.After(patience):
		_ = c.out.Close(edge.NoWait) // a handler or the writer is stuck
	}
	return late
}
