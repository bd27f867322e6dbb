package edge

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

const (
	// ticksPerBeat is how finely the one timer divides the heartbeat interval.
	ticksPerBeat = 3
	// idlePoll is how often Wait looks, as http.Server's Shutdown does.
	idlePoll = 10 * time.Millisecond
)

// A Task is a call or a stream in flight. Beat must not block, and may still come after Remove.
type Task interface{ Beat() }

// A Tracker knows the work in flight on an HTTP handler. One timer gives all
// of it heartbeats, so that a quick call never sets a timer of its own.
type Tracker struct {
	Heartbeat time.Duration
	// EndStreams ends the streams and refuses new ones.
	EndStreams context.CancelFunc

	streams chan struct{} // one for each

	mu      sync.Mutex
	servers map[*http.Server]context.Context // see whileServing; nil stands for the handler
	ticks   map[Task]int
	ticking bool
}

// NewTracker returns a Tracker with nothing in flight.
func NewTracker(heartbeat time.Duration, maxStreams int) *Tracker {
	open, end := context.WithCancel(context.Background())
	return &Tracker{
		Heartbeat: heartbeat, EndStreams: end, streams: make(chan struct{}, maxStreams),
		servers: map[*http.Server]context.Context{nil: open}, ticks: map[Task]int{},
	}
}

// Add tracks task until Remove.
func (t *Tracker) Add(task Task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ticks[task] = 0; !t.ticking {
		t.ticking = true
		time.AfterFunc(t.Heartbeat/ticksPerBeat, t.tick)
	}
}

// Remove ends the tracking of task.
func (t *Tracker) Remove(task Task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.ticks, task)
}

func (t *Tracker) tick() {
	var due []Task
	t.mu.Lock()
	for task := range t.ticks {
		if t.ticks[task]++; t.ticks[task]%ticksPerBeat == 0 {
			due = append(due, task)
		}
	}
	if t.ticking = len(t.ticks) > 0; t.ticking {
		time.AfterFunc(t.Heartbeat/ticksPerBeat, t.tick)
	}
	t.mu.Unlock()
	for _, task := range due {
		task.Beat()
	}
}

// Stream runs serve for a stream that has no end of its own. Its context ends
// when the principal's credential expires, and with the cause
// [transport.ErrShutdown] when the handler or its http.Server shuts down.
func (t *Tracker) Stream(r *Reply, serve func(context.Context) error) error {
	open := t.whileServing(serverOf(r.Request))
	if err := r.CheckStream(); err != nil {
		return err
	} else if open.Err() != nil {
		return Unavailable("%v", transport.ErrShutdown)
	}
	select {
	case t.streams <- struct{}{}:
		defer func() { <-t.streams }()
	default:
		return Unavailable("%d streams are open already (the MaxStreams option)", cap(t.streams))
	}
	ctx, cancel := context.WithCancelCause(r.Request.Context())
	defer cancel(nil)
	defer context.AfterFunc(open, func() { cancel(transport.ErrShutdown) })()
	if p := transport.PrincipalFrom(ctx); p != nil && !p.Expiry.IsZero() {
		defer time.AfterFunc(time.Until(p.Expiry), func() { cancel(nil) }).Stop()
	}
	r.endless = true
	t.Add(r)
	defer t.Remove(r)
	err := serve(ctx)
	if err == nil {
		r.End(http.StatusNoContent) // if nothing was sent, which tells a client not to come back
	}
	return err
}

// whileServing returns a context that ends with the handler's streams, or when
// server shuts down, which would otherwise wait for them forever.
func (t *Tracker) whileServing(server *http.Server) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.servers[server] == nil {
		ctx, cancel := context.WithCancel(t.servers[nil])
		t.servers[server] = ctx
		server.RegisterOnShutdown(cancel)
	}
	return t.servers[server]
}

// Wait waits until nothing is in flight or ctx ends.
func (t *Tracker) Wait(ctx context.Context) error {
	for ; ; time.Sleep(idlePoll) {
		t.mu.Lock()
		idle := len(t.ticks) == 0
		t.mu.Unlock()
		if idle {
			return nil
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

func serverOf(r *http.Request) *http.Server {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	return server
}
