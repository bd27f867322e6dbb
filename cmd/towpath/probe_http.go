package main

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/streamablehttp"
	"github.com/towpath-mcp/towpath/transport"
)

func (p *prober) probeHTTP(ctx context.Context, t streamablehttp.Transport) {
	t.SSE = streamablehttp.SSENever
	revisions := p.probeRevisions(ctx, spoken{Transport: transport.KindStreamableHTTP}, &t)
	// The two eras are often served by different code.
	if slices.Contains(revisions, mcp.Latest) {
		p.probeGuards(ctx, t, mcp.Latest, "")
	}
	if i := slices.IndexFunc(revisions, func(r mcp.Revision) bool { return r != mcp.Latest }); i >= 0 {
		p.probeGuards(ctx, t, revisions[i], " ("+string(revisions[i])+")")
	}

	// HTTP+SSE is at the URL itself, or by custom beside it.
	t.SSE = streamablehttp.SSEOnly
	base, _ := url.Parse(t.URL) // it has been connected to
	for _, sibling := range []string{"", "sse", "events"} {
		way := spoken{Transport: transport.KindSSE}
		if sibling != "" {
			t.URL = base.ResolveReference(&url.URL{Path: sibling, RawQuery: base.RawQuery}).String()
			way.URL = p.secrets.hideKnown(displayURL(t.URL))
		}
		if p.try(ctx, &t, "", nil) == nil && p.probeRevisions(ctx, way, &t) != nil {
			p.probeGuards(ctx, t, "", " (sse)")
			return
		}
	}
}

// A tampering is one way to spoil a harmless request, which a server must then refuse.
type tampering struct {
	name      string
	since     mcp.Revision // the oldest revision to which it applies
	localOnly bool
	spoil     func(*http.Request)
	risk, fix string
}

func setHeader(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

var tamperings = []tampering{
	{
		name: "foreign Origin", spoil: setHeader("Origin", "https://towpath-probe.invalid"),
		risk: "any web page may call it from a user's browser", fix: "answer 403 to an Origin that is not on an allow list",
	},
	{
		name: "foreign Host", localOnly: true, spoil: func(r *http.Request) { r.Host = "towpath-probe.invalid" },
		risk: "a web page may reach it by DNS rebinding", fix: "on loopback, answer 403 to a Host that is not a loopback name",
	},
	{
		name: "unknown revision", since: mcp.Revision20250618, spoil: setHeader("Mcp-Protocol-Version", "1999-01-01"),
		risk: "it ignores the MCP-Protocol-Version header", fix: "answer 400 to a revision that is not served, or is not the body's",
	},
	{
		name: "wrong Mcp-Method", since: mcp.Latest, spoil: setHeader("Mcp-Method", mcp.MethodListPrompts),
		risk: "a gateway's rules on headers can be evaded", fix: "answer 400 with -32020 when an Mcp-* header differs from the body",
	},
	{
		name: "no Mcp-Method", since: mcp.Latest, spoil: func(r *http.Request) { r.Header.Del("Mcp-Method") },
		risk: "a gateway's rules on headers can be evaded", fix: "answer 400 with -32020 when a required Mcp-* header is missing",
	},
}

// probeGuards sends a request that changes nothing, spoiled in each way.
func (p *prober) probeGuards(ctx context.Context, t streamablehttp.Transport, revision mcp.Revision, suffix string) {
	method := "ping"
	if revision == mcp.Latest {
		method = mcp.MethodDiscover
	}
	type spoilKey struct{}
	next := t.HTTPClient.Transport
	t.HTTPClient = &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		if spoil, ok := r.Context().Value(spoilKey{}).(func(*http.Request)); ok {
			r = r.Clone(r.Context())
			spoil(r)
		}
		return next.RoundTrip(r)
	})}
	for _, way := range tamperings {
		if revision < way.since || way.localOnly && !isLoopbackURL(t.URL) {
			continue
		}
		// Each has its own connection, since a refusal may end a session.
		var outcome error
		err := p.try(ctx, &t, revision, func(ctx context.Context, c *client.Client) {
			outcome = c.Request(context.WithValue(ctx, spoilKey{}, way.spoil), method, nil, nil)
		})
		// A JSON-RPC error under 200 to ping means that the guards let it through.
		refused := statusOf(outcome)/100 == 4
		if err != nil || inconclusive(outcome) || !refused && outcome != nil && !is[*jsonrpc.Error](outcome) {
			p.found(advice, way.name+suffix, "the check gave no verdict: "+p.explain(errors.Join(err, outcome)), way.fix)
			continue
		}
		if p.Checks = append(p.Checks, check{way.name + suffix, refused}); !refused {
			p.found(problem, way.name, way.risk, way.fix)
		}
	}
}

func isLoopbackURL(address string) bool {
	u, _ := url.Parse(address) // it has been connected to
	ip, _ := netip.ParseAddr(u.Hostname())
	return ip.IsLoopback() || u.Hostname() == "localhost"
}
