// Package outbox lets many goroutines send frames to one writer. Frames that
// arrive during a write share the next one, and senders wait while too much is
// queued. An idle outbox holds no goroutine and no buffer.
package outbox

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/stack"
)

// DefaultLimit is how many bytes may wait before senders do.
const DefaultLimit = 256 << 10

// ErrClosed is what Send returns after Close.
var ErrClosed = errors.New("the stream is closed")

// An Outbox is a queue in front of a writer. It holds the limit plus one frame
// at most, and as much again in the write under way.
type Outbox struct {
	w      io.Writer
	limit  int
	failed func(error)

	mu      sync.Mutex
	queue   *codec.Buffer // nil if empty
	writing bool          // the goroutine that drains the queue is running
	closed  bool
	err     error         // of the write that failed
	changed chan struct{} // made by a waiter, and closed to wake all of them
}

// New returns an outbox for w. A limit of 0 means [DefaultLimit]. If a write
// fails, the queue is dropped and failed, unless nil, is called once.
func New(w io.Writer, limit int, failed func(error)) *Outbox {
	if limit <= 0 {
		limit = DefaultLimit
	}
	return &Outbox{w: w, limit: limit, failed: failed}
}

// Send queues the bytes that frame appends to its argument, which it must not
// keep. ctx bounds only the wait for room. After an error, frame was not called.
func (o *Outbox) Send(ctx context.Context, frame func(dst []byte) []byte) error {
	idle, err := o.enqueue(ctx, frame)
	if idle {
		go func() {
			stack.Grow()
			runtime.Gosched() // senders that are ready to run join this write
			o.drain()
		}()
	}
	return err
}

// SendNow is Send for a frame that is likely to be alone. If no write is under
// way the caller makes it, however long that takes.
func (o *Outbox) SendNow(ctx context.Context, frame func(dst []byte) []byte) error {
	idle, err := o.enqueue(ctx, frame)
	if idle {
		o.drain()
	}
	return err
}

// enqueue reports whether the caller must see to the draining.
func (o *Outbox) enqueue(ctx context.Context, frame func(dst []byte) []byte) (idle bool, _ error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && o.full() {
		if err := o.wait(ctx); err != nil {
			return false, err
		}
	}
	switch {
	case o.err != nil:
		return false, o.err
	case o.closed:
		return false, ErrClosed
	case o.queue == nil:
		o.queue = codec.NewBuffer()
	}
	o.queue.B = frame(o.queue.B)
	idle, o.writing = !o.writing, true
	return idle, nil
}

// Full reports whether Send would wait.
func (o *Outbox) Full() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.full()
}

func (o *Outbox) full() bool { return o.queue != nil && len(o.queue.B) >= o.limit }

// Flush waits until nothing is left to write, and returns the error of a write
// that failed.
func (o *Outbox) Flush(ctx context.Context) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.writing {
		if err := o.wait(ctx); err != nil {
			return err
		}
	}
	return o.err
}

// Close refuses further frames and then flushes. Unless ctx ends first, the
// writer is no longer in use when it returns. It does not close the writer.
func (o *Outbox) Close(ctx context.Context) error {
	o.mu.Lock()
	o.closed = true
	o.wake()
	o.mu.Unlock()
	return o.Flush(ctx)
}

func (o *Outbox) drain() {
	for {
		o.mu.Lock()
		batch := o.queue
		o.queue = nil
		o.wake()
		o.mu.Unlock()

		if len(batch.B) > 0 {
			if _, err := o.w.Write(batch.B); err != nil {
				o.fail(err)
			}
		}
		batch.Release()
		if o.rest() {
			return
		}
		runtime.Gosched()
	}
}

func (o *Outbox) fail(err error) {
	o.mu.Lock()
	o.err, o.queue = err, nil
	o.mu.Unlock()
	if o.failed != nil {
		o.failed(err)
	}
}

// rest ends the draining if the queue is empty.
func (o *Outbox) rest() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queue != nil {
		return false
	}
	o.writing = false
	o.wake()
	return true
}

// wait gives up the lock until the next wake.
func (o *Outbox) wait(ctx context.Context) error {
	if o.changed == nil {
		o.changed = make(chan struct{})
	}
	changed := o.changed
	o.mu.Unlock()
	defer o.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o *Outbox) wake() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
}
