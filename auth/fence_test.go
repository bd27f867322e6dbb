package auth_test

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/transport"
)

// Only the fake dialer ever sees these addresses.
func TestURLsThatAPublicServerMayNotName(t *testing.T) {
	places := map[string]func(w *world, address string){
		"metadata": func(w *world, address string) { w.pretend(`Bearer resource_metadata="`+address+`"`, nil) },
		"issuer":   func(w *world, address string) { w.advertise(object{"authorization_servers": []string{address}}) },
		"redirect": func(w *world, address string) {
			w.serve(issuerURL, http.RedirectHandler(address, http.StatusFound))
		},
	}
	for _, endpoint := range []string{"authorization_endpoint", "token_endpoint", "registration_endpoint"} {
		places[endpoint] = func(w *world, address string) { w.issuer.metadata[endpoint] = address }
	}
	for place, name := range places {
		for _, address := range []string{
			"http://other.test/x", "file:///x", "javascript:alert(1)", "https://user:hunter2@other.test/x",
			"http://127.0.0.1:9/x", "http://localhost:9/x", "https://[::1]/x", "https://0.0.0.0/x",
			"https://10.1.2.3/x", "https://100.64.0.1/x", "https://169.254.7.7/x", "https://[fd12::1]/x", "https://[fe80::1%25eth0]/x",
			"https://[::ffff:10.1.2.3]/x", "https://[64:ff9b::a01:203]/x", "https://db.corp.test/x", "https://tunnel.test/x",
			// Browsers and proxies take these for loopback, whatever DNS says.
			"https://2130706433/x", "https://0x7f.1/x", "https://127.1/x", "https://127.0.0.1./x", "https://ｌocalhost/x",
			"https://a.localhost/x", "https://LOCALHOST./x",
		} {
			runInWorld(t, place+" "+address, func(t *testing.T, w *world) {
				name(w, address)
				err := w.call(w.transport(auth.TransportOptions{}), "")
				require.ErrorIs(t, err, auth.ErrUnsafeURL)
				assert.NotErrorIs(t, err, transport.ErrNotSent, "trying again cannot help")
				assert.Subset(t, []string{"mcp.test", "id.test"}, w.dials())
				assert.Equal(t, place == "token_endpoint", len(w.issuer.signIns) > 0)
			})
		}
	}
}

func TestZones(t *testing.T) {
	for _, tc := range []struct {
		server, issuer string
		named, allowed bool
	}{
		{server: "https://mcp.corp.test/mcp", issuer: "https://id.corp.test", allowed: true},
		{server: "https://10.0.0.1/mcp", issuer: "https://id.test", allowed: true},
		{server: "http://localhost:1/mcp", issuer: "http://127.0.0.1:2", allowed: true},
		{server: "https://tunnel.test/mcp", issuer: "https://id.test", allowed: true},
		{server: serverURL, issuer: "https://id.corp.test", named: true, allowed: true},
		{server: "https://mcp.corp.test/mcp", issuer: "http://127.0.0.1:2"},
		{server: "https://tunnel.test/mcp", issuer: "http://127.0.0.1:2"},
		{server: "http://localhost:1/mcp", issuer: "https://169.254.7.7"},
		{server: serverURL, issuer: "https://rebind.test"},
	} {
		runInWorld(t, tc.server+" to "+tc.issuer, func(t *testing.T, w *world) {
			w.place(tc.server, tc.issuer)
			var opts auth.TransportOptions
			if tc.named {
				opts.Issuer = tc.issuer
				w.issuer.metadata["token_endpoint"] = "https://tokens.corp.test/token"
				w.serve("https://tokens.corp.test", w.issuer)
			}
			if err := w.call(w.transport(opts), ""); tc.allowed {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, auth.ErrUnsafeURL)
				assert.Empty(t, w.seen(strings.Split(tc.issuer, "/")[2]))
			}
		})
	}
}

func TestAProxyIsNotJudgedByItsOwnAddress(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.place("http://localhost:1/mcp", "http://localhost:2")
		proxied := w.base.Clone()
		proxied.Proxy = http.ProxyURL(must(url.Parse("http://169.254.7.7:3128")))
		w.signedIn(auth.TransportOptions{Base: proxied})
		assert.Contains(t, w.dials(), "169.254.7.7")
	})
}

func TestNoTokenForAServerInTheClear(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.url = "http://mcp.test/mcp"
		assert.ErrorIs(t, w.call(w.transport(auth.TransportOptions{}), ""), auth.ErrUnsafeURL)
		assert.Empty(t, w.seen(".well-known"))
	})
}

func TestTokenStaysAtItsOrigin(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tr := w.signedIn(auth.TransportOptions{})
		for _, elsewhere := range []string{"https://other.test/x", "https://sub.mcp.test/x", "https://mcp.test:8443/x"} {
			w.serve(elsewhere, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
				assert.Empty(t, r.Header.Get("Authorization"))
				rw.WriteHeader(http.StatusUnauthorized)
			}))
			w.serve(serverURL, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect))
			assert.ErrorContains(t, w.call(tr, ""), "HTTP 401")
		}
		assert.Len(t, w.issuer.signIns, 1)
	})
}

func TestCredentialsFollowNoRedirect(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.issuer.metadata["token_endpoint"] = "https://moved.test/token"
		w.serve("https://moved.test", http.RedirectHandler("https://other.test/token", http.StatusTemporaryRedirect))
		assert.ErrorContains(t, w.call(w.transport(auth.TransportOptions{}), ""), "HTTP 307")
		assert.Empty(t, w.seen("other.test"))
	})
}

func TestOpenBrowserTakesOnlyWebPages(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for _, address := range []string{"file:///x", "javascript:alert(1)", "-flag", "http://other.test", "ms-settings://x"} {
		assert.ErrorIs(t, auth.OpenBrowser(t.Context(), address), auth.ErrUnsafeURL, address)
	}
}

// canned is a RoundTripper that answers with what the function returns.
type canned func() string

func (c canned) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(c()))}, nil
}
