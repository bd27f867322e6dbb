package client_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/mcptest"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

// A journal keeps what a listener hears.
type journal struct {
	mu    sync.Mutex
	heard []string
}

func (j *journal) add(_ context.Context, what string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.heard = append(j.heard, what)
}

func (j *journal) on(what string) func(context.Context) {
	return func(ctx context.Context) { j.add(ctx, what) }
}

// take returns what was heard once all is still.
func (j *journal) take() (heard []string) {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	heard, j.heard = j.heard, nil
	return heard
}

func (j *journal) listener() client.Listener {
	return client.Listener{
		ToolsChanged: j.on("tools"), PromptsChanged: j.on("prompts"), ResourcesChanged: j.on("resources"),
		Resources: []string{"t://1"}, ResourceUpdated: j.add,
	}
}

// streams acknowledges a listen for each nil or lost outcome, and ends it so
// after a second. Other outcomes refuse it. The listen after the last stays open.
func streams(w *wire, outcomes ...error) script {
	return func(ctx context.Context, n int, _ *transport.Request, notify transport.Notifier) (transport.Result, error) {
		if n <= len(outcomes) && outcomes[n-1] != nil && !errors.Is(outcomes[n-1], transport.ErrLost) {
			return transport.Result{}, outcomes[n-1]
		}
		_ = notify.Notify(ctx, note(mcp.MethodAcknowledged, `{"notifications":{"toolsListChanged":true}}`))
		if n > len(outcomes) {
			return w.hang(ctx)
		}
		time.Sleep(time.Second)
		return transport.Result{}, outcomes[n-1]
	}
}

func listening(t *testing.T, l client.Listener, outcomes ...error) (*client.Subscription, *wire, error) {
	w := newWire(nil, map[string]script{})
	w.scripts[mcp.MethodListen] = streams(w, outcomes...)
	sub, err := connect(t, w, client.Options{Timeout: time.Second / 2}).Listen(t.Context(), l)
	return sub, w, err
}

func TestListen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, j := newServer(nil), new(journal)
		sub, err := connect(t, newWire(s, nil), client.Options{}).Listen(t.Context(), j.listener())
		require.NoError(t, err)
		assert.Equal(t, mcp.SubscriptionFilter{
			ToolsListChanged: true, PromptsListChanged: true, ResourcesListChanged: true, ResourceSubscriptions: []string{"t://1"},
		}, sub.Accepted())
		assert.Empty(t, j.take())

		s.RemoveTool("echo")
		s.AddPrompt(mcp.Prompt{Name: "p"}, func(context.Context, map[string]string) (*mcp.GetPromptResult, error) { return nil, nil })
		s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: "t://{id}", Name: "t"}, readTemplate)
		s.ResourceUpdated("t://2")
		s.ResourceUpdated("t://1")
		assert.ElementsMatch(t, []string{"tools", "prompts", "resources", "t://1"}, j.take())

		sub.Close()
		s.ResourceUpdated("t://1")
		assert.NoError(t, sub.Wait())
		assert.Empty(t, j.take())
	})
}

func TestListenForAnExtension(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := new(journal)
		_, w, err := listening(t, client.Listener{
			Filter:       object(`{"taskIds":["a"]}`),
			Notification: func(ctx context.Context, n transport.Notification) { j.add(ctx, n.Method) },
		})
		require.NoError(t, err)
		assert.JSONEq(t, `{"taskIds":["a"]}`, string(w.sent(mcp.MethodListen)[0].Params.Get("notifications")))
		assert.Equal(t, []string{mcp.MethodAcknowledged}, j.take())
	})
}

func TestAListenReopens(t *testing.T) {
	for name, outcomes := range map[string][]error{
		"after a shutdown":    {nil},
		"after a lost stream": {transport.ErrLost},
		"after a long outage": append([]error{nil}, slices.Repeat([]error{transport.ErrNotSent, coded(mcp.CodeUnavailable), errors.New("401")}, 30)...),
		"once it has opened":  {transport.ErrNotSent, coded(mcp.CodeUnavailable), nil},
	} {
		bubble(t, name, func(t *testing.T) {
			j, other := new(journal), new(journal)
			_, w, err := listening(t, j.listener(), outcomes...)
			require.NoError(t, err)
			withMissed := other.listener()
			withMissed.Missed = other.on("missed")
			_, _, err = listening(t, withMissed, outcomes...)
			require.NoError(t, err)

			time.Sleep(time.Hour)
			assert.Equal(t, []string{"tools", "prompts", "resources", "t://1"}, j.take())
			assert.Equal(t, []string{"missed"}, other.take())
			assert.Len(t, w.sent(mcp.MethodListen), len(outcomes)+1, "the timeout leaves an open listen alone")
		})
	}
}

func TestAStreamThatKeepsEndingIsReopenedSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub, w, err := listening(t, client.Listener{}, make([]error, 1000)...)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Less(t, len(w.sent(mcp.MethodListen)), 25)
		sub.Close()
		assert.NoError(t, sub.Wait())
	})
}

func TestAListenThatIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := coded(jsonrpc.CodeMethodNotFound)
		_, _, err := listening(t, client.Listener{}, refusal)
		assert.ErrorIs(t, err, refusal)

		sub, _, err := listening(t, client.Listener{}, nil, refusal)
		require.NoError(t, err)
		assert.ErrorIs(t, sub.Wait(), refusal)

		c, _ := scripted(t, client.Options{}, mcp.MethodListen, replies(`{}`))
		_, err = c.Listen(t.Context(), client.Listener{})
		assert.ErrorIs(t, err, client.ErrInvalidResult)
		require.NoError(t, c.Close())
		_, err = c.Listen(t.Context(), client.Listener{})
		assert.ErrorIs(t, err, client.ErrClosed)
	})
}

func TestACallbackMayEndItsSubscription(t *testing.T) {
	for _, want := range []error{context.Canceled, client.ErrClosed} {
		bubble(t, want.Error(), func(t *testing.T) {
			s := newServer(nil)
			c := connect(t, newWire(s, nil), client.Options{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			sub, err := c.Listen(ctx, client.Listener{ToolsChanged: func(ctx context.Context) {
				map[error]func(){context.Canceled: cancel, client.ErrClosed: func() { _ = c.Close() }}[want]()
				<-ctx.Done()
			}})
			require.NoError(t, err)
			s.RemoveTool("echo")
			assert.ErrorIs(t, sub.Wait(), want)
		})
	}
}

func TestListingInsideListChanged(t *testing.T) {
	mcptest.Each(t, func(t *testing.T, opts *mcptest.Options) {
		s := newServer(&server.Options{Cache: mcp.CacheHint{TTL: time.Hour}})
		c, seen := mcptest.Connect(t, s, opts), make(chan []string, 8)
		list := func(ctx context.Context) {
			got, _ := names(c.Tools(ctx))
			seen <- got
		}
		_, err := c.Listen(t.Context(), client.Listener{ToolsChanged: list})
		require.NoError(t, err)
		list(t.Context())
		assert.Equal(t, []string{"echo"}, <-seen)
		server.AddTool(s, mcp.Tool{Name: "new"}, echo)
		select {
		case got := <-seen:
			assert.Equal(t, []string{"echo", "new"}, got)
		case <-time.After(10 * time.Second):
			t.Fatal("no change was heard of")
		}
	})
}
