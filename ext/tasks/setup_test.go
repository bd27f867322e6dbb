package tasks_test

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/tasks"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// bubble runs a subtest on the fake clock.
func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type handler = func(context.Context, struct{}) (string, error)

// sleep is a handler that works for d.
func sleep(d time.Duration) handler {
	return func(ctx context.Context, _ struct{}) (string, error) {
		select {
		case <-time.After(d):
			return "done", nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

type named struct {
	Name string `json:"name"`
}

func greet(ctx context.Context, _ struct{}) (string, error) {
	who, err := server.Ask[named](ctx, "who", "Who?")
	return "hello " + who.Name, err
}

// echoing answers each question with its own text.
func echoing() *client.Options {
	return &client.Options{Elicit: func(_ context.Context, p *mcp.ElicitParams) (*mcp.ElicitResult, error) {
		return &mcp.ElicitResult{Action: mcp.ElicitAccept, Content: map[string]any{"name": p.Message}}, nil
	}}
}

func answer(key, name string) map[string]json.RawMessage {
	return map[string]json.RawMessage{key: json.RawMessage(`{"action":"accept","content":{"name":"` + name + `"}}`)}
}

// inline leaves it to the handler to begin a task.
func inline(next transport.Handler) transport.Handler { return next }

// A setup describes a replica with one tool, "work".
type setup struct {
	handler handler
	server  server.Options
	runner  tasks.Options
	tool    server.ToolOptions
	task    transport.Middleware // tasks.Optional if nil
}

type replica struct {
	t      *testing.T
	server *server.Server
	client *client.Client
}

func (u setup) start(t *testing.T) *replica {
	r := &replica{t: t, server: server.New("test", "1", &u.server)}
	tasks.Enable(r.server, &u.runner)
	if u.task == nil {
		u.task = tasks.Optional
	}
	inner := u.tool.Middleware
	if u.tool.Middleware = u.task; inner != nil {
		u.tool.Middleware = func(h transport.Handler) transport.Handler { return u.task(inner(h)) }
	}
	server.AddTool(r.server, mcp.Tool{Name: "work"}, u.handler, &u.tool)
	t.Cleanup(func() {
		_ = r.server.Drain(t.Context()) // it has ended, so nothing is waited for
		pass(time.Minute)               // for what the server still has to publish
	})
	r.client = r.as(nil)
	return r
}

func (r *replica) as(p *transport.Principal) *client.Client {
	return connect(r.t, &transport.InProcess{Handler: r.server, Principal: p}, tasks.ClientOptions(echoing()))
}

func connect(t *testing.T, to transport.Transport, opts *client.Options) *client.Client {
	c, err := client.Connect(t.Context(), to, opts)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func begin(t *testing.T, c *client.Client) string {
	t.Helper()
	task, _, err := tasks.Start(t.Context(), c, "work", nil)
	require.NoError(t, err)
	require.NotNil(t, task)
	return task.ID
}

func (r *replica) get(id string) *tasks.Task {
	r.t.Helper()
	synctest.Wait()
	task, err := tasks.Get(r.t.Context(), r.client, id)
	require.NoError(r.t, err)
	return task
}

func code(c int) error { return &jsonrpc.Error{Code: c} }

// A link is one replica's way to a shared store, which can fail.
type link struct {
	state.Store
	down atomic.Bool
	deaf bool // messages are lost
}

func (l *link) fault() error {
	if l.down.Load() {
		return state.ErrUnavailable
	}
	return nil
}

func (l *link) Get(ctx context.Context, key string) ([]byte, error) {
	value, err := l.Store.Get(ctx, key)
	return value, cmp.Or(l.fault(), err)
}

func (l *link) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := l.fault(); err != nil {
		return err
	}
	return l.Store.Set(ctx, key, value, ttl)
}

func (l *link) Subscribe(ctx context.Context, topic string, f func(state.Message)) (func(), error) {
	if l.deaf {
		return nil, state.ErrUnavailable
	}
	return l.Store.Subscribe(ctx, topic, f)
}
