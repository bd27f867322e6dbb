package client

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
)

const defaultTimeout = 10 * time.Minute

// untilSilent runs send, and ends its context when the server is silent for too long.
func (c *Client) untilSilent(ctx context.Context, heard *activity, send func(context.Context) error) error {
	option := cmp.Or(c.call.Timeout, c.opts.Timeout)
	if _, bounded := ctx.Deadline(); option < 0 || option == 0 && bounded {
		return send(ctx)
	}
	limit := cmp.Or(option, defaultTimeout)
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(limit, func() {
		// An older server asks its questions while the request is open, and not
		// every transport can tell for which one. So any question stops the clock.
		for left := limit; left > 0 && watched.Err() == nil; {
			left = limit - min(heard.idle(), c.questions.idle())
			_ = dial.Sleep(watched, left)
		}
		cancel(ErrTimeout)
	}).Stop()
	err := send(watched)
	if err != nil && errors.Is(context.Cause(watched), ErrTimeout) {
		return ErrTimeout
	}
	return err
}

// An activity tells for how long nothing has been going on.
type activity struct {
	running atomic.Int32
	changed atomic.Pointer[time.Time]
}

func (a *activity) add(n int32) {
	a.changed.Store(new(time.Now()))
	a.running.Add(n)
}

func (a *activity) idle() time.Duration {
	if a.running.Load() > 0 {
		return 0
	}
	return time.Since(*cmp.Or(a.changed.Load(), new(time.Time)))
}
