package edge

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

// ticksPerBeat is how finely the one timer divides the heartbeat interval.
const ticksPerBeat = 3

// A Tracker knows the work in flight on an HTTP handler. One timer gives all
// of it heartbeats, so that a quick call never sets a timer of its own.
type Tracker struct {
	Heartbeat  time.Duration
	MaxStreams int

	mu      sync.Mutex
	down    bool
	tasks   map[*Task]struct{}
	streams int
	ticking bool
	idle    chan struct{}         // made by Shutdown, and closed with the last task
	servers map[*http.Server]bool // those that carried a stream; true once shut down
}

// A Task is a call or a stream in flight.
type Task struct {
	// Heart, if set, gets the heartbeats. One may still come after Remove.
	Heart interface{ Beat() }

	cancel context.CancelCauseFunc // of a stream, which a shutdown ends at once
	server *http.Server
	ticks  int
}

// Add tracks a call until Remove.
func (t *Tracker) Add(task *Task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(task)
}

func (t *Tracker) add(task *Task) {
	if t.tasks == nil {
		t.tasks, t.servers = map[*Task]struct{}{}, map[*http.Server]bool{}
	}
	t.tasks[task] = struct{}{}
	if !t.ticking {
		t.ticking = true
		time.AfterFunc(t.Heartbeat/ticksPerBeat, t.tick)
	}
}

// Remove ends the tracking of task.
func (t *Tracker) Remove(task *Task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.tasks, task)
	if task.cancel != nil {
		t.streams--
	}
	if t.idle != nil && len(t.tasks) == 0 {
		close(t.idle)
		t.idle = nil
	}
}

// AddStream tracks a stream that has no end of its own, until done is called.
// Its context ends when the principal's credential expires, and with the cause
// [transport.ErrShutdown] when the handler or its http.Server shuts down.
func (t *Tracker) AddStream(r *Reply) (_ context.Context, done func(), _ error) {
	if err := r.CheckStream(); err != nil {
		return nil, nil, err
	}
	r.endless = true
	ctx, cancel := r.untilExpiry()
	task := &Task{Heart: r, cancel: cancel, server: serverOf(r.Request)}
	if fault := t.addStream(task); fault != nil {
		cancel(nil)
		return nil, nil, fault
	}
	return ctx, func() { cancel(nil); t.Remove(task) }, nil
}

func (t *Tracker) addStream(task *Task) *jsonrpc.Error {
	t.mu.Lock()
	defer t.mu.Unlock()
	down, known := t.servers[task.server]
	switch {
	case down || t.down:
		return Unavailable("%v", transport.ErrShutdown)
	case t.streams >= t.MaxStreams:
		return Unavailable("%d streams are open already (the MaxStreams option)", t.streams)
	}
	t.streams++
	t.add(task)
	if server := task.server; server != nil && !known {
		// Its Shutdown would otherwise wait for these streams forever.
		t.servers[server] = false
		server.RegisterOnShutdown(func() { t.endStreamsOf(server) })
	}
	return nil
}

func (t *Tracker) endStreamsOf(server *http.Server) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.servers[server] = true
	for task := range t.tasks {
		if task.server == server {
			task.cancel(transport.ErrShutdown)
		}
	}
}

func (t *Tracker) tick() {
	var due []*Task
	t.mu.Lock()
	for task := range t.tasks {
		if task.ticks++; task.ticks%ticksPerBeat == 0 && task.Heart != nil {
			due = append(due, task)
		}
	}
	if t.ticking = len(t.tasks) > 0; t.ticking {
		time.AfterFunc(t.Heartbeat/ticksPerBeat, t.tick)
	}
	t.mu.Unlock()
	for _, task := range due {
		task.Heart.Beat()
	}
}

// EndStreams ends the streams and refuses new ones.
func (t *Tracker) EndStreams() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.down = true
	for task := range t.tasks {
		if task.cancel != nil {
			task.cancel(transport.ErrShutdown)
		}
	}
}

// Shutdown ends the streams, and waits until nothing is in flight or ctx ends.
func (t *Tracker) Shutdown(ctx context.Context) error {
	t.EndStreams()
	t.mu.Lock()
	if t.idle == nil && len(t.tasks) > 0 {
		t.idle = make(chan struct{})
	}
	idle := t.idle
	t.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func serverOf(r *http.Request) *http.Server {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	return server
}
