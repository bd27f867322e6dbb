package auth_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/assert"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/internal/testkit"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// guardAndToken returns a guard at its defaults, and an RS256 token for it.
func guardAndToken(tb testing.TB) (*auth.Guard, string) {
	n, s := newNetwork(tb), newIssuer(issuerURL)
	s.keys[0] = jose.JSONWebKey{Key: must(rsa.GenerateKey(rand.Reader, 2048)), KeyID: "k1", Algorithm: "RS256"}
	n.serve(issuerURL, s)
	verifier := must(auth.JWTVerifier(issuerURL, serverURL, &auth.VerifierOptions{Base: n.base}))
	return must(auth.NewGuard(issuerURL, serverURL, &auth.GuardOptions{Verifier: verifier, Scopes: []string{"read"}})), s.token(nil)
}

// BenchmarkEcho times the handler alone, so the difference between its two
// results is all that a JWT adds to a call.
func BenchmarkEcho(b *testing.B) {
	const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"Text":"hello"},` +
		`"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
	s := server.New("s", "1", nil)
	server.AddTool(s, mcp.Tool{Name: "echo"}, func(_ context.Context, in struct{ Text string }) (string, error) { return in.Text, nil })
	guard, token := guardAndToken(b)
	req := httptest.NewRequest(http.MethodPost, serverURL, strings.NewReader(body))
	req.Header = http.Header{
		"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token},
		"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {"tools/call"}, "Mcp-Name": {"echo"},
	}
	for name, opts := range map[string]*streamablehttp.Options{"open": nil, "jwt": {Auth: guard.Protect}} {
		h := streamablehttp.NewHandler(s, opts)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				w := httptest.NewRecorder()
				req.Body = io.NopCloser(strings.NewReader(body))
				if h.ServeHTTP(w, req); !strings.Contains(w.Body.String(), `"text":"hello"`) {
					b.Fatal(w.Body)
				}
			}
		})
	}
}

func TestKnownTokenAllocations(t *testing.T) {
	if testkit.Race() {
		t.Skip("the race detector allocates")
	}
	guard, token := guardAndToken(t)
	passed := 0
	h := guard.Protect(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { passed++ }))
	w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, serverURL, nil)
	req.Header.Set("Authorization", "Bearer "+token)
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { h.ServeHTTP(w, req) }), 5.0)
	assert.Equal(t, 1001, passed)
}
