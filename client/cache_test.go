package client_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

// counted answers each read with its number, under the hint.
func counted(hint string) script {
	return func(_ context.Context, n int, _ *transport.Request, _ transport.Notifier) (transport.Result, error) {
		return result(fmt.Sprintf(`{"contents":[{"uri":"a://b","text":"%d"}],%s}`, n, hint))
	}
}

const (
	private = `"ttlMs":1000,"cacheScope":"private"`
	public  = `"ttlMs":1000,"cacheScope":"public"`
)

func read(ctx context.Context, t *testing.T, c *client.Client, uri string) string {
	t.Helper()
	res, err := c.ReadResource(ctx, uri)
	require.NoError(t, err)
	return res.Contents[0].Text
}

func TestFreshness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		c, _ := scripted(t, client.Options{}, mcp.MethodReadResource, counted(private))
		first, err := c.ReadResource(ctx, "a://b")
		require.NoError(t, err)
		first.Contents[0].Text = "changed by the caller"

		time.Sleep(999 * time.Millisecond)
		again, err := c.ReadResource(ctx, "a://b")
		require.NoError(t, err)
		assert.Equal(t, "1", again.Contents[0].Text)
		assert.Equal(t, mcp.CacheHint{TTL: time.Millisecond, Scope: mcp.CachePrivate}, again.Cache)
		time.Sleep(time.Millisecond)
		assert.Equal(t, "2", read(ctx, t, c, "a://b"))
		assert.Equal(t, "3", read(ctx, t, c.Using(client.CallOptions{Refresh: true}), "a://b"))
		assert.Equal(t, "3", read(ctx, t, c, "a://b"))

		assert.Equal(t, "4", read(ctx, t, c, "a://c"))
		assert.Equal(t, "5", read(ctx, t, c.Using(client.CallOptions{Meta: mcp.Meta{"x/lang": "fr"}}), "a://b"))
		assert.Equal(t, "3", read(ctx, t, c.Using(client.CallOptions{Meta: mcp.Meta{"traceparent": "00"}}), "a://b"))
		require.NoError(t, c.Close())
		_, err = c.ReadResource(ctx, "a://b")
		assert.ErrorIs(t, err, client.ErrClosed)
	})
}

func TestWhatIsNotCached(t *testing.T) {
	withHeader := func(next transport.Handler) transport.Handler {
		return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
			signed := *req
			signed.SendHeader = http.Header{"Authorization": {"Bearer x"}}
			return next.Handle(ctx, &signed, n)
		})
	}
	for name, tt := range map[string]struct {
		hint string
		opts client.Options
	}{
		"no hint":          {hint: `"other":1`},
		"no time":          {hint: `"ttlMs":0,"cacheScope":"public"`},
		"negative time":    {hint: `"ttlMs":-5,"cacheScope":"public"`},
		"the cache is off": {public, client.Options{CacheSize: -1}},
		"too large":        {public + `,"pad":"` + strings.Repeat("x", 1<<20) + `"`, client.Options{CacheSize: 1 << 20}},
		"its own header":   {private, client.Options{Middleware: []transport.Middleware{withHeader}}},
	} {
		bubble(t, name, func(t *testing.T) {
			c, _ := scripted(t, tt.opts, mcp.MethodReadResource, counted(tt.hint))
			assert.Equal(t, "12", read(t.Context(), t, c, "a://b")+read(t.Context(), t, c, "a://b"))
		})
	}
	bubble(t, "a result that took input", func(t *testing.T) {
		const ask, done = `{"resultType":"input_required","requestState":"s",` + public + `}`, `{"contents":[{"text":"x"}],` + public + `}`
		c, w := scripted(t, client.Options{}, mcp.MethodReadResource, replies(ask, done, ask, done))
		assert.Equal(t, "xx", read(t.Context(), t, c, "a://b")+read(t.Context(), t, c, "a://b"))
		assert.Len(t, w.sent(mcp.MethodReadResource), 4)
	})
	bubble(t, "a tool call", func(t *testing.T) {
		c, w := scripted(t, client.Options{}, mcp.MethodCallTool, counted(public))
		for range 2 {
			_, err := c.Using(client.CallOptions{IdempotencyKey: "k"}).CallTool(t.Context(), "t", nil)
			require.NoError(t, err)
		}
		assert.Len(t, w.sent(mcp.MethodCallTool), 2)
	})
}

// anyCaller hides that a transport has fixed credentials.
type anyCaller struct{ transport.Transport }

func TestPrivateResultsStayWithTheirCaller(t *testing.T) {
	var user string
	identity := func(context.Context) string { return user }
	for name, tt := range map[string]struct {
		hint     string
		identity func(context.Context) string
		want     string
	}{
		"private, callers unknown": {private, nil, "123"},
		"public, callers unknown":  {public, nil, "111"},
		"private":                  {private, identity, "112"},
		"public":                   {public, identity, "111"},
		"an unknown scope":         {`"ttlMs":1000,"cacheScope":"world"`, identity, "112"},
	} {
		bubble(t, name, func(t *testing.T) {
			w := newWire(nil, map[string]script{mcp.MethodReadResource: counted(tt.hint)})
			c, got := connect(t, anyCaller{w}, client.Options{CacheIdentity: tt.identity}), ""
			for _, user = range []string{"ada", "ada", "bob"} {
				got += read(t.Context(), t, c, "a://b")
			}
			assert.Equal(t, tt.want, got)
		})
	}
	bubble(t, "a sign-in during the request", func(t *testing.T) {
		c, _ := scripted(t, client.Options{CacheIdentity: identity}, mcp.MethodReadResource,
			func(ctx context.Context, n int, req *transport.Request, notify transport.Notifier) (transport.Result, error) {
				user = "ada"
				return counted(private)(ctx, n, req, notify)
			})
		for _, want := range []string{"1", "2"} {
			user = ""
			assert.Equal(t, want, read(t.Context(), t, c, "a://b"))
		}
	})
}

func TestEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := scripted(t, client.Options{CacheSize: 250_000}, mcp.MethodReadResource, counted(public+`,"pad":"`+strings.Repeat("x", 100_000)+`"`))
		var got string
		for _, uri := range []string{"a", "b", "a", "c", "a", "b"} {
			got += read(t.Context(), t, c, uri)
		}
		assert.Equal(t, "121314", got)
	})
}

func TestInvalidation(t *testing.T) {
	requests := []struct{ method, params string }{
		{mcp.MethodListTools, `{}`}, {mcp.MethodListPrompts, `{}`}, {mcp.MethodListResourceTemplates, `{}`},
		{mcp.MethodReadResource, `{"uri":"a://dir"}`}, {mcp.MethodReadResource, `{"uri":"a://other"}`},
	}
	for _, tt := range []struct {
		n     transport.Notification
		stale []int
	}{
		{note(mcp.MethodToolsChanged, `{}`), []int{0}},
		{note(mcp.MethodPromptsChanged, `{}`), []int{1}},
		{note(mcp.MethodResourcesChanged, `{}`), []int{2, 3, 4}},
		{note(mcp.MethodResourceUpdated, `{"uri":"a://dir/file"}`), []int{3}},
		{note(mcp.MethodAcknowledged, `{}`), []int{0, 1, 2, 3, 4}},
		{note("notifications/other", `{}`), nil},
	} {
		bubble(t, tt.n.Method, func(t *testing.T) {
			w := newWire(nil, map[string]script{})
			for _, r := range requests {
				w.scripts[r.method] = counted(public)
			}
			c := connect(t, w, client.Options{})
			fetched := func() (which []int) {
				for i, r := range requests {
					before := len(w.sent(r.method))
					require.NoError(t, c.Request(t.Context(), r.method, object(r.params), nil))
					if len(w.sent(r.method)) > before {
						which = append(which, i)
					}
				}
				return which
			}
			require.Len(t, fetched(), len(requests))
			require.NoError(t, w.peer.Notifier.Notify(t.Context(), tt.n))
			assert.Equal(t, tt.stale, fetched())
		})
	}
}

func TestAResultThatRacedAChangeIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := scripted(t, client.Options{}, mcp.MethodReadResource,
			func(ctx context.Context, n int, req *transport.Request, notify transport.Notifier) (transport.Result, error) {
				if n == 1 {
					require.NoError(t, notify.Notify(ctx, note(mcp.MethodResourceUpdated, `{"uri":"a://b"}`)))
				}
				return counted(public)(ctx, n, req, notify)
			})
		ctx := t.Context()
		assert.Equal(t, "122", read(ctx, t, c, "a://b")+read(ctx, t, c, "a://b")+read(ctx, t, c, "a://b"))
	})
}

func TestAnExpiredCursorDropsTheCachedPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := scripted(t, client.Options{}, mcp.MethodListTools,
			replies(`{"tools":[{"name":"a"}],"nextCursor":"old",`+public+`}`, coded(jsonrpc.CodeInvalidParams), page("ab", `null`)))
		got, err := names(c.Tools(t.Context()))
		require.NoError(t, err)
		assert.Equal(t, []string{"a", "b"}, got)
	})
}

func TestARawListenKeepsTheCacheInStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(&server.Options{Cache: mcp.CacheHint{TTL: time.Hour}})
		c := connect(t, newWire(s, nil), client.Options{})
		go func() {
			_, _ = c.Handle(t.Context(), &transport.Request{
				ID: jsonrpc.IntID(1), Method: mcp.MethodListen, Params: object(`{"notifications":{"toolsListChanged":true}}`),
			}, transport.Discard)
		}()
		synctest.Wait()
		_, _ = names(c.Tools(t.Context()))
		s.RemoveTool("echo")
		synctest.Wait()
		got, err := names(c.Tools(t.Context()))
		require.NoError(t, err)
		assert.Empty(t, got)
	})
}
