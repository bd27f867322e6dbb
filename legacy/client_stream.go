package legacy

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	defaultProbeTimeout = 2 * time.Second
	// overtakeTime is how far apart two answers may come that a server began together.
	overtakeTime = 250 * time.Millisecond
)

var (
	errSilent = errors.New("the server has not answered")
	// errReopen means that the server's age is now known, and has cost its channel.
	errReopen = errors.New("the channel must be opened again")
)

// A StreamDialer finds out how old a server on a byte stream is, and connects
// accordingly. Package stdio uses it; applications need not.
type StreamDialer struct {
	// Open starts the server or reaches it.
	Open func(context.Context) (*dial.Mux, error)
	// Once says that Open works only once.
	Once bool
	// ProbeTimeout is how long server/discover goes unanswered before initialize is sent too.
	ProbeTimeout time.Duration

	revision   mcp.Revision // pinned or found; empty while unknown
	discovered transport.Result
}

// Connect is [transport.Transport.Connect].
func (d StreamDialer) Connect(ctx context.Context, self transport.Peer) (transport.Conn, error) {
	if err := dial.CheckPin(self); err != nil {
		return nil, err
	}
	d.revision = self.Revision
	link, err := d.link(ctx)
	if errors.Is(err, errReopen) {
		link, err = d.link(ctx)
	}
	if err != nil {
		return nil, err
	}
	var conn transport.Conn = link
	if !d.Once {
		conn = dial.Redial(link, d.link, nil)
	}
	if d.revision == mcp.Latest {
		conn = dial.Probed(conn, d.discovered)
	}
	return conn, nil
}

func (d *StreamDialer) link(ctx context.Context) (dial.Link, error) {
	m, err := d.Open(ctx)
	if err != nil {
		return nil, err
	}
	link, err := d.settle(ctx, m)
	if err != nil {
		m.Abort()
		return nil, err
	}
	return link, nil
}

func (d *StreamDialer) settle(ctx context.Context, m *dial.Mux) (dial.Link, error) {
	if d.revision != "" && d.revision != mcp.Latest {
		return d.openSession(ctx, m, d.revision)
	}
	var steps sync.WaitGroup
	defer steps.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start := func(step func() error) <-chan error {
		done := make(chan error, 1)
		steps.Go(func() { done <- step() })
		return done
	}

	probed := start(func() error { return d.probe(ctx, m) })
	if d.revision == mcp.Latest {
		return d.afterProbe(ctx, m, <-probed)
	}
	timeout := cmp.Or(d.ProbeTimeout, defaultProbeTimeout)
	probeErr := awaitStep(probed, timeout)
	if !errors.Is(probeErr, errSilent) {
		return d.afterProbe(ctx, m, probeErr)
	}

	// The server is old and ignores the probe, or of any age and slow to start.
	s := newMuxSession(m)
	initialized := start(func() error { return s.initialize(ctx, "") })
	var initErr error
	select {
	case probeErr = <-probed:
		if probeErr == nil {
			initErr = awaitStep(initialized, timeout)
		} else {
			initErr = <-initialized
		}
	case initErr = <-initialized:
		if initErr == nil {
			probeErr = awaitStep(probed, overtakeTime)
		} else {
			probeErr = awaitStep(probed, timeout)
		}
	}
	switch {
	// Having seen initialize, a modern server may have turned old for good.
	case probeErr == nil && (initErr != nil || awaitStep(start(func() error { return d.probe(ctx, m) }), timeout) == nil):
		m.SetReceiver(nil)
		return d.afterProbe(ctx, m, nil)
	case probeErr == nil && !d.Once:
		d.revision = mcp.Latest
		return nil, errReopen
	case initErr != nil:
		return nil, d.unlessEnded(m, initErr)
	}
	d.revision = s.revision
	return s, s.begin(ctx)
}

func awaitStep(done <-chan error, limit time.Duration) error {
	select {
	case err := <-done:
		return err
	case <-time.After(limit):
		return errSilent
	}
}

func (d *StreamDialer) probe(ctx context.Context, m *dial.Mux) error {
	res, err := dial.Probe(ctx, m, m.Peer, func(err error) bool { return isRefusal(err) || errors.Is(err, dial.ErrBadAnswer) })
	if err == nil {
		d.discovered = res
	}
	return err
}

func (d *StreamDialer) afterProbe(ctx context.Context, m *dial.Mux, err error) (dial.Link, error) {
	if err == nil {
		d.revision = mcp.Latest
		return m, nil
	}
	if old, ok := errors.AsType[*dial.OldServerError](err); ok {
		link, err := d.openSession(ctx, m, old.Offer)
		return link, d.unlessEnded(m, err)
	}
	return nil, d.unlessEnded(m, err)
}

// unlessEnded returns err, unless the probe may have made an old server exit.
func (d *StreamDialer) unlessEnded(m *dial.Mux, err error) error {
	if err == nil || m.Err() == nil || d.revision != "" || d.Once {
		return err
	}
	d.revision = newest
	return errReopen
}

func (d *StreamDialer) openSession(ctx context.Context, m *dial.Mux, offer mcp.Revision) (dial.Link, error) {
	s := newMuxSession(m)
	if err := s.initialize(ctx, offer); err != nil {
		return nil, err
	}
	d.revision = s.revision
	return s, s.begin(ctx)
}

// A muxChannel is a clientChannel on which all of the server's messages share one stream.
type muxChannel struct{ *dial.Mux }

func (c muxChannel) watch(context.Context) (context.Context, bool, error) {
	return c.Context(), true, nil
}

func newMuxSession(m *dial.Mux) *clientSession {
	s := newClientSession(m.Scope, muxChannel{m})
	m.SetReceiver(s.receive)
	return s
}
