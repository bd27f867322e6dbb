package auth_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
	"github.com/towpath-mcp/towpath/transport"
)

// serveMCP puts s behind the guard, with HTTP+SSE at /sse.
func (w *world) serveMCP(s *server.Server) {
	guard := w.guard(auth.GuardOptions{Scopes: []string{"read"}})
	h := streamablehttp.NewHandler(s, &streamablehttp.Options{Auth: guard.Protect})
	mux := http.NewServeMux()
	mux.Handle("/", h)
	mux.Handle("/mcp/sse", h.SSE(""))
	w.serve(serverURL, mux)
	w.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		assert.NoError(w.t, h.Shutdown(ctx))
	})
}

func (w *world) connect(t transport.Transport, opts client.Options) *client.Client {
	c, err := client.Connect(w.t.Context(), t, &opts)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { c.Close() })
	return c
}

// inEachRevision runs a test with a way to connect a client that signs in.
func inEachRevision(t *testing.T, test func(t *testing.T, w *world, connect func() *client.Client)) {
	for _, revision := range mcp.Revisions() {
		runInWorld(t, string(revision), func(t *testing.T, w *world) {
			test(t, w, func() *client.Client {
				dial := &streamablehttp.Transport{URL: serverURL, HTTPClient: w.transport(auth.TransportOptions{}).Client()}
				if revision == mcp.Revision20241105 {
					dial.URL, dial.SSE = serverURL+"/sse", streamablehttp.SSEOnly
				}
				return w.connect(dial, client.Options{Revision: revision})
			})
		})
	}
}

func whoami(ctx context.Context, _ struct{}) (string, error) {
	who := server.Principal(ctx)
	return fmt.Sprint(who.Subject, " ", who.Scopes), nil
}

func TestStepUpForEachKindOfFeature(t *testing.T) {
	inEachRevision(t, func(t *testing.T, w *world, connect func() *client.Client) {
		s, runs := server.New("s", "1", nil), 0
		server.AddTool(s, mcp.Tool{Name: "open"}, whoami)
		server.AddTool(s, mcp.Tool{Name: "scoped"}, func(ctx context.Context, in struct{}) (string, error) {
			runs++
			return whoami(ctx, in)
		}, &server.ToolOptions{Scopes: []string{"tool"}})
		s.AddPrompt(mcp.Prompt{Name: "scoped"}, func(context.Context, map[string]string) (*mcp.GetPromptResult, error) {
			return mcp.TextPrompt("prompt"), nil
		}, &server.FeatureOptions{Scopes: []string{"prompt"}})
		s.AddResource(mcp.Resource{URI: "x:scoped", Name: "scoped"}, func(context.Context, string) (*mcp.ReadResourceResult, error) {
			return mcp.TextResource("resource"), nil
		}, &server.FeatureOptions{Scopes: []string{"resource"}})
		w.serveMCP(s)
		c, ctx := connect(), t.Context()

		assert.Equal(t, "alice [read]", must(c.CallTool(ctx, "open", nil)).Text())
		assert.Equal(t, "alice [read tool]", must(c.CallTool(ctx, "scoped", nil)).Text())
		assert.Len(t, must(c.GetPrompt(ctx, "scoped", nil)).Messages, 1)
		assert.Len(t, must(c.ReadResource(ctx, "x:scoped")).Contents, 1)
		assert.Equal(t, []string{"read", "read tool", "prompt read tool", "prompt read resource tool"}, w.issuer.asked("scope"))

		must(connect().Listen(ctx, client.Listener{Resources: []string{"x:scoped"}, ResourceUpdated: func(context.Context, string) {}}))
		assert.Equal(t, []string{"read", "read resource"}, w.issuer.asked("scope")[4:], "a subscription needs the resource's scopes")

		w.issuer.withheld = "tool"
		_, err := connect().CallTool(ctx, "scoped", nil)
		assert.ErrorIs(t, err, auth.ErrInsufficientScope)
		assert.Equal(t, 1, runs)
	})
}

func TestListenGoesOnAcrossTokens(t *testing.T) {
	inEachRevision(t, func(t *testing.T, w *world, connect func() *client.Client) {
		s := server.New("s", "1", nil)
		server.AddTool(s, mcp.Tool{Name: "first"}, whoami)
		w.issuer.ttl = 5 * time.Minute
		w.serveMCP(s)
		var changes, gaps atomic.Int32
		c := connect()
		must(c.Listen(t.Context(), client.Listener{
			ToolsChanged: func(context.Context) { changes.Add(1) }, Missed: func(context.Context) { gaps.Add(1) },
		}))
		time.Sleep(7 * time.Minute)
		before := changes.Load()
		server.AddTool(s, mcp.Tool{Name: "second"}, whoami)
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, before+1, changes.Load())
		assert.Positive(t, before+gaps.Load(), "the application hears of the gap")
		assert.Equal(t, []string{"authorization_code", "refresh_token"}, w.issuer.sent("grant_type"))
	})
}

func TestRefreshBlipIsNotALostCall(t *testing.T) {
	inEachRevision(t, func(t *testing.T, w *world, connect func() *client.Client) {
		s := server.New("s", "1", nil)
		server.AddTool(s, mcp.Tool{Name: "charge"}, whoami)
		w.serveMCP(s)
		over := time.Now().Add(time.Hour + time.Second)
		w.issuer.onToken(func(_ http.ResponseWriter, r *http.Request) bool {
			if r.PostForm.Has("refresh_token") && time.Now().Before(over) {
				panic(http.ErrAbortHandler)
			}
			return false
		})
		c := connect()
		time.Sleep(time.Hour + time.Millisecond)
		res, err := c.CallTool(t.Context(), "charge", nil)
		require.NoError(t, err)
		assert.Equal(t, "alice [read]", res.Text())
		assert.Len(t, w.issuer.signIns, 1)
	})
}
