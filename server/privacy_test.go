package server_test

import (
	"bytes"
	"context"
	"errors"
	"net/url"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
)

func TestOnlyAToolsErrorTextReachesTheClient(t *testing.T) {
	var log bytes.Buffer
	s, cause := newServer(server.Options{Logger: logTo(&log)}), errors.New("dial secret-host")
	s.AddPrompt(mcp.Prompt{Name: "p"}, func(context.Context, map[string]string) (*mcp.GetPromptResult, error) { return nil, cause },
		&server.FeatureOptions{Complete: func(context.Context, mcp.CompleteParams) ([]string, error) { return nil, cause }})
	s.AddResource(mcp.Resource{URI: "x://r"}, func(context.Context, string) (*mcp.ReadResourceResult, error) { return nil, cause })
	server.AddMethod(s, "x/m", func(context.Context, struct{}) (struct{}, error) { return struct{}{}, cause })
	for method, params := range map[string]string{
		mcp.MethodGetPrompt:    `{"name":"p"}`,
		mcp.MethodReadResource: `{"uri":"x://r"}`,
		mcp.MethodComplete:     `{"ref":{"type":"ref/prompt","name":"p"},"argument":{"name":"a","value":""}}`,
		"x/m":                  `{}`,
	} {
		log.Reset()
		assert.Equal(t, "internal error", refusal(t, s, request(t, method, params), jsonrpc.CodeInternalError).Message)
		assert.Contains(t, log.String(), "secret-host", method)
	}
}

func readsAny(context.Context, string, url.Values) (*mcp.ReadResourceResult, error) {
	return mcp.TextResource("read"), nil
}

func TestPercentEncodingIsNoWayAroundAGuard(t *testing.T) {
	s := newServer(server.Options{Visible: onlyAliceSeesSecrets})
	s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: "x://{+path}"}, readsAny)
	s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: "x://secret/{v}"}, readsAny)
	s.AddResource(mcp.Resource{URI: "x://pay/roll"}, reads(""), &server.FeatureOptions{Scopes: []string{"write"}})
	for uri, code := range map[string]int{
		"x://%73ecret/1": jsonrpc.CodeInvalidParams,
		"x://pay%2Froll": mcp.CodeInsufficientScope,
	} {
		req := request(t, mcp.MethodReadResource, `{"uri":"`+uri+`"}`)
		refusal(t, s, from(bob, req), code)
		succeed(t, s, from(alice, req))
	}
}

func TestVisibleTellsATemplatesResourcesApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(server.Options{Visible: func(ctx context.Context, f server.Feature) bool {
			return f.URI == "" || f.URI == "inbox://"+server.Principal(ctx).Subject
		}})
		s.AddResourceTemplate(mcp.ResourceTemplate{URITemplate: "inbox://{user}"}, readsAny)
		read := request(t, mcp.MethodReadResource, `{"uri":"inbox://%61"}`)
		succeed(t, s, from(alice, read))
		refusal(t, s, from(bob, read), jsonrpc.CodeInvalidParams)

		const filter = `{"resourceSubscriptions":["inbox://a"]}`
		owner, stranger := listen(t, s, alice, filter), listen(t, s, bob, filter)
		s.ResourceUpdated("inbox://a")
		assert.Equal(t, []string{updated("inbox://a")}, owner())
		assert.Empty(t, stranger())
	})
}
