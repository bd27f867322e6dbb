package stdio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/legacyserver"
	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// patience is how long reading pauses for a call to end, and how long
// cancelled calls get to say so.
const patience = time.Second

// A serverConn serves one client. One goroutine reads, and workers run the calls.
type serverConn struct {
	opts   Options
	edge   *edge.Server
	legacy *legacyserver.StreamServer
	out    *outbox.Outbox

	alive, open     context.Context // of calls; and of listens, which end with the input
	abort, endInput context.CancelCauseFunc

	slots   chan struct{} // one for each call in flight
	stalled bool          // the last wait for a slot was in vain
	work    chan edge.Job // to the idle workers
	workers sync.WaitGroup
	closing sync.Mutex // keeps a worker from starting once open has ended
}

func newServerConn(ctx context.Context, w io.Writer, h transport.Handler, o Options) *serverConn {
	c := &serverConn{
		opts: o, edge: edge.NewServer(h, o.Logger, o.MaxDepth, o.Legacy.MinRevision, o.Legacy.Count),
		slots: make(chan struct{}, o.MaxCalls), work: make(chan edge.Job),
	}
	c.alive, c.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	c.open, c.endInput = context.WithCancelCause(c.alive)
	c.out = outbox.New(w, 0, c.abort)
	c.legacy = legacyserver.NewStreamServer(c.open, c.edge, o.Legacy, c.send)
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
			in = edge.Parse(line, c.edge.MaxDepth)
		}
		switch job, err := c.accept(&in); {
		case err != nil:
			refusal := c.edge.Response(c.alive, in.ID, nil, err)
			_ = c.send(c.alive, &refusal) // a failed write ends the connection
		case job == nil:
		case c.legacy.Leads(&in):
			c.finish(job, nil)
		default:
			if refusal := c.start(job); refusal != nil {
				c.finish(job, refusal)
			}
		}
	}
}

func (c *serverConn) send(ctx context.Context, m *jsonrpc.Message) error {
	return c.out.Send(ctx, func(dst []byte) []byte { return append(m.Append(dst), '\n') })
}

func (c *serverConn) finish(job edge.Job, refusal error) {
	if body, _ := job(refusal); body != nil {
		_ = c.out.Send(c.alive, func(dst []byte) []byte { return append(body(dst), '\n') }) // a failed write ends the connection
	}
}

// accept does at once what the next message may depend on, and returns what is left to do, if anything.
func (c *serverConn) accept(in *edge.Incoming) (edge.Job, error) {
	if c.legacy.Claims(in) {
		return c.legacy.Accept(c.alive, in)
	}
	req := in.Request
	if err := c.edge.Admit(in); err != nil || req == nil {
		return nil, err
	}
	req.Transport, req.Principal = transport.KindStdio, transport.PrincipalFrom(c.alive)
	switch {
	case req.ID.IsZero() && req.Method == mcp.MethodCancelled:
		c.edge.Calls.Cancel(edge.Connection, edge.CancelledName(req))
		return nil, nil
	case req.Method == mcp.MethodListen:
		return c.acceptListen(req)
	}
	return c.edge.Accept(c.alive, edge.Connection, req, c.send, c.edge.Answer)
}

// acceptListen follows the result of a listen with the cancellation that stdio
// also asks for. In that order a client takes the end for a graceful one.
func (c *serverConn) acceptListen(req *transport.Request) (edge.Job, error) {
	job, err := c.edge.Accept(c.open, edge.Connection, req, c.send, c.edge.Answer)
	return func(refusal error) (outbox.Frame, error) {
		body, cause := job(refusal)
		if body == nil || cause != nil {
			return body, cause
		}
		return func(dst []byte) []byte { return edge.Cancellation(req.ID).Append(append(body(dst), '\n')) }, nil
	}, err
}

// start gives job to an idle worker, whose stack has grown already, or to a new one.
func (c *serverConn) start(job edge.Job) error {
	if !c.takeSlot() {
		return edge.Unavailable("%d requests are in flight already (the MaxCalls option)", c.opts.MaxCalls)
	}
	c.closing.Lock()
	defer c.closing.Unlock()
	if c.open.Err() != nil {
		<-c.slots
		return edge.Unavailable("%v", transport.ErrShutdown)
	}
	select {
	case c.work <- job:
	default:
		c.workers.Go(func() {
			for next := job; next != nil; next = <-c.work {
				c.finish(next, nil)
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

func (c *serverConn) shutdown(grace context.Context) error {
	defer c.abort(nil)
	c.closing.Lock()
	c.endInput(transport.ErrShutdown)
	close(c.work)
	c.closing.Unlock()

	done := make(chan error, 1)
	go func() {
		c.legacy.Wait()
		c.workers.Wait()
		done <- c.out.Close(context.Background())
	}()
	select {
	case err := <-done:
		return err
	case <-grace.Done():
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
