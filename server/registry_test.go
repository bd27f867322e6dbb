package server_test

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func toolPage(t *testing.T, s *server.Server, p *transport.Principal, cursor string) (names []string, next string) {
	var page struct {
		Tools      []mcp.Tool `json:"tools"`
		NextCursor string     `json:"nextCursor"`
	}
	req := from(p, request(t, mcp.MethodListTools, fmt.Sprintf(`{"cursor":%q}`, cursor)))
	require.NoError(t, succeed(t, s, req).Body.Decode(&page))
	for _, tool := range page.Tools {
		names = append(names, tool.Name)
	}
	return names, page.NextCursor
}

func withTools(opts server.Options, names string) *server.Server {
	s := newServer(opts)
	for name := range strings.FieldsSeq(names) {
		addFunc(s, name, says(name))
	}
	return s
}

func TestPagesHoldAcrossReplicasAndChanges(t *testing.T) {
	one, other := withTools(server.Options{PageSize: 2}, "e d c b a"), withTools(server.Options{PageSize: 2}, "a b c d e")
	names, cursor := toolPage(t, one, nil, "")
	assert.Equal(t, []string{"a", "b"}, names)
	assert.Equal(t, "v1.Yg", cursor, "clients keep cursors, so this format must go on working")

	require.True(t, other.RemoveTool("b"))
	names, cursor = toolPage(t, other, nil, cursor)
	assert.Equal(t, []string{"c", "d"}, names)
	names, cursor = toolPage(t, one, nil, cursor)
	assert.Equal(t, []string{"e"}, names)
	assert.Empty(t, cursor)
}

func TestEmptyListsAreCacheableArrays(t *testing.T) {
	s := newServer(server.Options{})
	for method, member := range map[string]string{
		mcp.MethodListTools: "tools", mcp.MethodListPrompts: "prompts",
		mcp.MethodListResources: "resources", mcp.MethodListResourceTemplates: "resourceTemplates",
	} {
		req := request(t, method, "null")
		res := succeed(t, s, req)
		assert.JSONEq(t, `{"resultType":"complete","`+member+`":[],"ttlMs":0,"cacheScope":"private"}`,
			string(res.Message(req).Result.Without("_meta").JSON()))
	}
}

func FuzzCursor(f *testing.F) {
	for _, seed := range []string{`"v1.Yg"`, `""`, `null`, `7`, `"v1."`, `"v2.Yg"`, `"v1.***"`, `{}`} {
		f.Add(seed)
	}
	s := withTools(server.Options{PageSize: 2}, "a b c")
	f.Fuzz(func(t *testing.T, cursor string) {
		params, err := jsonrpc.ParseObject([]byte(`{"cursor":` + cursor + `}`))
		if err != nil {
			return
		}
		res, err := s.Handle(t.Context(), &transport.Request{ID: jsonrpc.IntID(1), Method: mcp.MethodListTools, Params: params}, transport.Discard)
		if err != nil {
			require.ErrorIs(t, err, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams})
			return
		}
		require.LessOrEqual(t, strings.Count(string(res.Body.Get("tools")), `"inputSchema"`), 2)
	})
}

func onlyAliceSeesSecrets(ctx context.Context, f server.Feature) bool {
	return !strings.Contains(f.Name, "secret") || server.Principal(ctx) == alice
}

func TestWhatIsHiddenLooksAbsent(t *testing.T) {
	opts := server.Options{Visible: onlyAliceSeesSecrets, PageSize: 1, Cache: mcp.CacheHint{Scope: mcp.CachePublic}}
	s, bare := withTools(opts, "open secret"), withTools(opts, "open")
	s.AddResource(mcp.Resource{URI: "x://secret"}, reads("hidden"))
	s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: "x://{v}"},
		func(context.Context, string, url.Values) (*mcp.ReadResourceResult, error) {
			return mcp.TextResource("wide"), nil
		})
	s.AddPrompt(mcp.Prompt{Name: "secret"}, func(context.Context, map[string]string) (*mcp.GetPromptResult, error) { return nil, nil })

	names, cursor := toolPage(t, s, bob, "")
	assert.Equal(t, []string{"open"}, names)
	assert.Empty(t, cursor, "a cursor would give away that there is more")
	_, cursor = toolPage(t, s, alice, "")
	assert.NotEmpty(t, cursor)
	assert.Equal(t, mcp.CachePrivate, succeed(t, s, request(t, mcp.MethodListTools, "{}")).Cache.Scope)

	for _, req := range []*transport.Request{
		toolCall(t, "secret", "{}"),
		read(t, "x://secret"),
		request(t, mcp.MethodGetPrompt, `{"name":"secret"}`),
		request(t, mcp.MethodComplete, `{"ref":{"type":"ref/prompt","name":"secret"},"argument":{"name":"a"}}`),
	} {
		succeed(t, s, from(alice, req))
		assert.Equal(t, refusal(t, bare, from(bob, req), jsonrpc.CodeInvalidParams), refusal(t, s, from(bob, req), jsonrpc.CodeInvalidParams))
	}
}

func TestScopes(t *testing.T) {
	s := newServer(server.Options{})
	scopes := []string{"read", "write"}
	addFunc(s, "t", says("ok"), &server.ToolOptions{Scopes: scopes})
	s.AddResource(mcp.Resource{URI: "x://r"}, reads("ok"), &server.FeatureOptions{Scopes: scopes})
	s.AddPrompt(mcp.Prompt{Name: "p"}, func(context.Context, map[string]string) (*mcp.GetPromptResult, error) { return nil, nil },
		&server.FeatureOptions{Scopes: scopes})

	for _, req := range []*transport.Request{
		toolCall(t, "t", "{}"),
		read(t, "x://r"),
		request(t, mcp.MethodGetPrompt, `{"name":"p"}`),
		request(t, mcp.MethodComplete, `{"ref":{"type":"ref/prompt","name":"p"},"argument":{"name":"a"}}`),
		request(t, mcp.MethodListen, `{"notifications":{"resourceSubscriptions":["x://r"]}}`),
	} {
		require.NoError(t, s.Authorize(t.Context(), from(alice, req)))
		for _, p := range []*transport.Principal{bob, nil} {
			refusal(t, s, from(p, req), mcp.CodeInsufficientScope)
			var lacks *transport.ScopeError
			require.ErrorAs(t, s.Authorize(t.Context(), from(p, req)), &lacks)
			assert.Equal(t, scopes, lacks.Scopes)
		}
	}
	assert.NoError(t, s.Authorize(t.Context(), toolCall(t, "unknown", "{}")), "Handle reports that")
}

func TestFeaturesChangeWhileServing(t *testing.T) {
	s := withTools(server.Options{}, "fixed")
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			name := "t" + strconv.Itoa(i)
			for range 50 {
				addFunc(s, name, says(name))
				names, _ := toolPage(t, s, nil, "")
				assert.Contains(t, names, name)
				s.RemoveTool(name)
				names, _ = toolPage(t, s, nil, "")
				assert.NotContains(t, names, name)
				assert.Equal(t, "fixed", text(t, s, toolCall(t, "fixed", "{}")))
			}
		})
	}
	wg.Wait()
}
