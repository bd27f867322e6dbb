package tasks

import (
	"cmp"
	"context"
	"encoding/json"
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

// Options configure a [Runner]. The zero value of each is a safe default.
type Options struct {
	// TTL is how long a result is kept, and how long a question may go
	// unanswered. A task that is at work does not expire. The default is an hour.
	TTL time.Duration
	// PollInterval is the longest pause between polls that is suggested to
	// clients; it is shorter for a young task. The default is a second.
	PollInterval time.Duration
	// MaxRunning is the most tasks that work or wait for input in this process.
	// The default is 1,024.
	MaxRunning int
	// MaxPerPrincipal is how many of those one authenticated principal may
	// have. The default is 128.
	MaxPerPrincipal int
	// MaxListened is the most task ids in one listen. The default is 128.
	MaxListened int
	// Logger gets failures of the store. The default is slog.Default.
	Logger *slog.Logger
}

// ToolOptions say how one tool runs as a task.
type ToolOptions struct {
	// Required refuses clients without the extension. Otherwise the tool runs inline for them.
	Required bool
	// Deferred runs the tool inline until it calls [Begin], so that it can
	// first ask whether to go on, or answer at once when there is little to do.
	Deferred bool
}

// A Runner runs the tasks of one replica, and answers for those of all.
type Runner struct {
	server *server.Server
	opts   Options

	abandoned   context.Context // ends when Shutdown stops waiting
	abandon     context.CancelFunc
	supervisors sync.WaitGroup

	mu          sync.Mutex
	closed      bool
	running     int
	byPrincipal map[string]int
}

// Enable adds the extension to s. Call it once for a server. opts may be nil.
func Enable(s *server.Server, opts *Options) *Runner {
	r := &Runner{server: s, opts: *cmp.Or(opts, &Options{}), byPrincipal: map[string]int{}}
	orDefault(&r.opts.TTL, time.Hour)
	orDefault(&r.opts.PollInterval, time.Second)
	orDefault(&r.opts.MaxRunning, 1024)
	orDefault(&r.opts.MaxPerPrincipal, 128)
	orDefault(&r.opts.MaxListened, 128)
	r.opts.Logger = cmp.Or(r.opts.Logger, slog.Default())
	r.abandoned, r.abandon = context.WithCancel(context.Background())

	s.AddExtension(Extension, nil)
	server.AddMethod(s, methodGet, r.get)
	server.AddMethod(s, methodUpdate, r.editor((*record).answer))
	server.AddMethod(s, methodCancel, r.editor((*record).cancel))
	s.Use(r.middleware)
	return r
}

func orDefault[N int | time.Duration](n *N, fallback N) {
	if *n <= 0 {
		*n = fallback
	}
}

// Tool returns the [server.ToolOptions.Middleware] that makes a tool a task.
// Its handler stays as it is: its context ends when the task is cancelled, and
// [server.Ask] and [server.Progress] work as ever. opts may be nil.
func (r *Runner) Tool(opts *ToolOptions) transport.Middleware {
	o := *cmp.Or(opts, &ToolOptions{})
	return func(next transport.Handler) transport.Handler {
		return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
			switch able := declared(req); {
			case !able && o.Required:
				return transport.Result{}, errUndeclared()
			case !able:
				return next.Handle(ctx, req, n)
			case o.Deferred:
				var begun atomic.Bool
				res, err := next.Handle(context.WithValue(ctx, deferredKey{}, &begun), req, n)
				if !begun.Load() || err != nil || !isError(&res) { // a handler that went on must not run twice
					return res, err
				}
			}
			return r.start(ctx, next, req)
		})
	}
}

type deferredKey struct{}

// Begin makes the call of a [ToolOptions.Deferred] tool a task. Like
// [server.Ask] it first returns an error, which the handler must return. The
// handler then runs again from the top, as a task and with its answers, and
// Begin returns nil. So it does for a client without the extension.
func Begin(ctx context.Context) error {
	begun, ok := ctx.Value(deferredKey{}).(*atomic.Bool)
	if !ok {
		return nil
	}
	begun.Store(true)
	return errors.New("the call is yet to become a task")
}

// Shutdown refuses new tasks and waits for those of this process. If ctx ends
// first, it cancels the rest, records them as failed and returns ctx's error.
func (r *Runner) Shutdown(ctx context.Context) error {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	stop := context.AfterFunc(ctx, r.abandon)
	r.supervisors.Wait()
	if stop() {
		return nil
	}
	return ctx.Err()
}

// admit takes a place for a task, which its supervisor gives back.
func (r *Runner) admit(principal string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return jsonrpc.Errorf(mcp.CodeUnavailable, "%v", transport.ErrShutdown)
	case r.running == r.opts.MaxRunning:
		return jsonrpc.Errorf(mcp.CodeUnavailable, "%d tasks are running (the MaxRunning option); try again later", r.running)
	case principal != "" && r.byPrincipal[principal] == r.opts.MaxPerPrincipal:
		return jsonrpc.Errorf(mcp.CodeUnavailable, "you have %d tasks running (the MaxPerPrincipal option); try again later", r.opts.MaxPerPrincipal)
	}
	r.running++
	r.byPrincipal[principal]++
	r.supervisors.Add(1)
	return nil
}

func (r *Runner) release(principal string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	if r.byPrincipal[principal]--; r.byPrincipal[principal] == 0 {
		delete(r.byPrincipal, principal)
	}
}

func (r *Runner) middleware(next transport.Handler) transport.Handler {
	return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
		if req.Method == mcp.MethodListen {
			return r.listen(ctx, next, req, n)
		}
		res, err := next.Handle(ctx, req, n)
		if res.Type == resultTask && !declared(req) { // the duplicate of a call that became a task
			return transport.Result{}, errUndeclared()
		}
		return res, err
	})
}

func (r *Runner) get(ctx context.Context, p params) (*Task, error) {
	rec, err := r.find(ctx, server.Request(ctx), p.ID)
	if err != nil {
		return nil, err
	}
	return r.view(rec), nil
}

// editor makes a method that changes a task and is only acknowledged.
func (r *Runner) editor(edit func(*record, params) bool) func(context.Context, params) (struct{}, error) {
	return func(ctx context.Context, p params) (ack struct{}, err error) {
		req := server.Request(ctx)
		if _, err := r.find(ctx, req, p.ID); err != nil {
			return ack, err
		}
		_, err = r.change(ctx, taskKey(req, p.ID), func(rec *record) bool { return edit(rec, p) })
		return ack, r.refusal(ctx, err)
	}
}

// declared ignores the claim of an older revision's client, as the spec demands.
func declared(req *transport.Request) bool {
	return req.Meta.Revision >= mcp.Revision20260728 && req.Meta.Capabilities().Extensions.Has(Extension)
}

func errUndeclared() error {
	return mcp.MissingCapability(mcp.ClientCapabilities{Extensions: mcp.Extensions{Extension: json.RawMessage("{}")}})
}
