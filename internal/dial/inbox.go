package dial

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	maxQueuedBytes = 8 << 20
	entryBytes     = 256 // what a notification costs besides its values
)

var errBehind = errors.New("the listener did not keep up with its notifications")

// An Inbox takes one call's notifications, and then its outcome, from the
// goroutine that reads a shared channel to the goroutine that made the call.
type Inbox struct {
	log    *slog.Logger
	listen bool
	wake   chan struct{}

	mu     sync.Mutex
	queue  []transport.Notification
	bytes  int
	room   chan struct{} // made by a Put that waits
	behind bool          // a Put has waited in vain
	done   bool
	result transport.Result
	err    error
}

// NewInbox returns an empty inbox. That of a listen fails rather than drop anything.
func NewInbox(log *slog.Logger, listen bool) *Inbox {
	return &Inbox{log: log, listen: listen, wake: make(chan struct{}, 1)}
}

// Put queues n. If the inbox is full it waits, until that has once been in
// vain. From then on it drops what does not fit, but never the latest progress.
func (b *Inbox) Put(n transport.Notification) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes >= maxQueuedBytes && !b.behind && !b.done {
		b.awaitRoom()
	}
	full := b.bytes >= maxQueuedBytes
	switch {
	case b.done:
	case full && b.listen:
		b.done, b.err = true, Lost(errBehind)
	case full && n.Method != mcp.MethodProgress:
	case full && b.queue[len(b.queue)-1].Method == mcp.MethodProgress:
		b.queue[len(b.queue)-1] = n
	default:
		b.queue = append(b.queue, n)
		b.bytes += footprint(n)
	}
	b.signal()
}

func (b *Inbox) awaitRoom() {
	if b.room == nil {
		b.room = make(chan struct{})
	}
	room := b.room
	b.mu.Unlock()
	made := Within(room, Patience)
	if !made {
		b.log.Warn("mcp: a callback is too slow for the server's notifications; some are lost")
	}
	b.mu.Lock()
	b.behind = b.behind || !made
}

func footprint(n transport.Notification) int {
	size := entryBytes + len(n.Method)
	for _, m := range n.Params {
		size += len(m.Name) + len(m.Value)
	}
	for _, m := range n.Meta {
		size += len(m.Name) + len(m.Value)
	}
	return size
}

// Finish sets the outcome, unless there is one. Later notifications are dropped.
func (b *Inbox) Finish(result transport.Result, err error) {
	b.mu.Lock()
	if !b.done {
		b.done, b.result, b.err = true, result, err
		b.makeRoom()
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

func (b *Inbox) makeRoom() {
	if b.room != nil {
		close(b.room)
		b.room = nil
	}
}

// Wait gives the notifications to n, and then returns the outcome.
func (b *Inbox) Wait(ctx context.Context, n transport.Notifier) (transport.Result, error) {
	relay := Relay{To: n, Listen: b.listen}
	for {
		select {
		case <-b.wake:
		case <-ctx.Done():
			return b.abandon(ctx.Err())
		}
		b.mu.Lock()
		batch, done := b.queue, b.done
		b.queue, b.bytes = nil, 0
		b.makeRoom()
		b.mu.Unlock()
		for _, note := range batch {
			if err := relay.Notify(ctx, note); err != nil {
				return b.abandon(err)
			}
		}
		if done {
			return b.result, b.err
		}
	}
}

func (b *Inbox) abandon(err error) (transport.Result, error) {
	b.Finish(transport.Result{}, err)
	return transport.Result{}, err
}

// A Relay passes on one call's notifications. If their receiver fails, a listen
// ends, while any other call goes on in silence for the sake of its result.
type Relay struct {
	To     transport.Notifier
	Listen bool
}

// Notify returns an error if the call should end.
func (r *Relay) Notify(ctx context.Context, n transport.Notification) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := r.To.Notify(ctx, n)
	if err != nil && !r.Listen {
		r.To = transport.Discard
		return nil
	}
	return err
}
