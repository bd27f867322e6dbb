package server_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const allCapabilities = `{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}`

var (
	quiet = slog.New(slog.DiscardHandler)
	alice = &transport.Principal{Issuer: "https://idp.example", Subject: "a", Scopes: []string{"read", "write"}}
	bob   = &transport.Principal{Issuer: "https://idp.example", Subject: "b", Scopes: []string{"read"}}
)

func newServer(opts server.Options) *server.Server {
	if opts.Logger == nil {
		opts.Logger = quiet
	}
	return server.New("test", "1.0.0", &opts)
}

// request reads params as a transport would.
func request(t testing.TB, method, params string) *transport.Request {
	t.Helper()
	m, fault := jsonrpc.Parse(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params), 0)
	require.Nil(t, fault)
	req, fault := transport.ParseRequest(&m)
	require.Nil(t, fault)
	req.Meta.Revision = mcp.Latest
	if req.Meta.ClientCapabilities == nil {
		req.Meta.ClientCapabilities = json.RawMessage(allCapabilities)
	}
	return req
}

func toolCall(t testing.TB, name, arguments string) *transport.Request {
	t.Helper()
	return request(t, mcp.MethodCallTool, fmt.Sprintf(`{"name":%q,"arguments":%s}`, name, arguments))
}

func from(p *transport.Principal, req *transport.Request) *transport.Request {
	changed := *req
	changed.Principal = p
	return &changed
}

func with(req *transport.Request, member, value string) *transport.Request {
	changed := *req
	changed.Params = req.Params.With(member, json.RawMessage(value))
	return &changed
}

func succeed(t testing.TB, s *server.Server, req *transport.Request) transport.Result {
	t.Helper()
	res, err := s.Handle(t.Context(), req, transport.Discard)
	require.NoError(t, err)
	return res
}

func body(t testing.TB, s *server.Server, req *transport.Request) string {
	t.Helper()
	return string(succeed(t, s, req).Body.JSON())
}

// refusal returns what the client is told of a request that must fail with code.
func refusal(t testing.TB, s *server.Server, req *transport.Request, code int) jsonrpc.Error {
	t.Helper()
	_, err := s.Handle(t.Context(), req, transport.Discard)
	require.Error(t, err)
	wire, _ := transport.WireError(err)
	require.Equal(t, code, wire.Code, wire.Message)
	return *wire
}

func toolResult(t testing.TB, res transport.Result) *mcp.CallToolResult {
	t.Helper()
	require.NotEqual(t, mcp.ResultInputRequired, res.Type)
	var out mcp.CallToolResult
	require.NoError(t, res.Decode(&out))
	return &out
}

// text returns what a tool that must succeed says.
func text(t testing.TB, s *server.Server, req *transport.Request) string {
	t.Helper()
	out := toolResult(t, succeed(t, s, req))
	require.False(t, out.IsError, out.Text())
	return out.Text()
}

// failure returns what a tool that must fail tells the model.
func failure(t testing.TB, s *server.Server, req *transport.Request) string {
	t.Helper()
	out := toolResult(t, succeed(t, s, req))
	require.True(t, out.IsError, out.Text())
	return out.Text()
}

func addFunc(s *server.Server, name string, fn func(context.Context) (string, error), opts ...*server.ToolOptions) {
	server.AddTool(s, mcp.Tool{Name: name}, func(ctx context.Context, _ map[string]any) (string, error) { return fn(ctx) }, opts...)
}

func says(text string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return text, nil }
}

func reads(text string) func(context.Context, string) (*mcp.ReadResourceResult, error) {
	return func(context.Context, string) (*mcp.ReadResourceResult, error) { return mcp.TextResource(text), nil }
}

// A recorder keeps notifications as "method params".
type recorder struct {
	mu   sync.Mutex
	seen []string
}

func (r *recorder) Notify(_ context.Context, n transport.Notification) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, n.Method+" "+string(n.Params.JSON()))
	return nil
}

func (r *recorder) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := r.seen
	r.seen = nil
	return seen
}

func logTo(buf *bytes.Buffer) *slog.Logger { return slog.New(slog.NewTextHandler(buf, nil)) }

// A link is one replica's connection to a store, which a test can cut.
type link struct {
	state.Store
	down atomic.Bool
	uses atomic.Int64
}

var errDown = fmt.Errorf("dial secret-host: %w", state.ErrUnavailable)

func (l *link) cut() bool {
	l.uses.Add(1)
	return l.down.Load()
}

func (l *link) Get(ctx context.Context, key string) ([]byte, error) {
	if l.cut() {
		return nil, errDown
	}
	return l.Store.Get(ctx, key)
}

func (l *link) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if l.cut() {
		return errDown
	}
	return l.Store.Set(ctx, key, value, ttl)
}

func (l *link) Swap(ctx context.Context, key string, prev, next []byte, ttl time.Duration) (bool, error) {
	if l.cut() {
		return false, errDown
	}
	return l.Store.Swap(ctx, key, prev, next, ttl)
}

func (l *link) Publish(ctx context.Context, topic string, data []byte) error {
	if l.cut() {
		return errDown
	}
	return l.Store.Publish(ctx, topic, data)
}

func (l *link) Subscribe(ctx context.Context, topic string, f func(state.Message)) (func(), error) {
	if l.cut() {
		return nil, errDown
	}
	return l.Store.Subscribe(ctx, topic, f)
}
