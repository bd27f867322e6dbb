package dial

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	maxQueuedBytes = 16 << 20
	entryBytes     = 256 // what a notification costs besides its values
)

var errBehind = errors.New("a callback did not keep up with the server's notifications")

// An Inbox takes one call's notifications, and then its outcome, from the
// goroutine that reads a shared channel to the goroutine that made the call.
// The reader never waits for it.
type Inbox struct {
	log    *slog.Logger
	listen bool
	wake   chan struct{}

	mu      sync.Mutex
	queue   []transport.Notification
	bytes   int
	dropped int
	done    bool
	result  transport.Result
	err     error
}

// NewInbox returns an empty inbox. That of a listen fails rather than drop anything.
func NewInbox(log *slog.Logger, listen bool) *Inbox {
	return &Inbox{log: log, listen: listen, wake: make(chan struct{}, 1)}
}

// Put queues n. A full inbox drops what does not fit, but never the latest progress.
func (b *Inbox) Put(n transport.Notification) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch full := b.bytes >= maxQueuedBytes; {
	case b.done:
	case full && b.listen:
		b.done, b.err = true, Lost(errBehind)
	case full && n.Method != mcp.MethodProgress:
		b.dropped++
	case full && b.queue[len(b.queue)-1].Method == mcp.MethodProgress:
		b.queue[len(b.queue)-1] = n
	default:
		b.queue = append(b.queue, n)
		b.bytes += entryBytes + len(n.Method)
		for _, m := range slices.Concat(n.Params, n.Meta) {
			b.bytes += len(m.Name) + len(m.Value)
		}
	}
	b.signal()
}

// Finish sets the outcome, unless there is one. Later notifications are dropped.
func (b *Inbox) Finish(result transport.Result, err error) {
	b.mu.Lock()
	if !b.done {
		b.done, b.result, b.err = true, result, err
	}
	b.mu.Unlock()
	b.signal()
}

func (b *Inbox) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// Wait gives the notifications to n, and then returns the outcome.
func (b *Inbox) Wait(ctx context.Context, n transport.Notifier) (transport.Result, error) {
	for {
		select {
		case <-b.wake:
		case <-ctx.Done():
			b.Finish(transport.Result{}, ctx.Err())
		}
		b.mu.Lock()
		batch, dropped, done := b.queue, b.dropped, b.done
		b.queue, b.bytes, b.dropped = nil, 0, 0
		b.mu.Unlock()
		if dropped > 0 {
			b.log.Warn("mcp: dropped notifications", "count", dropped, "error", errBehind)
		}
		for _, note := range batch {
			if err := Relay(ctx, n, note, b.listen); err != nil {
				return transport.Result{}, err
			}
		}
		if done {
			return b.result, b.err
		}
	}
}

// Relay gives note to n, and returns an error if its call should end. A listen
// ends when n fails, while any other call goes on for the sake of its result.
func Relay(ctx context.Context, n transport.Notifier, note transport.Notification, listen bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := n.Notify(ctx, note); listen {
		return err
	}
	return nil
}
