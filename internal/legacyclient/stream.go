package legacyclient

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	defaultProbeTimeout = 2 * time.Second
	// overtakeTime is how far apart two answers may come that a server began together.
	overtakeTime = 250 * time.Millisecond
)

// errReopen means that the server's age is now known, and has cost its channel.
var errReopen = errors.New("the channel must be opened again")

// A StreamDialer finds out how old a server on a byte stream is, and connects accordingly.
type StreamDialer struct {
	// Open starts the server or reaches it.
	Open func(context.Context) (*dial.Mux, error)
	// Once says that Open works only once.
	Once bool
	// ProbeTimeout is how long server/discover goes unanswered before initialize is sent too.
	ProbeTimeout time.Duration

	revision mcp.Revision // pinned or found; empty while unknown
}

// Connect is [transport.Transport.Connect].
func (d StreamDialer) Connect(ctx context.Context, self transport.Peer) (transport.Conn, error) {
	if err := dial.CheckPin(self); err != nil {
		return nil, err
	}
	d.revision, d.ProbeTimeout = self.Revision, cmp.Or(d.ProbeTimeout, defaultProbeTimeout)
	if d.Once {
		return d.link(ctx)
	}
	return dial.Redial(ctx, func() {}, d.link)
}

func (d *StreamDialer) link(ctx context.Context) (dial.Link, error) {
	m, err := d.Open(ctx)
	if err != nil {
		return nil, dial.NotSent(err)
	}
	link, err := d.settle(ctx, m)
	if err == nil {
		return link, nil
	}
	m.Stop(false)
	if !errors.Is(m.Err(), transport.ErrClosed) && d.revision == "" && !d.Once { // the probe may have made an old server exit
		d.revision, err = newest, errReopen
	}
	if errors.Is(err, errReopen) {
		return d.link(ctx)
	}
	return nil, err
}

func (d *StreamDialer) settle(ctx context.Context, m *dial.Mux) (dial.Link, error) {
	offer := d.revision
	if offer == "" || offer == mcp.Latest {
		p := startProbe(ctx, m)
		if offer == "" && !dial.Within(p.done, d.ProbeTimeout) {
			return d.race(ctx, m, p)
		}
		if <-p.done; p.offer == "" {
			return d.modern(m, p)
		}
		offer = p.offer
	}
	s := newSession(m)
	link, err := s.start(ctx, offer)
	if err == nil {
		d.revision = s.revision
	}
	return link, err
}

// race sends initialize to a server that has not answered the probe p. It is
// old and ignores the probe, or of any age and slow to start.
func (d *StreamDialer) race(ctx context.Context, m *dial.Mux, p *probe) (dial.Link, error) {
	s := newSession(m)
	initializing, stop := context.WithCancel(ctx)
	defer stop()
	m.Go(func() { // a modern server may ignore initialize in turn
		if <-p.done; p.link != nil && dial.Sleep(initializing, d.ProbeTimeout) == nil {
			stop()
		}
	})
	err := s.initialize(initializing, "")
	switch {
	case err != nil && !p.succeeds(d.ProbeTimeout):
		return nil, err
	case err != nil:
		return d.modern(m, p)
	case !p.succeeds(overtakeTime):
	case startProbe(ctx, m).succeeds(d.ProbeTimeout): // having seen initialize, it may have turned old for good
		return d.modern(m, p)
	case !d.Once:
		d.revision = mcp.Latest
		return nil, errReopen
	}
	d.revision = s.revision
	return s, s.begin(ctx)
}

func (d *StreamDialer) modern(m *dial.Mux, p *probe) (dial.Link, error) {
	if m.SetReceiver(nil); p.link != nil {
		d.revision = mcp.Latest
	}
	return p.link, p.err
}

// A probe is a server/discover under way.
type probe struct {
	done  <-chan struct{} // closed when what Probe returned is set
	stop  context.CancelFunc
	link  dial.Link
	offer mcp.Revision
	err   error
}

func startProbe(ctx context.Context, m *dial.Mux) *probe {
	p := new(probe)
	ctx, p.stop = context.WithCancel(ctx)
	p.done = dial.Begin(func() { // ends with ctx or the link
		defer p.stop()
		p.link, p.offer, p.err = dial.Probe(ctx, m, m.Peer, dialhttp.IsAnswer)
	})
	return p
}

// succeeds reports whether a modern answer comes within limit, and ends the probe.
func (p *probe) succeeds(limit time.Duration) bool {
	dial.Within(p.done, limit)
	p.stop()
	<-p.done
	return p.link != nil
}
