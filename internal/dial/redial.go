package dial

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

const (
	redialTimeout = time.Minute
	// stableAfter is how long a link must last for its end not to count as a failure.
	stableAfter = 10 * time.Second
)

// A Link is a connection that can end by itself: a process, a stream or a session.
type Link interface {
	transport.Conn
	// Err returns why the link takes no more requests, or nil.
	Err() error
}

// Redial returns a connection that starts with first, and calls dial when a
// request finds that the link has ended. All requests share one call of dial.
// release, unless nil, is the last step of Close.
func Redial(first Link, dial func(context.Context) (Link, error), release func()) transport.Conn {
	r := &redialer{dial: dial, release: release, link: first, since: time.Now()}
	r.open, r.stop = context.WithCancel(context.Background())
	return r
}

type redialer struct {
	dial    func(context.Context) (Link, error)
	release func()
	open    context.Context
	stop    context.CancelFunc
	closing sync.Once

	mu      sync.Mutex
	link    Link
	pending *attempt

	// Only the pending attempt uses these.
	since    time.Time // of the last attempt
	failures int
}

type attempt struct {
	done chan struct{}
	link Link
	err  error
}

func (r *redialer) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	for first := true; ; first = false {
		link, err := r.current(ctx)
		if err != nil {
			return transport.Result{}, err
		}
		res, err := link.Handle(ctx, req, n)
		switch {
		case err == nil || link.Err() == nil:
			return res, err
		case r.open.Err() != nil:
			return res, transport.ErrClosed
		}
		if !first || !errors.Is(err, transport.ErrNotSent) && !errors.Is(err, ErrStale) {
			return res, err
		}
	}
}

func (r *redialer) current(ctx context.Context) (Link, error) {
	r.mu.Lock()
	link, closed := r.link, r.open.Err() != nil
	if !closed && r.pending == nil && link.Err() != nil {
		r.pending = &attempt{done: make(chan struct{})}
		go r.replace(link, r.pending)
	}
	a := r.pending
	r.mu.Unlock()
	switch {
	case closed:
		return nil, transport.ErrClosed
	case a == nil:
		return link, nil
	}
	select {
	case <-a.done:
		return a.link, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// replace runs on its own, so that no caller's deadline fails the others.
func (r *redialer) replace(old Link, a *attempt) {
	defer close(a.done)
	_ = old.Close() // it has ended already
	a.link, a.err = r.dialAgain()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending = nil; a.err == nil {
		r.link = a.link
	}
}

func (r *redialer) dialAgain() (Link, error) {
	if time.Since(r.since) > stableAfter {
		r.failures = 0
	}
	if Sleep(r.open, Backoff(r.failures)-time.Since(r.since)) != nil {
		return nil, transport.ErrClosed
	}
	ctx, cancel := context.WithTimeout(r.open, redialTimeout)
	defer cancel()
	link, err := r.dial(ctx)
	r.since, r.failures = time.Now(), r.failures+1
	switch {
	case err == nil:
		return link, nil
	case r.open.Err() != nil:
		return nil, transport.ErrClosed
	case ctx.Err() != nil:
		return nil, NotSent(fmt.Errorf("the server was not ready again within %v", redialTimeout))
	}
	return nil, Before(err)
}

func (r *redialer) Close() (err error) {
	r.closing.Do(func() {
		r.mu.Lock()
		r.stop()
		a := r.pending
		r.mu.Unlock()
		if a != nil {
			<-a.done
		}
		err = r.link.Close()
		if r.release != nil {
			r.release()
		}
	})
	return err
}
