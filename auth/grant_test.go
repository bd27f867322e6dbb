package auth_test

import (
	"context"
	"crypto"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/internal/testkit"
)

func constant(s string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return s, nil }
}

func TestClientCredentials(t *testing.T) {
	for _, method := range []string{"client_secret_basic", "client_secret_post"} {
		runInWorld(t, method, func(t *testing.T, w *world) {
			dir := t.TempDir()
			w.issuer.metadata["token_endpoint_auth_methods_supported"] = []string{"none", method}
			tr := w.signedIn(auth.TransportOptions{
				Issuer: issuerURL, Client: auth.Client{ID: "app", Secret: "s"}, Grant: auth.ClientCredentials{}, Store: auth.NewFileStore(dir),
			})
			require.NoError(t, w.call(tr, "write"))
			time.Sleep(time.Hour)
			require.NoError(t, w.call(tr, "write"))
			assert.Equal(t, []string{"read", "read write", "read write"}, w.issuer.sent("scope"))

			first := w.issuer.tokenRequests[0]
			_, secret, basic := first.BasicAuth()
			assert.Equal(t, method == "client_secret_basic", basic)
			assert.Equal(t, "s", secret+first.PostForm.Get("client_secret"))
			assert.Equal(t, "client_credentials", first.PostForm.Get("grant_type"))
			assert.Empty(t, must(os.ReadDir(dir)), "a machine's tokens stay out of the user's store")
		})
	}
}

func TestPrivateKeyJWT(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		key := newKey("")
		w.signedIn(auth.TransportOptions{
			Issuer: issuerURL, Client: auth.Client{ID: "app", Key: key.Key.(crypto.Signer), KeyID: "mine"}, Grant: auth.ClientCredentials{},
		})
		assertion := must(jwt.ParseSigned(w.issuer.sent("client_assertion")[0], []jose.SignatureAlgorithm{jose.ES256}))
		var claims jwt.Claims
		require.NoError(t, assertion.Claims(key.Public(), &claims))
		assert.NoError(t, claims.Validate(jwt.Expected{Issuer: "app", Subject: "app", AnyAudience: []string{issuerURL}}))
		assert.Equal(t, 2*time.Minute, time.Until(claims.Expiry.Time()))
		assert.Equal(t, "mine", assertion.Headers[0].KeyID)
	})
}

func TestWorkloadIdentity(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		opts := auth.TransportOptions{Issuer: issuerURL, Grant: auth.WorkloadIdentity{Assertion: constant("from-the-platform")}}
		w.signedIn(opts)
		assert.Equal(t, []string{"from-the-platform"}, w.issuer.sent("assertion"))
		assert.Equal(t, []string{"urn:ietf:params:oauth:grant-type:jwt-bearer"}, w.issuer.sent("grant_type"))

		w.issuer.answer("/token", 400, object{"error": "invalid_grant", "error_description": "from-the-platform is stale"})
		assert.ErrorContains(t, w.call(w.transport(opts), ""), "invalid_grant: [redacted] is stale")
		assert.Len(t, w.seen("/token"), 2, "a refusal is final")
	})
}

func TestEnterpriseIdentity(t *testing.T) {
	const idJAG = "urn:ietf:params:oauth:token-type:id-jag"
	for _, issued := range []string{idJAG, "urn:ietf:params:oauth:token-type:access_token"} {
		runInWorld(t, issued, func(t *testing.T, w *world) {
			idp := newIssuer("https://sso.corp.test")
			w.serve(idp.url, idp)
			idp.onToken(func(rw http.ResponseWriter, r *http.Request) bool {
				for name, want := range map[string]string{
					"subject_token": "id-token", "audience": issuerURL, "resource": serverURL, "client_id": "at-idp", "requested_token_type": idJAG,
				} {
					assert.Equal(t, want, r.PostForm.Get(name))
				}
				assert.Empty(t, r.Header.Get("Authorization"))
				reply(rw, 200, object{"access_token": "jag", "token_type": "N_A", "issued_token_type": issued})
				return true
			})
			err := w.call(w.transport(auth.TransportOptions{
				Issuer: issuerURL, Client: auth.Client{ID: "app", Secret: "s"},
				Grant: auth.EnterpriseIdentity{Issuer: idp.url, Client: auth.Client{ID: "at-idp"}, IDToken: constant("id-token")},
			}), "")
			if issued == idJAG {
				assert.NoError(t, err)
				assert.Equal(t, []string{"jag"}, w.issuer.sent("assertion"))
			} else {
				assert.ErrorContains(t, err, "not an ID-JAG")
				assert.Empty(t, w.issuer.tokenRequests)
			}
		})
	}
}

// proofOf checks the signature of a request's DPoP proof, and returns its claims and its key's thumbprint.
func proofOf(r *http.Request) (claims object, key string) {
	proof := must(jwt.ParseSigned(r.Header.Get("DPoP"), []jose.SignatureAlgorithm{jose.ES256}))
	must(0, proof.Claims(proof.Headers[0].JSONWebKey, &claims))
	return claims, string(must(proof.Headers[0].JSONWebKey.Thumbprint(crypto.SHA256)))
}

func TestDPoP(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var keys, ids testkit.Buffer
		w.issuer.metadata["dpop_signing_alg_values_supported"] = []string{"ES256"}
		w.issuer.onToken(func(rw http.ResponseWriter, r *http.Request) bool {
			claims, _ := proofOf(r)
			if claims["nonce"] != "issuer's" {
				rw.Header().Set("DPoP-Nonce", "issuer's")
				reply(rw, 400, object{"error": "use_dpop_nonce"})
			}
			return claims["nonce"] != "issuer's"
		})
		metadata := w.guard(auth.GuardOptions{}).Protect(nil)
		w.serve(serverURL, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				metadata.ServeHTTP(rw, r)
				return
			}
			rw.Header().Set("WWW-Authenticate", "Bearer, DPoP")
			if token := r.Header.Get("Authorization"); token != "" {
				claims, key := proofOf(r)
				digest := sha256.Sum256([]byte(token[len("DPoP "):]))
				assert.Subset(t, claims, object{"htm": "POST", "htu": serverURL, "ath": base64.RawURLEncoding.EncodeToString(digest[:])})
				assert.NotContains(t, ids.String(), claims["jti"])
				_, _ = ids.Write([]byte(claims["jti"].(string)))
				_, _ = keys.Write([]byte(key))
				if claims["nonce"] == "server's" {
					return
				}
				rw.Header().Set("DPoP-Nonce", "server's")
				rw.Header().Set("WWW-Authenticate", `DPoP error="use_dpop_nonce"`)
			}
			rw.WriteHeader(http.StatusUnauthorized)
		}))
		w.url += "?query"
		opts := auth.TransportOptions{Store: auth.NewFileStore(t.TempDir())}
		require.NoError(t, w.call(w.signedIn(opts), ""))
		time.Sleep(time.Hour)
		w.signedIn(opts)

		require.Equal(t, []string{"authorization_code", "refresh_token"}, w.issuer.sent("grant_type"))
		_, key := proofOf(w.issuer.tokenRequests[1])
		assert.Equal(t, key+key+key+key+key, keys.String(), "the key is stored with its tokens")
	})
}

func TestNoDPoPForABearerServer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.issuer.metadata["dpop_signing_alg_values_supported"] = []string{"ES256"}
		w.signedIn(auth.TransportOptions{})
		assert.Empty(t, w.issuer.tokenRequests[0].Header.Get("DPoP"))

		w.issuer.answer("/token", 200, object{"access_token": "x", "token_type": "mac"})
		assert.ErrorContains(t, w.call(w.transport(auth.TransportOptions{}), ""), `unknown type "mac"`)

		w.issuer.answer("/token", 200, object{"access_token": "x\ny", "token_type": "Bearer"})
		tr := w.transport(auth.TransportOptions{})
		assert.ErrorAs(t, w.call(tr, ""), new(*auth.Error))
		w.issuer.before = nil
		assert.NoError(t, w.call(tr, ""), "a token that cannot be sent is not kept")
	})
}

func TestNewTransportRefusesBadOptions(t *testing.T) {
	key := newKey("").Key.(crypto.Signer)
	for want, opts := range map[string]auth.TransportOptions{
		"TransportOptions.Issuer: unsafe URL":     {Issuer: "http://id.test"},
		"Client.ID needs TransportOptions.Issuer": {Client: auth.Client{ID: "app"}},
		"Client.Secret needs Client.ID":           {Client: auth.Client{Secret: "s"}},
		"Client.Key needs":                        {Client: auth.Client{Key: key}},
		"must be https and have a path":           {Client: auth.Client{MetadataURL: "http://localhost/c"}},
		"ClientCredentials needs":                 {Grant: auth.ClientCredentials{}},
		"WorkloadIdentity needs":                  {Grant: auth.WorkloadIdentity{Assertion: constant("")}},
		"EnterpriseIdentity needs":                {Grant: auth.EnterpriseIdentity{}},
		"must be an absolute URL":                 {Grant: auth.UserSignIn{RedirectURL: "/back"}},
		"RedirectURL: unsafe URL":                 {Grant: auth.UserSignIn{RedirectURL: "http://0.0.0.0/back"}},
		"neither https nor http on loopback":      {Grant: auth.UserSignIn{RedirectURL: "app://back", Prompt: newIssuer(issuerURL).approve}},
		"with a Prompt":                           {Grant: auth.UserSignIn{RedirectURL: redirectURL}},
	} {
		_, err := auth.NewTransport(serverURL, &opts)
		assert.ErrorContains(t, err, want)
	}
	_, err := auth.NewTransport("/mcp", nil)
	assert.ErrorContains(t, err, "not an absolute URL")
}
