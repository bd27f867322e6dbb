package client_test

import (
	"bytes"
	"context"
	"iter"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

// bubble runs a subtest on a fake clock.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// A script plays the server, or the way to it, for one method. n counts its requests from 1.
type script func(ctx context.Context, n int, req *transport.Request, notify transport.Notifier) (transport.Result, error)

// A wire is a transport that records requests, and gives each to the script of
// its method or else to a server.
type wire struct {
	transport.InProcess
	scripts map[string]script
	conn    transport.Conn
	peer    transport.Peer
	open    context.Context
	close   context.CancelFunc

	mu   sync.Mutex
	seen map[string][]*transport.Request
}

func newWire(s *server.Server, scripts map[string]script) *wire {
	if s == nil {
		s = newServer(nil)
	}
	return &wire{InProcess: transport.InProcess{Handler: s}, scripts: scripts, seen: map[string][]*transport.Request{}}
}

func (w *wire) Connect(ctx context.Context, self transport.Peer) (_ transport.Conn, err error) {
	w.peer = self
	w.open, w.close = context.WithCancel(context.Background())
	w.conn, err = w.InProcess.Connect(ctx, self)
	return w, err
}

func (w *wire) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	w.mu.Lock()
	w.seen[req.Method] = append(w.seen[req.Method], req)
	count := len(w.seen[req.Method])
	w.mu.Unlock()
	if play := w.scripts[req.Method]; play != nil {
		return play(ctx, count, req, n)
	}
	return w.conn.Handle(ctx, req, n)
}

func (w *wire) Close() error {
	w.close()
	return w.conn.Close()
}

// hang waits as a connection does for a server that says nothing.
func (w *wire) hang(ctx context.Context) (transport.Result, error) {
	select {
	case <-ctx.Done():
		return transport.Result{}, ctx.Err()
	case <-w.open.Done():
		return transport.Result{}, transport.ErrClosed
	}
}

func (w *wire) sent(method string) []*transport.Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen[method]
}

func connect(t testing.TB, way transport.Transport, opts client.Options) *client.Client {
	t.Helper()
	if opts.Logger == nil {
		opts.Logger = quiet
	}
	c, err := client.Connect(t.Context(), way, &opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// scripted returns a client whose requests of one method go to play.
func scripted(t testing.TB, opts client.Options, method string, play script) (*client.Client, *wire) {
	t.Helper()
	w := newWire(nil, map[string]script{method: play})
	return connect(t, w, opts), w
}

// replies plays results, as JSON, and errors in turn. The last one repeats.
func replies(all ...any) script {
	return func(_ context.Context, n int, _ *transport.Request, _ transport.Notifier) (transport.Result, error) {
		reply := all[min(n, len(all))-1]
		if err, ok := reply.(error); ok {
			return transport.Result{}, err
		}
		return result(reply.(string))
	}
}

func result(text string) (transport.Result, error) { return transport.ParseResult(object(text)) }

func object(text string) jsonrpc.Object {
	o, err := jsonrpc.ParseObject([]byte(text))
	if err != nil {
		panic(err)
	}
	return o
}

func note(method, params string) transport.Notification {
	return transport.Notification{Method: method, Params: object(params)}
}

func coded(code int) error { return &jsonrpc.Error{Code: code, Message: "refused"} }

type text struct {
	Text string `json:"text"`
}

func echo(_ context.Context, in text) (string, error) { return in.Text, nil }

func newServer(opts *server.Options) *server.Server {
	if opts == nil {
		opts = new(server.Options)
	}
	opts.Logger = quiet
	s := server.New("test", "1.2", opts)
	server.AddTool(s, mcp.Tool{Name: "echo"}, echo)
	return s
}

func names(tools iter.Seq2[mcp.Tool, error]) (names []string, err error) {
	all, err := client.Collect(tools)
	for _, tool := range all {
		names = append(names, tool.Name)
	}
	return names, err
}

func logTo(buf *bytes.Buffer) *slog.Logger { return slog.New(slog.NewTextHandler(buf, nil)) }
