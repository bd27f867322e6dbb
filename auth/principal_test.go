package auth_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/internal/testkit"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// A caller speaks MCP by hand, as one principal.
type caller struct {
	*world
	token string
}

func (w *world) as(subject string) caller { return caller{w, w.issuer.token(object{"sub": subject})} }

// A stream is a response that is read in the background.
type stream struct {
	status int
	header http.Header
	testkit.Buffer
	ended chan struct{}
}

// open returns once the server has nothing more to do.
func (c caller) open(method, address, body string, header ...string) *stream {
	req := must(http.NewRequestWithContext(c.t.Context(), method, address, strings.NewReader(body)))
	req.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/json"}}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := c.base.RoundTrip(req) //nolint:bodyclose // the reader does
	require.NoError(c.t, err)
	s := &stream{status: resp.StatusCode, header: resp.Header, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		defer resp.Body.Close()
		_, _ = io.Copy(s, resp.Body)
	}()
	time.Sleep(time.Second)
	synctest.Wait()
	return s
}

// find returns the first group of the first match in what has come so far.
func (s *stream) find(t *testing.T, pattern string) string {
	match := regexp.MustCompile(pattern).FindStringSubmatch(s.String())
	require.NotNil(t, match, "%s in %s", pattern, s.String())
	return match[1]
}

func message(id any, method string, params object) string {
	return string(must(json.Marshal(with(object{"jsonrpc": "2.0", "method": method, "params": params}, object{"id": id}))))
}

// request makes a request of the current revision.
func (c caller) request(method string, params object, header ...string) *stream {
	params["_meta"] = object{
		"io.modelcontextprotocol/protocolVersion": mcp.Latest, "io.modelcontextprotocol/clientCapabilities": object{"elicitation": object{}},
	}
	header = append(header, "MCP-Protocol-Version", string(mcp.Latest), "Mcp-Method", method)
	if name, ok := params["name"].(string); ok {
		header = append(header, "Mcp-Name", name)
	}
	return c.open(http.MethodPost, serverURL, message(1, method, params), header...)
}

func initialize(revision mcp.Revision) string {
	return message(0, "initialize", object{
		"protocolVersion": revision, "capabilities": object{"elicitation": object{}}, "clientInfo": object{"name": "c", "version": "1"},
	})
}

// session returns the header of a new session.
func (c caller) session(revision mcp.Revision) []string {
	id := c.open(http.MethodPost, serverURL, initialize(revision)).header.Get("Mcp-Session-Id")
	require.NotEmpty(c.t, id)
	return []string{"Mcp-Session-Id", id}
}

// withTwo runs a test with two principals of a server that keeps things for its callers.
func withTwo(t *testing.T, test func(t *testing.T, s *server.Server, alice, bob caller)) {
	inWorld(t, func(t *testing.T, w *world) {
		s := server.New("s", "1", nil)
		owner := func(ctx context.Context) string { return "secret of " + server.Principal(ctx).Subject }
		handles := server.NewHandles[string](s, "note", 0)
		server.AddTool(s, mcp.Tool{Name: "note"}, func(ctx context.Context, in struct {
			Handle string `json:"handle,omitempty"`
		}) (string, error) {
			if in.Handle == "" {
				return handles.Create(ctx, owner(ctx))
			}
			return handles.Get(ctx, in.Handle)
		})
		server.AddTool(s, mcp.Tool{Name: "ask"}, func(ctx context.Context, _ struct{}) (string, error) {
			kept, _ := server.Remember(ctx, "kept", func() (string, error) { return owner(ctx), nil })
			answer, err := server.Ask[struct {
				Word string `json:"word"`
			}](ctx, "word", "Say a word")
			return kept + ", " + answer.Word, err
		})
		runs := 0
		server.AddTool(s, mcp.Tool{Name: "once"}, func(ctx context.Context, _ struct{}) (string, error) {
			runs++
			return fmt.Sprint(owner(ctx), ", run ", runs), nil
		}, &server.ToolOptions{Deduplicate: true})
		s.AddResource(mcp.Resource{URI: "x:mine", Name: "mine"}, func(ctx context.Context, _ string) (*mcp.ReadResourceResult, error) {
			res := mcp.TextResource(owner(ctx))
			res.Cache = mcp.CacheHint{TTL: time.Hour, Scope: mcp.CachePrivate}
			return res, nil
		})
		w.serveMCP(s)
		test(t, s, w.as("alice"), w.as("bob"))
	})
}

func TestHandleIsBoundToItsPrincipal(t *testing.T) {
	withTwo(t, func(t *testing.T, _ *server.Server, alice, bob caller) {
		handle := alice.request("tools/call", object{"name": "note"}).find(t, `"text":"([^"]+)"`)
		use := object{"name": "note", "arguments": object{"handle": handle}}
		assert.Contains(t, bob.request("tools/call", use).String(), server.ErrUnknownHandle.Error())
		assert.Contains(t, alice.as("alice").request("tools/call", use).String(), "secret of alice", "a new token is the same principal")

		machine := caller{alice.world, alice.issuer.token(object{"sub": nil, "client_id": "alice"})}
		assert.Contains(t, machine.request("tools/call", use).String(), server.ErrUnknownHandle.Error())
	})
}

func TestSealedStateIsBoundToItsPrincipal(t *testing.T) {
	withTwo(t, func(t *testing.T, _ *server.Server, alice, bob caller) {
		again := object{
			"name":           "ask",
			"requestState":   alice.request("tools/call", object{"name": "ask"}).find(t, `"requestState":"([^"]+)"`),
			"inputResponses": object{"word": object{"action": "accept", "content": object{"word": "hello"}}},
		}
		stolen := bob.request("tools/call", again).String()
		assert.Contains(t, stolen, `"code":-32602`)
		assert.NotContains(t, stolen, "secret of")
		assert.Contains(t, alice.request("tools/call", again).String(), "secret of alice, hello")
	})
}

func TestStoredResultIsBoundToItsPrincipal(t *testing.T) {
	withTwo(t, func(t *testing.T, _ *server.Server, alice, bob caller) {
		call := func(c caller) string {
			return c.request("tools/call", object{"name": "once"}, "Idempotency-Key", "k").String()
		}
		assert.Contains(t, call(alice), "secret of alice, run 1")
		assert.Contains(t, call(bob), "secret of bob, run 2")
		assert.Contains(t, call(alice), "secret of alice, run 1")
	})
}

// A switchingTransport acts for one caller after another.
type switchingTransport struct{ caller }

func (s *switchingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+s.token)
	return s.base.RoundTrip(r)
}

func TestPrivateResultIsNotCachedForAnotherPrincipal(t *testing.T) {
	withTwo(t, func(t *testing.T, _ *server.Server, alice, bob caller) {
		acting := &switchingTransport{alice}
		c := alice.connect(&streamablehttp.Transport{URL: serverURL, HTTPClient: &http.Client{Transport: acting}}, client.Options{})
		assert.Contains(t, string(must(json.Marshal(must(c.ReadResource(t.Context(), "x:mine"))))), "secret of alice")
		acting.caller = bob
		assert.Contains(t, string(must(json.Marshal(must(c.ReadResource(t.Context(), "x:mine"))))), "secret of bob")
	})
}

func TestSessionIsBoundToItsPrincipal(t *testing.T) {
	withTwo(t, func(t *testing.T, s *server.Server, alice, bob caller) {
		session := alice.session(mcp.Revision20251125)
		post := func(c caller, body string) *stream { return c.open(http.MethodPost, serverURL, body, session...) }
		post(alice, message(1, "resources/subscribe", object{"uri": "x:mine"}))
		changes := alice.open(http.MethodGet, serverURL, "", session...)
		call := post(alice, message(2, "tools/call", object{"name": "ask"}))
		answer := func(word string) string {
			id := call.find(t, `"id":("[^"]+"|\d+),"method":"elicitation/create"`)
			return `{"jsonrpc":"2.0","id":` + id + `,"result":{"action":"accept","content":{"word":"` + word + `"}}}`
		}
		resume := append([]string{"Last-Event-ID", call.find(t, `(?m)^id: ?(\S+)`)}, session...)

		// With all of her ids, Bob tries to listen, resume, answer, cancel and end.
		overheard := bob.open(http.MethodGet, serverURL, "", session...)
		s.ResourceUpdated("x:mine")
		post(bob, answer("bob's"))
		post(bob, message(nil, "notifications/cancelled", object{"requestId": 2}))
		post(alice, answer("hers"))
		replayed := bob.open(http.MethodGet, serverURL, "", resume...)
		bob.open(http.MethodDelete, serverURL, "", session...)

		assert.Contains(t, changes.String(), "x:mine")
		assert.NotContains(t, overheard.String(), "x:mine")
		assert.Contains(t, call.String(), "secret of alice, hers")
		assert.GreaterOrEqual(t, replayed.status, 400)
		assert.NotContains(t, replayed.String(), "secret of")
		assert.Contains(t, alice.open(http.MethodGet, serverURL, "", resume...).String(), "secret of alice, hers")
		assert.Equal(t, 200, post(alice, message(3, "ping", object{})).status)
	})
}

func TestSSEStreamIsBoundToItsPrincipal(t *testing.T) {
	withTwo(t, func(t *testing.T, _ *server.Server, alice, bob caller) {
		events := alice.open(http.MethodGet, serverURL+"/sse", "")
		endpoint := serverURL + "/sse" + events.find(t, `data: ?(\S+)`)
		alice.open(http.MethodPost, endpoint, initialize(mcp.Revision20241105))
		call := message(1, "tools/call", object{"name": "once"})
		assert.Equal(t, 404, bob.open(http.MethodPost, endpoint, call).status)
		assert.Equal(t, 202, alice.open(http.MethodPost, endpoint, call).status)
		assert.Contains(t, events.String(), "secret of alice, run 1")
		assert.NotContains(t, events.String(), "bob")
	})
}

func TestStreamEndsWhenItsTokenExpires(t *testing.T) {
	for name, open := range map[string]func(caller) *stream{
		"listen": func(c caller) *stream {
			return c.request("subscriptions/listen", object{"notifications": object{"toolsListChanged": true}})
		},
		"2025-03-26": func(c caller) *stream {
			return c.open(http.MethodGet, serverURL, "", c.session(mcp.Revision20250326)...)
		},
		"2025-11-25": func(c caller) *stream {
			return c.open(http.MethodGet, serverURL, "", c.session(mcp.Revision20251125)...)
		},
		"HTTP+SSE": func(c caller) *stream { return c.open(http.MethodGet, serverURL+"/sse", "") },
	} {
		t.Run(name, func(t *testing.T) {
			withTwo(t, func(t *testing.T, _ *server.Server, alice, _ caller) {
				expiry := time.Now().Add(time.Hour)
				s := open(alice)
				require.Equal(t, 200, s.status)
				select {
				case <-s.ended:
				case <-time.After(2 * time.Hour):
				}
				assert.Zero(t, time.Since(expiry))
				assert.NotContains(t, alice.log.String(), alice.token)
			})
		})
	}
}
