package dial

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/towpath-mcp/towpath/transport"
)

const (
	redialTimeout = time.Minute
	// StableAfter is how long a link must last for its end not to count as a failure.
	StableAfter = 10 * time.Second
)

// A Link is a connection that can end by itself: a process, a stream or a session.
type Link interface {
	transport.Conn
	// Err returns why the link takes no more requests, or nil.
	Err() error
}

// Redial calls dial now, and again when a request finds that the link has ended.
// All requests share one call. release is the last step of Close.
func Redial(ctx context.Context, release func(), dial func(context.Context) (Link, error)) (transport.Conn, error) {
	first, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	r := &redialer{dial: dial, release: release, since: time.Now()}
	r.link.Store(&first)
	r.open, r.stop = context.WithCancel(context.Background())
	return r, nil
}

type redialer struct {
	dial    func(context.Context) (Link, error)
	release func()
	open    context.Context
	stop    context.CancelFunc
	link    atomic.Pointer[Link]
	flight  singleflight.Group

	mu       sync.Mutex // held while the link is replaced
	since    time.Time  // of the last attempt
	failures int
}

func (r *redialer) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (res transport.Result, err error) {
	for range 2 {
		if (*r.link.Load()).Err() != nil {
			select { // replace runs on its own, so that no caller's deadline fails the others
			case done := <-r.flight.DoChan("", func() (any, error) { return nil, r.replace() }):
				if done.Err != nil {
					return res, done.Err
				}
			case <-ctx.Done():
				return res, NotSent(ctx.Err())
			}
		}
		link := *r.link.Load()
		switch res, err = link.Handle(ctx, req, n); {
		case err == nil || link.Err() == nil:
			return res, err
		case r.open.Err() != nil:
			return res, transport.ErrClosed
		case !errors.Is(err, transport.ErrNotSent) && !errors.Is(err, ErrStale):
			return res, err
		}
	}
	return res, err
}

func (r *redialer) replace() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := *r.link.Load()
	if old.Err() == nil { // the flight before this one has done it
		return nil
	}
	_ = old.Close() // it has ended already
	if time.Since(r.since) > StableAfter {
		r.failures = 0
	}
	if Sleep(r.open, Backoff(r.failures)-time.Since(r.since)) != nil {
		return transport.ErrClosed
	}
	ctx, cancel := context.WithTimeout(r.open, redialTimeout)
	defer cancel()
	link, err := r.dial(ctx)
	r.since, r.failures = time.Now(), r.failures+1
	switch {
	case err == nil:
		r.link.Store(&link)
		return nil
	case r.open.Err() != nil:
		return transport.ErrClosed
	case ctx.Err() != nil:
		return NotSent(fmt.Errorf("the server was not ready again within %v", redialTimeout))
	}
	return Before(err)
}

func (r *redialer) Close() error {
	r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.release()
	return (*r.link.Load()).Close()
}
