package server_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func read(t *testing.T, uri string) *transport.Request {
	return request(t, mcp.MethodReadResource, fmt.Sprintf(`{"uri":%q}`, uri))
}

func TestPrompts(t *testing.T) {
	s := newServer(server.Options{})
	s.AddPrompt(mcp.Prompt{Name: "p", Arguments: []mcp.PromptArgument{{Name: "who", Required: true}, {Name: "how"}}},
		func(_ context.Context, args map[string]string) (*mcp.GetPromptResult, error) {
			switch args["how"] {
			case "fail":
				return nil, errors.New("no luck")
			case "hollow":
				return &mcp.GetPromptResult{Messages: []mcp.PromptMessage{{}}}, nil
			case "nothing":
				return nil, nil
			}
			res := mcp.TextPrompt("greet " + args["who"])
			res.Description = "a greeting"
			return res, nil
		})
	get := func(arguments string) *transport.Request {
		return request(t, mcp.MethodGetPrompt, `{"name":"p","arguments":`+arguments+`}`)
	}
	assert.JSONEq(t, `{"description":"a greeting","messages":[{"role":"user","content":{"type":"text","text":"greet x"}}]}`,
		body(t, s, get(`{"who":"x","how":null}`)))
	assert.JSONEq(t, `{"messages":[]}`, body(t, s, get(`{"who":"","how":"nothing"}`)))
	assert.Contains(t, refusal(t, s, get(`null`), jsonrpc.CodeInvalidParams).Message, `"who" is required`)
	assert.Contains(t, refusal(t, s, get(`{"who":1}`), jsonrpc.CodeInvalidParams).Message, `"who" must be a string`)
	refusal(t, s, get(`{"who":"x","how":"fail"}`), jsonrpc.CodeInternalError)
	refusal(t, s, get(`{"who":"x","how":"hollow"}`), jsonrpc.CodeInternalError)

	assert.True(t, s.RemovePrompt("p"))
	refusal(t, s, get(`{"who":"x"}`), jsonrpc.CodeInvalidParams)
	assert.Panics(t, func() { s.AddPrompt(mcp.Prompt{Name: "q"}, nil) })
}

func TestResources(t *testing.T) {
	s := newServer(server.Options{MaxURIBytes: 64})
	template := func(pattern string) {
		s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: pattern, MIMEType: "text/plain"},
			func(_ context.Context, _ string, vars url.Values) (*mcp.ReadResourceResult, error) {
				switch vars.Get("v") {
				case "gone":
					return nil, fmt.Errorf("opening: %w", fs.ErrNotExist)
				case "nil":
					return nil, nil
				}
				return mcp.TextResource(pattern + " " + vars.Get("v")), nil
			})
	}
	template("x://{+v}")
	template("x://users/{v}")
	s.AddResource(mcp.Resource{URI: "x://users/me", MIMEType: "text/plain"}, reads("fixed"))
	s.AddResource(mcp.Resource{URI: "y://blob"}, func(context.Context, string) (*mcp.ReadResourceResult, error) {
		res := mcp.BlobResource(nil)
		res.Cache = mcp.CacheHint{TTL: time.Minute, Scope: mcp.CachePublic}
		return res, nil
	})

	for uri, want := range map[string]string{
		"x://users/me":    "fixed",
		"x://users/a%20b": "x://users/{v} a b",
		"x://other/path":  "x://{+v} other/path",
	} {
		res := succeed(t, s, read(t, uri))
		assert.JSONEq(t, fmt.Sprintf(`{"contents":[{"uri":%q,"mimeType":"text/plain","text":%q}]}`, uri, want), string(res.Body.JSON()))
		assert.Equal(t, mcp.CacheHint{Scope: mcp.CachePrivate}, res.Cache)
	}
	blob := succeed(t, s, read(t, "y://blob"))
	assert.JSONEq(t, `{"contents":[{"uri":"y://blob","blob":""}]}`, string(blob.Body.JSON()))
	assert.Equal(t, mcp.CacheHint{TTL: time.Minute, Scope: mcp.CachePublic}, blob.Cache)

	for _, uri := range []string{"z://none", "x://gone", "x://nil"} {
		assert.JSONEq(t, fmt.Sprintf(`{"uri":%q}`, uri), string(refusal(t, s, read(t, uri), jsonrpc.CodeInvalidParams).Data))
	}
	succeed(t, s, read(t, "x://"+strings.Repeat("a", 60)))
	assert.Contains(t, refusal(t, s, read(t, "x://"+strings.Repeat("a", 1<<20)), jsonrpc.CodeInvalidParams).Message, "MaxURIBytes")

	assert.True(t, s.RemoveResource("x://users/me"))
	assert.True(t, s.RemoveResourceTemplate("x://users/{v}"))
	assert.Contains(t, body(t, s, read(t, "x://users/me")), "x://{+v} users/me")
	assert.Panics(t, func() { template("x://{unclosed") })
}

func TestCompletion(t *testing.T) {
	s := newServer(server.Options{})
	opts := &server.FeatureOptions{Complete: func(_ context.Context, p mcp.CompleteParams) ([]string, error) {
		n, err := strconv.Atoi(p.Argument.Value)
		values := make([]string, n)
		for i := range values {
			values[i] = p.Context.Arguments["prefix"] + strconv.Itoa(i)
		}
		return values, err
	}}
	s.AddPrompt(mcp.Prompt{Name: "p"}, func(context.Context, map[string]string) (*mcp.GetPromptResult, error) { return nil, nil }, opts)
	s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: "x://{v}"},
		func(context.Context, string, url.Values) (*mcp.ReadResourceResult, error) { return nil, nil }, opts)
	s.AddResource(mcp.Resource{URI: "x://plain"}, reads(""))
	complete := func(ref, value string) *transport.Request {
		return request(t, mcp.MethodComplete, `{"ref":`+ref+`,"argument":{"name":"v","value":"`+value+`"}}`)
	}
	const prompt = `{"type":"ref/prompt","name":"p"}`

	assert.JSONEq(t, `{"completion":{"values":["a0","a1"],"total":2}}`,
		body(t, s, with(complete(prompt, "2"), "context", `{"arguments":{"prefix":"a"}}`)))
	assert.JSONEq(t, `{"completion":{"values":[]}}`, body(t, s, complete(`{"type":"ref/resource","uri":"x://plain"}`, "")))
	var long struct {
		Completion mcp.Completion `json:"completion"`
	}
	require.NoError(t, succeed(t, s, complete(`{"type":"ref/resource","uri":"x://{v}"}`, "101")).Body.Decode(&long))
	assert.Len(t, long.Completion.Values, 100)
	assert.True(t, long.Completion.HasMore)

	refusal(t, s, complete(prompt, "x"), jsonrpc.CodeInternalError)
	for _, ref := range []string{`{"type":"ref/prompt","name":"q"}`, `{"type":"ref/tool"}`, `7`} {
		refusal(t, s, complete(ref, "1"), jsonrpc.CodeInvalidParams)
	}
}

func TestDiscoverAndCustomMethods(t *testing.T) {
	s := newServer(server.Options{Instructions: "be kind", Title: "Test", Cache: mcp.CacheHint{TTL: time.Second}})
	s.AddExtension("com.example/x", map[string]int{"n": 1})
	type pair struct {
		N int `json:"n"`
	}
	runs := 0
	server.AddMethod(s, "x/double", func(_ context.Context, in pair) (pair, error) { return pair{2 * in.N}, nil })
	server.AddMethod(s, "x/list", func(context.Context, struct{}) ([]int, error) { return []int{1}, nil })
	addFunc(s, "t", func(context.Context) (string, error) { runs++; return "", nil })

	res := succeed(t, s, request(t, mcp.MethodDiscover, "{}"))
	var d mcp.DiscoverResult
	require.NoError(t, res.Decode(&d))
	assert.Equal(t, "be kind", d.Instructions)
	assert.JSONEq(t, `{"n":1}`, string(d.Capabilities.Extensions["com.example/x"]))
	assert.JSONEq(t, `{"name":"test","title":"Test","version":"1.0.0"}`, string(res.ServerInfo))
	assert.Equal(t, mcp.CacheHint{TTL: time.Second, Scope: mcp.CachePrivate}, res.Cache)

	assert.JSONEq(t, `{"n":4}`, body(t, s, request(t, "x/double", `{"n":2}`)))
	refusal(t, s, request(t, "x/double", `{"n":"2"}`), jsonrpc.CodeInvalidParams)
	refusal(t, s, request(t, "x/list", `{}`), jsonrpc.CodeInternalError)
	refusal(t, s, request(t, "x/none", `{}`), jsonrpc.CodeMethodNotFound)

	unseen := toolCall(t, "t", "{}")
	unseen.ID = jsonrpc.ID{}
	succeed(t, s, unseen)
	assert.Zero(t, runs, "a call with no id must not run")

	assert.Panics(t, func() { s.AddExtension("com.example/y", 7) })
	assert.Panics(t, func() {
		server.AddMethod(s, mcp.MethodCallTool, func(context.Context, pair) (pair, error) { return pair{}, nil })
	})
}

func TestMiddlewareRunsInOrder(t *testing.T) {
	var order []string
	step := func(name string) transport.Middleware {
		return func(next transport.Handler) transport.Handler {
			return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
				order = append(order, name)
				return next.Handle(ctx, req, n)
			})
		}
	}
	s := newServer(server.Options{Middleware: []transport.Middleware{step("a"), step("b")}})
	s.Use(step("c"))
	addFunc(s, "t", func(ctx context.Context) (string, error) {
		return server.Request(ctx).Name + server.Principal(ctx).Subject, nil
	}, &server.ToolOptions{Middleware: step("tool")})
	assert.Equal(t, "ta", text(t, s, from(alice, toolCall(t, "t", "{}"))))
	assert.Equal(t, []string{"a", "b", "c", "tool"}, order)
}

func TestDrainCallsEachHook(t *testing.T) {
	s := newServer(server.Options{})
	require.NoError(t, s.Drain(t.Context()))
	s.OnDrain(func(context.Context) error { return context.Canceled })
	s.OnDrain(func(context.Context) error { return context.DeadlineExceeded })
	err := s.Drain(t.Context())
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}
