package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

// An activity tells for how long nothing has been going on.
type activity struct {
	mu      sync.Mutex
	running int
	ended   time.Time
}

func (a *activity) begin() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running++
}

func (a *activity) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running--
	a.ended = time.Now()
}

func (a *activity) idle() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.running > 0 {
		return 0
	}
	return time.Since(a.ended)
}

// handleWithin sends req, and gives up when the server is silent for limit.
func (x *exchange) handleWithin(ctx context.Context, limit time.Duration, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	defer cancel(nil)

	var notifications activity
	watchdog.Go(func() {
		for left := limit; left > 0; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(left):
			}
			if x.acknowledged.Load() {
				return
			}
			// An older server asks its questions while the request is open, and not
			// every transport can tell for which one. So any question stops the clock.
			left = limit - min(notifications.idle(), x.client.questions.idle())
		}
		cancel(ErrTimeout)
	})
	res, err := x.client.conn.Handle(ctx, req, transport.NotifierFunc(func(ctx context.Context, note transport.Notification) error {
		notifications.begin()
		defer notifications.end()
		return n.Notify(ctx, note)
	}))
	if err != nil && errors.Is(context.Cause(ctx), ErrTimeout) {
		err = ErrTimeout
	}
	return res, err
}
