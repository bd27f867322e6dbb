package tasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

// Options configure a server's tasks. The zero value of each is a safe default.
type Options struct {
	// TTL is how long a result is kept, and how long a question may go
	// unanswered. A task that is at work does not expire. The default is an hour.
	TTL time.Duration
	// MaxRunning is the most tasks at work in this process. The default is 1,024.
	MaxRunning int
	// MaxPerPrincipal is how many of those one principal may have. The default is 128.
	MaxPerPrincipal int
	// MaxListened is the most task ids in one listen. The default is 128.
	MaxListened int
	// Logger gets panics and failures of the store. The default is slog.Default.
	Logger *slog.Logger
}

// A runner runs the tasks of one replica, and answers for those of all.
type runner struct {
	Options
	server *server.Server
	next   atomic.Pointer[transport.Handler] // what lies within the runner's middleware

	mu     sync.Mutex
	jobs   map[*job]bool
	places map[string]int // how many jobs each principal has
}

// Enable adds the extension to s, and has [server.Server.Drain] wait for its
// tasks. Call it once for a server. opts may be nil.
func Enable(s *server.Server, opts *Options) {
	r := &runner{Options: *cmp.Or(opts, &Options{}), server: s, jobs: map[*job]bool{}, places: map[string]int{}}
	r.TTL = cmp.Or(max(r.TTL, 0), time.Hour)
	r.MaxRunning = cmp.Or(max(r.MaxRunning, 0), 1024)
	r.MaxPerPrincipal = cmp.Or(max(r.MaxPerPrincipal, 0), 128)
	r.MaxListened = cmp.Or(max(r.MaxListened, 0), 128)
	r.Logger = cmp.Or(r.Logger, slog.Default())

	s.AddExtension(Extension, nil)
	server.AddMethod(s, methodGet, r.get)
	server.AddMethod(s, methodUpdate, r.update)
	server.AddMethod(s, methodCancel, r.cancel)
	s.Use(r.middleware)
	s.OnDrain(r.drain)
}

func (r *runner) middleware(next transport.Handler) transport.Handler {
	r.next.Store(&next)
	return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
		if req.Method == mcp.MethodListen {
			return r.listen(ctx, next, req, n)
		}
		res, err := next.Handle(ctx, req, n)
		if refusal, _ := errors.AsType[*jsonrpc.Error](err); refusal == errBegin { // errors.Is would compare only codes
			return r.start(ctx, req)
		}
		return res, err
	})
}

// start stores a task, runs it, and returns the result that tells of it.
func (r *runner) start(ctx context.Context, req *transport.Request) (transport.Result, error) {
	id, now := "task_1"+rand.Text(), time.Now().UTC()
	rec := &record{Tool: req.Name, Task: Task{ID: id, Status: Working, CreatedAt: now, LastUpdatedAt: now, TTLMs: r.TTL.Milliseconds()}}
	err := r.launch(ctx, req, id, func(j *job) error {
		data, _ := rec.encode() // it holds only text and times
		j.call = *req
		return r.server.Store().Set(ctx, j.key, data, r.TTL)
	})
	res, _ := transport.NewResult(rec.view())
	res.Type = resultTask
	return res, err
}

func (r *runner) get(ctx context.Context, p params) (*Task, error) {
	rec, err := r.find(ctx, server.Request(ctx), p.ID)
	if err != nil {
		return nil, err
	}
	return rec.view(), nil
}

// update takes answers. The replica that gets the last one runs the next round.
func (r *runner) update(ctx context.Context, p params) (ack struct{}, err error) {
	req := server.Request(ctx)
	if rec, err := r.find(ctx, req, p.ID); err != nil || rec.Paused == nil {
		return ack, err
	}
	return ack, r.launch(ctx, req, p.ID, func(j *job) error {
		var resumed *pausedCall
		rec, err := r.change(ctx, j.key, func(rec *record) (changed bool) {
			resumed, changed = rec.answer(p.Answers)
			return changed
		})
		if err == nil && resumed != nil && rec.Task.Status == Working { // not if it was cancelled between two tries
			j.call, j.round = resumed.request(req), rec.Round
		}
		return err
	})
}

// cancel only asks a handler that is at work: one that finishes anyway must not be reported as cancelled.
func (r *runner) cancel(ctx context.Context, p params) (ack struct{}, err error) {
	req := server.Request(ctx)
	if _, err := r.find(ctx, req, p.ID); err != nil {
		return ack, err
	}
	_, err = r.change(ctx, taskKey(req, p.ID), func(rec *record) (changed bool) {
		if rec.Paused != nil {
			rec.enter(Cancelled)
		}
		changed, rec.Cancel = !rec.Cancel, true
		return changed
	})
	return ack, r.refusal(ctx, err)
}
