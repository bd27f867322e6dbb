package auth_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
)

func TestDiscoveryOrder(t *testing.T) {
	tried := []string{
		"mcp.test/.well-known/oauth-protected-resource/mcp",
		"mcp.test/.well-known/oauth-protected-resource",
		"id.test/.well-known/oauth-authorization-server/tenant",
		"id.test/.well-known/openid-configuration/tenant",
		"id.test/tenant/.well-known/openid-configuration",
	}
	inWorld(t, func(t *testing.T, w *world) {
		w.place(serverURL, issuerURL+"/tenant")
		w.pretend("Bearer", map[string]object{
			"/.well-known/oauth-protected-resource": {"resource": "https://mcp.test", "authorization_servers": []string{w.issuer.url}},
		})
		w.issuer.at = "/tenant/.well-known/openid-configuration"
		w.signedIn(auth.TransportOptions{})
		assert.Equal(t, tried, w.seen(".well-known"))
		assert.Equal(t, []string{"https://mcp.test"}, w.issuer.asked("resource"), "no slash is added")
		assert.Equal(t, []string{"https://mcp.test"}, w.issuer.sent("resource"))

		w.issuer.at = "/nowhere"
		err := w.call(w.transport(auth.TransportOptions{}), "")
		require.Error(t, err)
		assert.Regexp(t, "(?s)"+strings.Join(tried[2:], `": refused with HTTP 404.*`), err.Error())
	})
}

func TestChallengeSpellings(t *testing.T) {
	for name, challenge := range map[string]string{
		"plain":           `Bearer resource_metadata="https://mcp.test/m", scope="a b"`,
		"case and spaces": `bearer  SCOPE = "b  a" ,Resource_Metadata= "https://mcp.test/m"`,
		"no commas":       `Bearer scope="a b" resource_metadata=https://mcp.test/m`,
		"escapes":         `Bearer realm="x\", scope=\"admin", scope="a \b", resource_metadata="https://mcp.test/m"`,
		"other schemes":   `Negotiate YWJj==, Basic scope="admin", Bearer scope="a b", resource_metadata="https://mcp.test/m"`,
		"cut short":       `Bearer resource_metadata="https://mcp.test/m", scope="a b", realm="x scope=admin`,
	} {
		runInWorld(t, name, func(t *testing.T, w *world) {
			w.pretend(challenge, map[string]object{
				"/m": {"resource": serverURL, "authorization_servers": []string{issuerURL}, "scopes_supported": []string{"all"}},
			})
			w.signedIn(auth.TransportOptions{})
			assert.Equal(t, []string{"a b"}, w.issuer.asked("scope"))
		})
	}
}

func TestScopeSelection(t *testing.T) {
	for want, tc := range map[string]struct{ supported, issuers, own []string }{
		"":                 {issuers: []string{"offline_access"}},
		"a b":              {supported: []string{"a", "b"}},
		"a mine":           {supported: []string{"a"}, own: []string{"mine"}},
		"a offline_access": {supported: []string{"a"}, issuers: []string{"x", "offline_access"}},
	} {
		runInWorld(t, want, func(t *testing.T, w *world) {
			w.advertise(object{"scopes_supported": tc.supported})
			w.issuer.metadata["scopes_supported"] = tc.issuers
			w.signedIn(auth.TransportOptions{Scopes: tc.own})
			assert.Equal(t, []string{want}, w.issuer.asked("scope"))
		})
	}
}

func TestMetadataForAnotherResource(t *testing.T) {
	for _, resource := range []string{"https://bank.test/mcp", "https://mcp.test/m", "https://mcp.test/mcp/x", "https://mcp.test:8443/mcp", "mcp"} {
		runInWorld(t, resource, func(t *testing.T, w *world) {
			w.advertise(object{"resource": resource})
			assert.ErrorContains(t, w.call(w.transport(auth.TransportOptions{}), ""), "for another resource")
			assert.Empty(t, w.seen("id.test"))
		})
	}
}

func TestIssuerMismatch(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.advertise(object{"authorization_servers": []string{issuerURL + "/"}})
		err := w.call(w.transport(auth.TransportOptions{}), "")
		assert.ErrorIs(t, err, auth.ErrIssuerMismatch)
		assert.ErrorContains(t, err, `"https://id.test", where "https://id.test/" was expected; TransportOptions.Issuer`)
		assert.Empty(t, w.issuer.registrations)

		w.signedIn(auth.TransportOptions{Issuer: issuerURL})
	})
}

func TestCredentialsGoOnlyToTheirIssuer(t *testing.T) {
	opts := auth.TransportOptions{Issuer: issuerURL, Client: auth.Client{ID: "app", Secret: "secret"}, Grant: auth.ClientCredentials{}}
	inWorld(t, func(t *testing.T, w *world) {
		stranger := newIssuer("https://stranger.test")
		w.serve(stranger.url, stranger)
		w.advertise(object{"authorization_servers": []string{stranger.url}})
		assert.ErrorIs(t, w.call(w.transport(opts), ""), auth.ErrIssuerMismatch)

		stranger.metadata["issuer"] = issuerURL
		w.signedIn(opts)
		w.advertise(object{"authorization_servers": []string{stranger.url, issuerURL}})
		w.signedIn(opts)
		assert.Equal(t, []string{"id.test/token", "id.test/token"}, w.seen("/token"))
	})
}

func TestNamedIssuerSpeaksForItself(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		opts := auth.TransportOptions{Issuer: issuerURL, Client: auth.Client{ID: "app", Secret: "secret"}, Grant: auth.ClientCredentials{}}
		const upload = "/uploads/.well-known/openid-configuration"
		w.advertise(object{"authorization_servers": []string{issuerURL + "/uploads"}})
		w.issuer.answer(upload, 200, with(w.issuer.metadata, object{"token_endpoint": "https://stranger.test/token"}))
		assert.NoError(t, w.call(w.transport(opts), ""))
		assert.Empty(t, w.seen("stranger.test"))

		w.issuer.before, w.issuer.at = nil, upload
		assert.NoError(t, w.call(w.transport(opts), ""), "an issuer that has no document under its own name")
	})
}

func TestServerWithoutMetadata(t *testing.T) {
	// itsOwnIssuer is a server of revision 2025-03-26.
	itsOwnIssuer := func(w *world) {
		w.issuer = newIssuer("https://mcp.test")
		w.issuer.before = func(rw http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/mcp" && r.Header.Get("Authorization") == "" {
				rw.WriteHeader(http.StatusUnauthorized)
			}
			return r.URL.Path == "/mcp"
		}
		w.serve(serverURL, w.issuer)
	}
	runInWorld(t, "the issuer's metadata at the root", func(t *testing.T, w *world) {
		itsOwnIssuer(w)
		w.issuer.metadata["token_endpoint"] = "https://mcp.test/token?from=metadata"
		w.signedIn(auth.TransportOptions{})
		assert.Equal(t, "from=metadata", w.issuer.tokenRequests[0].URL.RawQuery)
	})
	runInWorld(t, "default endpoints", func(t *testing.T, w *world) {
		itsOwnIssuer(w)
		w.issuer.at = "/nowhere"
		w.signedIn(auth.TransportOptions{})
		assert.Equal(t, []string{serverURL}, w.issuer.sent("resource"))
	})
	runInWorld(t, "an issuer that the user names", func(t *testing.T, w *world) {
		w.pretend("Bearer", nil)
		w.signedIn(auth.TransportOptions{Issuer: issuerURL})
		assert.Len(t, w.issuer.signIns, 1)
	})
	runInWorld(t, "no OAuth at all", func(t *testing.T, w *world) {
		w.pretend("Bearer", nil)
		err := w.call(w.transport(auth.TransportOptions{}), "")
		require.ErrorIs(t, err, auth.ErrNotRegistered)
		require.Len(t, w.seen(".well-known"), 4)
		for _, address := range w.seen(".well-known") {
			assert.ErrorContains(t, err, address+`"`)
		}
	})
	runInWorld(t, "an outage is no reason to guess", func(t *testing.T, w *world) {
		w.serve(serverURL, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			rw.WriteHeader(map[string]int{http.MethodGet: 503, http.MethodPost: 401}[r.Method])
		}))
		assert.ErrorContains(t, w.call(w.transport(auth.TransportOptions{}), ""), "cannot be fetched")
		assert.Empty(t, w.seen("/register"))
	})
}

func TestDocumentSizeLimit(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.issuer.metadata["padding"] = strings.Repeat("x", 1<<20-1000)
		w.signedIn(auth.TransportOptions{})

		w.issuer.before = func(rw http.ResponseWriter, _ *http.Request) bool {
			for range 1 << 10 { // a gigabyte, if anyone reads it
				if _, err := rw.Write(make([]byte, 1<<20)); err != nil {
					return true
				}
			}
			t.Error("the whole response was read")
			return true
		}
		assert.ErrorContains(t, w.call(w.transport(auth.TransportOptions{}), ""), "larger than 1048576 bytes")
	})
}
