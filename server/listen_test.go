package server_test

import (
	"context"
	"net/url"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

const toolsChanged = "notifications/tools/list_changed {}"

func updated(uri string) string { return `notifications/resources/updated {"uri":"` + uri + `"}` }

func listenRequest(t *testing.T, filter string) *transport.Request {
	return request(t, mcp.MethodListen, `{"notifications":`+filter+`}`)
}

// listen opens a stream inside a synctest bubble, and returns what it heard since last asked.
func listen(t *testing.T, s *server.Server, p *transport.Principal, filter string) (heard func() []string) {
	synctest.Wait()
	var r recorder
	req, done := from(p, listenRequest(t, filter)), make(chan error)
	go func() {
		_, err := s.Handle(t.Context(), req, &r)
		done <- err
	}()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	heard = func() []string {
		synctest.Wait()
		return r.take()
	}
	require.Equal(t, []string{`notifications/subscriptions/acknowledged {"notifications":` + filter + `}`}, heard())
	return heard
}

func TestListenersHearOnlyWhatTheyAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(server.Options{})
		tools := listen(t, s, nil, `{"toolsListChanged":true}`)
		others := listen(t, s, nil, `{"promptsListChanged":true,"resourcesListChanged":true}`)
		one := listen(t, s, nil, `{"resourceSubscriptions":["x://1","x://1"]}`)
		nothing := listen(t, s, nil, `{}`)

		addFunc(s, "t", says(""))
		s.AddPrompt(mcp.Prompt{Name: "p"}, func(context.Context, map[string]string) (*mcp.GetPromptResult, error) { return nil, nil })
		s.AddResource(mcp.Resource{URI: "x://1"}, reads(""))
		s.ResourceUpdated("x://1")
		s.ResourceUpdated("x://2")
		assert.Equal(t, []string{toolsChanged}, tools())
		assert.Equal(t, []string{"notifications/prompts/list_changed {}", "notifications/resources/list_changed {}"}, others())
		assert.Equal(t, []string{updated("x://1")}, one())
		assert.Empty(t, nothing())

		s.RemoveTool("absent")
		assert.Empty(t, tools())
	})
}

func TestUpdatesOfHiddenResourcesStayHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(server.Options{Visible: onlyAliceSeesSecrets})
		const filter = `{"resourceSubscriptions":["x://secret/1","x://later"]}`
		s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: "x://secret/{v}"},
			func(context.Context, string, url.Values) (*mcp.ReadResourceResult, error) { return nil, nil })
		allowed, denied := listen(t, s, alice, filter), listen(t, s, bob, filter)
		s.AddResource(mcp.Resource{URI: "x://later"}, reads(""), &server.FeatureOptions{Scopes: []string{"write"}})
		s.ResourceUpdated("x://secret/1")
		s.ResourceUpdated("x://later")
		assert.Equal(t, []string{updated("x://secret/1"), updated("x://later")}, allowed())
		assert.Empty(t, denied())
	})
}

func TestAStalledListenerIsClosedAndDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(server.Options{MaxPendingChanges: 4})
		const filter = `{"resourceSubscriptions":["x://1"]}`
		resume, done := make(chan struct{}), make(chan error)
		stalled := transport.NotifierFunc(func(_ context.Context, n transport.Notification) error {
			if n.Method != mcp.MethodAcknowledged {
				<-resume
			}
			return nil
		})
		req := listenRequest(t, filter)
		go func() {
			_, err := s.Handle(t.Context(), req, stalled)
			done <- err
		}()
		healthy := listen(t, s, nil, filter)
		for range 100 {
			s.ResourceUpdated("x://1")
			require.Len(t, healthy(), 1)
		}
		close(resume)
		assert.ErrorContains(t, <-done, "MaxPendingChanges")
	})
}

func TestListenLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(server.Options{MaxSubscriptions: 2, MaxURIBytes: 8})
		listen(t, s, nil, `{"resourceSubscriptions":["x://1234","x://2"]}`)
		for filter, cause := range map[string]string{
			`{"resourceSubscriptions":["a","b","c"]}`: "MaxSubscriptions",
			`{"resourceSubscriptions":["x://12345"]}`: "MaxURIBytes",
			`{"resourceSubscriptions":[""]}`:          "MaxURIBytes",
			`{"toolsListChanged":"yes"}`:              "toolsListChanged",
		} {
			assert.Contains(t, refusal(t, s, listenRequest(t, filter), jsonrpc.CodeInvalidParams).Message, cause)
		}
	})
}

func TestChangesReachEveryReplicaOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := state.NewMemory(nil)
		one, other := newServer(server.Options{Store: store}), newServer(server.Options{Store: store})
		stranger := server.New("another", "1", &server.Options{Store: store})
		const filter = `{"resourceSubscriptions":["x://1"]}`
		near, far, unrelated := listen(t, one, nil, filter), listen(t, other, nil, filter), listen(t, stranger, nil, filter)
		one.ResourceUpdated("x://1")
		assert.Equal(t, []string{updated("x://1")}, near())
		assert.Equal(t, []string{updated("x://1")}, far())
		assert.Empty(t, unrelated())
	})
}

func TestChangesDuringAnOutageAreMadeUpFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := state.NewMemory(nil)
		cut := &link{Store: store}
		one, other := newServer(server.Options{Store: cut}), newServer(server.Options{Store: store})
		far := listen(t, other, nil, `{"toolsListChanged":true,"resourceSubscriptions":["x://1"]}`)

		cut.down.Store(true)
		refusal(t, one, listenRequest(t, "{}"), mcp.CodeUnavailable)
		for i := range 10_000 {
			one.ResourceUpdated("x://" + strconv.Itoa(i))
		}
		time.Sleep(time.Minute)
		assert.Empty(t, far())

		cut.down.Store(false)
		time.Sleep(time.Second)
		assert.ElementsMatch(t, []string{toolsChanged, updated("x://1")}, far())
	})
}

// A gappyStore lets a test say that a subscription was broken.
type gappyStore struct {
	state.Store
	deliver func(state.Message)
}

func (g *gappyStore) Subscribe(_ context.Context, _ string, f func(state.Message)) (func(), error) {
	g.deliver = f
	return func() {}, nil
}

func TestListenersLearnOfAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &gappyStore{Store: state.NewMemory(nil)}
		heard := listen(t, newServer(server.Options{Store: store}), nil, `{"toolsListChanged":true}`)
		for _, m := range []state.Message{
			{Gap: true},
			{Data: []byte("not a bulletin")},
			// Replicas of two releases run side by side, so this format must go on working.
			{Data: []byte(`{"from":"other","changes":[{"method":"notifications/tools/list_changed"}]}`)},
		} {
			store.deliver(m)
			assert.Equal(t, []string{toolsChanged}, heard())
		}
	})
}
