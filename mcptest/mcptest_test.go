package mcptest_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/mcptest"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newServer() *server.Server {
	s := server.New("test", "1", nil)
	server.AddTool(s, mcp.Tool{Name: "whoami"}, func(ctx context.Context, _ struct{}) (string, error) {
		req := server.Request(ctx)
		return fmt.Sprint(req.Meta.Revision, " ", req.Transport, " ", req.Principal.Key()), nil
	})
	server.AddTool(s, mcp.Tool{Name: "slow"}, func(context.Context, struct{}) (string, error) {
		time.Sleep(5 * time.Minute)
		return "done", nil
	})
	return s
}

func TestEachReachesEveryRevision(t *testing.T) {
	ada := &transport.Principal{Subject: "ada"}
	revisions := map[mcp.Revision]int{}
	mcptest.Each(t, func(t *testing.T, opts *mcptest.Options) {
		opts.Principal = ada
		c := mcptest.Connect(t, newServer(), opts)
		got, err := client.Call[string](t.Context(), c, "whoami", nil)
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprint(opts.Client.Revision, " ", opts.Transport, " ", ada.Key()), got)
		revisions[c.Revision()]++

		_, err = c.Listen(context.Background(), client.Listener{ToolsChanged: func(context.Context) {}})
		require.NoError(t, err, "a listen that is left open must not hold up the cleanup")
	})
	for _, revision := range mcp.Revisions() {
		assert.Equal(t, 2, revisions[revision], revision)
	}
}

func TestDefaultsWorkUnderSynctest(t *testing.T) {
	for want, opts := range map[string]*mcptest.Options{
		"2026-07-28 in-process ": nil,
		"2025-06-18 stdio ":      {Client: client.Options{Revision: mcp.Revision20250618}},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := mcptest.Connect(t, newServer(), opts)
			got, err := client.Call[string](t.Context(), c, "whoami", nil)
			require.NoError(t, err)
			assert.Equal(t, want, got)
			got, err = client.Call[string](t.Context(), c, "slow", nil)
			require.NoError(t, err)
			assert.Equal(t, "done", got)
		})
	}
}

func TestCleanupEndsEverything(t *testing.T) {
	var c *client.Client
	var url string
	t.Run("inner", func(t *testing.T) {
		c, url = mcptest.Connect(t, newServer(), nil), mcptest.ServeHTTP(t, newServer(), nil)
		res, err := http.Get(url + "/readyz")
		require.NoError(t, err)
		res.Body.Close()
		assert.Equal(t, http.StatusOK, res.StatusCode)
	})
	_, err := c.CallTool(t.Context(), "whoami", nil)
	assert.ErrorIs(t, err, client.ErrClosed)
}

// failing records why a helper gave up.
type failing struct {
	testing.TB
	why string
}

func (f *failing) Fatalf(format string, args ...any) {
	f.why = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestConnectFailsTheTest(t *testing.T) {
	for want, opts := range map[string]*mcptest.Options{
		`unknown transport "pigeon"`: {Transport: "pigeon"},
		"does not speak revision":    {Transport: transport.KindInProcess, Client: client.Options{Revision: mcp.Revision20250618}},
	} {
		f := &failing{TB: t}
		var running sync.WaitGroup
		running.Go(func() { mcptest.Connect(f, newServer(), opts) })
		running.Wait()
		assert.Contains(t, f.why, want)
	}
}
