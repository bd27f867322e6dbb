package dial

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

const (
	// Patience is how long one party may hold up others, or hold up closing.
	Patience      = time.Second
	errandTimeout = 5 * time.Second
)

// A Scope is the life of one link to a server. It owns the link's goroutines.
type Scope struct {
	Peer transport.Peer // with a Logger

	ctx     context.Context // ends with the link
	end     context.CancelCauseFunc
	errands context.Context // ends with Close
	abort   context.CancelFunc

	mu     sync.Mutex // orders Go before Close
	wg     sync.WaitGroup
	strays *Inbox
}

// NewScope starts a scope for the client self.
func NewScope(self transport.Peer) *Scope {
	self.Logger = cmp.Or(self.Logger, slog.Default())
	s := &Scope{Peer: self}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	s.errands, s.abort = context.WithCancel(context.Background())
	return s
}

// Context ends when the scope does, with the same cause.
func (s *Scope) Context() context.Context { return s.ctx }

// Err returns why the scope has ended, or nil.
func (s *Scope) Err() error {
	if s.ctx.Err() == nil {
		return nil
	}
	return context.Cause(s.ctx)
}

// End ends the scope, unless it has ended, and waits for nothing.
func (s *Scope) End(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(cause)
	if s.strays != nil {
		s.strays.Finish(transport.Result{}, nil)
	}
}

// Go runs f, unless the scope has ended. f must return once it has.
func (s *Scope) Go(f func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.wg.Go(f)
	return true
}

// Errand runs a short task that nobody waits for, such as sending a
// cancellation. Close gives it a moment to finish.
func (s *Scope) Errand(what string, task func(ctx context.Context) error) {
	s.Go(func() {
		ctx, cancel := context.WithTimeout(s.errands, errandTimeout)
		defer cancel()
		if err := task(ctx); err != nil {
			s.Peer.Logger.Debug("mcp: could not "+what, "error", err)
		}
	})
}

// Stray queues a notification that belongs to no call for the peer's Notifier.
func (s *Scope) Stray(n transport.Notification) {
	s.mu.Lock()
	if s.strays == nil && s.Peer.Notifier != nil && s.ctx.Err() == nil {
		s.strays = NewInbox(s.Peer.Logger, false)
		s.wg.Go(func() { _, _ = s.strays.Wait(s.errands, s.Peer.Notifier) }) // it has no result
	}
	strays := s.strays
	s.mu.Unlock()
	if strays != nil {
		strays.Put(n)
	}
}

// Close ends the scope and waits for its goroutines. The wait has a limit
// because they run the application's callbacks, which may be what called Close.
func (s *Scope) Close() {
	s.End(transport.ErrClosed)
	done := make(chan struct{})
	go func() {
		s.wg.Wait()
		close(done)
	}()
	Within(done, Patience)
	s.abort()
	Within(done, Patience)
}

// Within reports whether done is closed before limit has passed.
func Within(done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

// Sleep waits for d, or fails when ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	Within(ctx.Done(), d)
	return ctx.Err()
}

// Backoff returns how long to wait after so many failures in a row: nothing,
// then up to 100 ms, doubling up to 5 s.
func Backoff(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	limit := min(50*time.Millisecond<<min(failures, 10), 5*time.Second)
	return limit - rand.N(limit/2)
}
