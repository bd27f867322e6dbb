package dial

import (
	"context"
	"math/rand/v2"
	"time"
)

// Patience is how long one party may hold up others, or hold up closing.
const Patience = time.Second

// Begin runs f on a new goroutine, and closes the channel when f has returned.
func Begin(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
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
