package config_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/mcptest"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
	"github.com/towpath-mcp/towpath/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A delay is a server, with no socket, that takes so long over its first answer.
type delay struct{ ready <-chan struct{} }

func (d delay) RoundTrip(req *http.Request) (*http.Response, error) {
	select {
	case <-d.ready:
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
	body, err := io.ReadAll(req.Body)
	w, received := httptest.NewRecorder(), httptest.NewRequestWithContext(req.Context(), req.Method, "/", bytes.NewReader(body))
	received.Header = req.Header
	streamablehttp.NewHandler(server.New("s", "1", nil), nil).ServeHTTP(w, received)
	return w.Result(), err
}

func slow(t *testing.T, name string, d time.Duration) config.Server {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return config.Server{Name: name, HTTP: &streamablehttp.Transport{
		URL: "http://localhost/", HTTPClient: &http.Client{Transport: delay{ctx.Done()}},
	}}
}

// watching returns options that record the client of each server.
func watching(clients *sync.Map) func(string) *client.Options {
	return func(name string) *client.Options {
		return &client.Options{Middleware: []transport.Middleware{func(next transport.Handler) transport.Handler {
			return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
				clients.Store(name, client.FromContext(ctx))
				return next.Handle(ctx, req, n)
			})
		}}}
	}
}

func TestAServerThatFailsOrHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := errors.New("broken")
		servers := []config.Server{
			slow(t, "hangs", time.Hour), slow(t, "slow", 2*time.Second),
			{Name: "off", Err: config.ErrDisabled}, {Name: "broken", Err: broken}, slow(t, "quick", time.Second),
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start, after := time.Now(), map[string]time.Duration{}
		errs, clients := map[string]error{}, map[string]*client.Client{}
		for s, c := range config.Connect(ctx, servers, nil) {
			after[s.Name], errs[s.Name], clients[s.Name] = time.Since(start), s.Err, c
			assert.NotEqual(t, s.Err == nil, c == nil)
		}
		assert.Equal(t, map[string]time.Duration{"broken": 0, "quick": time.Second, "slow": 2 * time.Second, "hangs": time.Minute}, after)
		assert.Equal(t, broken, errs["broken"])
		assert.ErrorIs(t, errs["hangs"], context.DeadlineExceeded)
		assert.ErrorContains(t, errs["hangs"], `server "hangs"`)
		assert.NoError(t, servers[0].Err, "the caller's entries stay as they were")
		for _, name := range []string{"quick", "slow"} {
			_, err := client.Collect(clients[name].Tools(t.Context()))
			require.NoError(t, errors.Join(err, clients[name].Close()), "a client outlives ctx")
		}
	})
}

func TestLeavingTheLoopAbandonsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clients sync.Map
		servers := []config.Server{slow(t, "first", 0), slow(t, "unseen", time.Second), slow(t, "hangs", time.Hour)}
		for _, c := range config.Connect(t.Context(), servers, watching(&clients)) {
			t.Cleanup(func() { c.Close() })
			time.Sleep(time.Minute)
			break
		}
		for name, want := range map[string]error{"first": nil, "unseen": transport.ErrClosed} {
			c, _ := clients.Load(name)
			_, err := client.Collect(c.(*client.Client).Tools(t.Context()))
			assert.ErrorIs(t, err, want, name)
		}
	})
}

func TestToolFilters(t *testing.T) {
	s := server.New("s", "1", nil)
	for _, name := range []string{"a", "b", "c"} {
		server.AddTool(s, mcp.Tool{Name: name}, func(context.Context, struct{}) (string, error) { return name, nil })
	}
	url := mcptest.ServeHTTP(t, s, nil) + "/mcp"
	for filter, want := range map[string]string{
		`"includeTools": null`: "abc", `"includeTools": []`: "", `"includeTools": ["a", "b"], "excludeTools": ["a"]`: "b",
		`"excludeTools": ["a"], "disabledTools": ["c"]`: "b",
	} {
		entry := load(t, "f.json", `{"mcpServers": {"s": {"url": "`+url+`", `+filter+`}}}`)[0]
		for _, revision := range []mcp.Revision{mcp.Latest, mcp.Revision20250618} {
			c, err := client.Connect(t.Context(), entry, &client.Options{Revision: revision})
			require.NoError(t, err)
			listed, called := "", ""
			for tool, err := range c.Tools(t.Context()) {
				require.NoError(t, err)
				listed += tool.Name
			}
			for _, name := range []string{"a", "b", "c"} {
				got, err := client.Call[string](t.Context(), c, name, nil)
				if called += got; err != nil {
					assert.ErrorIs(t, err, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams})
					assert.NotErrorAs(t, err, new(*client.OutcomeUnknownError))
				}
			}
			assert.Equal(t, []string{want, want}, []string{listed, called}, filter)
			require.NoError(t, c.Close())
		}
	}
}
