package auth_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
)

func TestJWTRefusals(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		s := w.issuer
		good, other := strings.Split(s.token(nil), "."), strings.Split(s.token(object{"sub": "root"}), ".")
		none := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`))
		public := must(x509.MarshalPKIXPublicKey(s.keys[0].Public().Key))
		for name, tc := range map[string]struct{ token, reason string }{
			"expired":              {s.token(object{"exp": time.Now().Unix()}), "has expired"},
			"expired before 1970":  {s.token(object{"exp": -62135596800}), "has expired"},
			"no expiry":            {s.token(object{"exp": nil}), "no expiry"},
			"expiry as text":       {s.token(object{"exp": "never"}), "no expiry"},
			"not valid yet":        {s.token(object{"nbf": time.Now().Unix() + 61}), "not valid yet"},
			"unsigned":             {none + "." + good[1] + ".", "accepted algorithm"},
			"signature cut off":    {good[0] + "." + good[1] + ".", "not signed by"},
			"claims swapped":       {good[0] + "." + other[1] + "." + good[2], "not signed by"},
			"public key as secret": {sign(jose.JSONWebKey{Key: public, KeyID: "k1", Algorithm: "HS256"}, "JWT", s.claims(nil)), "accepted algorithm"},
			"a stranger's key":     {sign(newKey("k1"), "JWT", s.claims(nil)), "not signed by"},
			"another audience":     {s.token(object{"aud": serverURL + "2"}), "another audience"},
			"a wider audience":     {s.token(object{"aud": "https://mcp.test"}), "another audience"},
			"no audience":          {s.token(object{"aud": nil}), "another audience"},
			"another issuer":       {s.token(object{"iss": issuerURL + "/"}), "another issuer"},
			"no issuer":            {s.token(object{"iss": nil}), "another issuer"},
			"a logout token":       {sign(s.keys[0], "logout+jwt", s.claims(nil)), "not an access token"},
			"bound to a key":       {s.token(object{"cnf": object{"jkt": "x"}}), "bound to a key"},
			"for nobody":           {s.token(object{"sub": nil}), "neither a subject"},
			"a number as subject":  {s.token(object{"sub": 7, "client_id": "app"}), "no sub"},
			"a user, no subject":   {s.token(object{"sub": nil, "preferred_username": "bob", "azp": "app"}), "no sub"},
			"an ID token":          {s.token(object{"token_use": "id"}), "not an access token"},
			"a refresh token":      {s.token(object{"typ": "Refresh"}), "not an access token"},
			"the path in capitals": {s.token(object{"aud": "https://mcp.test/MCP"}), "another audience"},
			"no JWT":               {"opaque-token", "not a JWT"},
		} {
			resp := w.present(tc.token)
			assert.Equal(t, 401, resp.status, name)
			assert.Regexp(t, `^Bearer error="invalid_token", error_description="[^"]*`+tc.reason, resp.header.Get("WWW-Authenticate"), name)
			assert.NotContains(t, fmt.Sprint(resp)+w.log.String(), tc.token, name)
		}
	})
}

func TestJWTPrincipal(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, edKey, _ := ed25519.GenerateKey(nil)
		w.issuer.keys = append(w.issuer.keys, jose.JSONWebKey{Key: edKey, Algorithm: "EdDSA"})
		verify := must(auth.JWTVerifier(issuerURL, serverURL, &auth.VerifierOptions{Base: w.base}))
		for i, changes := range []object{
			{"scope": "a  b", "client_id": "app", "aud": "HTTPS://MCP.test:443/mcp", "typ": "Bearer", "token_use": "access"},
			{"scope": nil, "scp": []string{"a", "b"}, "cid": "app", "aud": []string{"other", serverURL}},
			{"scope": nil, "scp": "a b", "azp": "app", "aud": serverURL + "/", "nbf": time.Now().Unix() + 59},
		} {
			who, err := verify(t.Context(), sign(w.issuer.keys[i%2], "JWT", w.issuer.claims(changes)))
			require.NoError(t, err)
			assert.Equal(t, []string{issuerURL, "alice", "app"}, []string{who.Issuer, who.Subject, who.ClientID})
			assert.Equal(t, []string{"a", "b"}, who.Scopes)
			assert.Equal(t, time.Hour, time.Until(who.Expiry))
			assert.NotEmpty(t, who.Claims["jti"])
		}
	})
}

func TestKeyRotation(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		old := w.issuer.token(nil)
		require.Equal(t, 200, w.present(old).status)
		time.Sleep(5 * time.Second)
		w.issuer.keys = []jose.JSONWebKey{newKey("k2"), w.issuer.keys[0]}
		assert.Equal(t, 200, w.present(w.issuer.token(nil)).status, "a new key is fetched when a token needs it")

		w.issuer.keys = w.issuer.keys[:1]
		time.Sleep(5*time.Minute - time.Second)
		assert.Equal(t, 200, w.present(old).status)
		assert.Len(t, w.seen("/keys"), 2)
		time.Sleep(30 * time.Second)
		assert.Equal(t, 401, w.present(old).status, "a removed key stops working")
	})
}

func TestUnknownKeysCannotCauseFetches(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for second := range 10 {
			var calls sync.WaitGroup
			for i := range 10 {
				token := sign(newKey(fmt.Sprint(second, i)), "JWT", w.issuer.claims(nil))
				calls.Go(func() { assert.Equal(t, 401, w.present(token).status) })
			}
			calls.Wait()
			time.Sleep(time.Second)
		}
		assert.Len(t, w.seen("/keys"), 2)
	})
}

func TestCachedTokenStillExpires(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		verify := must(auth.JWTVerifier(issuerURL, serverURL, &auth.VerifierOptions{Base: w.base, CacheTTL: time.Hour}))
		token := w.issuer.token(object{"exp": time.Now().Unix() + 10})
		first := must(verify(t.Context(), token))
		time.Sleep(10*time.Second - 1)
		assert.Same(t, first, must(verify(t.Context(), token)))
		time.Sleep(time.Nanosecond)
		_, err := verify(t.Context(), token)
		assert.ErrorIs(t, err, auth.ErrInvalidToken)
	})
}

func TestCacheIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, answer := 0, `{"active":true,"sub":"a","aud":"`+serverURL+`"}`
		verify := must(auth.IntrospectionVerifier(issuerURL, serverURL, "rs", "s", &auth.VerifierOptions{
			URL: "http://introspect.test", Base: canned(func() string { asked++; return answer }),
		}))
		for i := range 10_001 {
			must(verify(t.Context(), fmt.Sprint(i)))
		}
		must(verify(t.Context(), "1"))
		assert.Equal(t, 10_001, asked)
		must(verify(t.Context(), "0"))
		assert.Equal(t, 10_002, asked)
	})
}

func introspecting(w *world) {
	verifier := must(auth.IntrospectionVerifier(issuerURL, serverURL, "rs", "s3 cr:t", &auth.VerifierOptions{Base: w.base}))
	w.serve(serverURL, w.guard(auth.GuardOptions{Verifier: verifier}).Protect(http.HandlerFunc(echo)))
}

func TestUnreachableProviderIs503(t *testing.T) {
	failures := map[string]http.HandlerFunc{
		"500":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) },
		"401":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"reset":    func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"silence":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"HTML":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"no value": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") },
		"null":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "null") },
	}
	for name, fail := range failures {
		for _, path := range []string{"/.well-known", "/keys", "/introspect"} {
			runInWorld(t, name+path, func(t *testing.T, w *world) {
				if path == "/introspect" {
					introspecting(w)
				}
				down := time.Now().Add(time.Minute)
				w.issuer.before = func(rw http.ResponseWriter, r *http.Request) bool {
					switch {
					case time.Now().Before(down) && strings.HasPrefix(r.URL.Path, path):
						fail(rw, r)
					case r.URL.Path == "/introspect":
						reply(rw, 200, w.issuer.claims(object{"active": true}))
					default:
						return false
					}
					return true
				}
				token := w.issuer.token(nil)
				for range 2 {
					resp := w.present(token)
					assert.Equal(t, 503, resp.status)
					assert.Empty(t, resp.header.Get("WWW-Authenticate"))
				}
				assert.Contains(t, w.log.String(), "cannot verify tokens")
				assert.NotContains(t, w.log.String(), token)
				time.Sleep(time.Minute)
				assert.Equal(t, 200, w.present(token).status)
			})
		}
	}
}

func TestKnownKeysOutlastAShortOutage(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		require.Equal(t, 200, w.present(w.issuer.token(nil)).status)
		w.issuer.answer("/keys", 502, nil)
		time.Sleep(time.Minute)
		assert.Equal(t, 503, w.present(sign(newKey("k2"), "JWT", w.issuer.claims(nil))).status)
		assert.Equal(t, 200, w.present(w.issuer.token(nil)).status)
		time.Sleep(4 * time.Minute)
		assert.Equal(t, 503, w.present(w.issuer.token(nil)).status)
	})
}

func TestKeysAreNotFetchedInTheClear(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.issuer.metadata["jwks_uri"] = "http://id.test/keys"
		assert.Equal(t, 503, w.present(w.issuer.token(nil)).status)
		assert.Contains(t, w.log.String(), "VerifierOptions.URL")
		assert.Empty(t, w.seen("/keys"))
	})
}

func TestIntrospection(t *testing.T) {
	for name, tc := range map[string]struct {
		changes object
		status  int
	}{
		"active":              {nil, 200},
		"no issuer or expiry": {object{"iss": nil, "exp": nil}, 200},
		"not active":          {object{"active": false}, 401},
		"expired":             {object{"exp": 1}, 401},
		"another audience":    {object{"aud": "other"}, 401},
		"no audience":         {object{"aud": nil}, 401},
		"another issuer":      {object{"iss": "other"}, 401},
		"a refresh token":     {object{"token_type": "refresh_token"}, 401},
		"a user, no subject":  {object{"sub": nil, "username": "bob", "client_id": "app"}, 401},
		"a machine":           {object{"sub": nil, "client_id": "app"}, 200},
		"active as text":      {object{"active": "true"}, 503},
	} {
		runInWorld(t, name, func(t *testing.T, w *world) {
			introspecting(w)
			w.issuer.before = func(rw http.ResponseWriter, r *http.Request) bool {
				if r.URL.Path != "/introspect" {
					return false
				}
				id, secret, _ := r.BasicAuth()
				assert.Equal(t, []string{"rs", "s3+cr%3At", "a+b&c"}, []string{id, secret, r.PostForm.Get("token")})
				reply(rw, 200, with(w.issuer.claims(object{"active": true}), tc.changes))
				return true
			}
			assert.Equal(t, tc.status, w.present("a+b&c").status)
		})
	}
}

func TestIntrospectionSeesRevocation(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		introspecting(w)
		w.issuer.answer("/introspect", 200, w.issuer.claims(object{"active": true}))
		require.Equal(t, 200, w.present("opaque").status)
		w.issuer.answer("/introspect", 200, object{"active": false})
		time.Sleep(29 * time.Second)
		assert.Equal(t, 200, w.present("opaque").status)
		time.Sleep(time.Second)
		assert.Equal(t, 401, w.present("opaque").status)

		long := strings.Repeat("opaque", 200)
		w.issuer.answer("/introspect", 400, object{"error": "invalid_client", "error_description": "s3 cr:t cannot see " + long})
		assert.Equal(t, 503, w.present(long).status)
		assert.Contains(t, w.log.String(), "invalid_client: [redacted] cannot see [redacted]")
	})
}
