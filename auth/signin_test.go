package auth_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/transport"
)

func TestAnswerToSignIn(t *testing.T) {
	for name, tc := range map[string]struct {
		changes    url.Values
		undeclared bool // the issuer does not say that it sends iss
		want       string
	}{
		"no iss, none declared": {changes: url.Values{"iss": nil}, undeclared: true},
		"no iss":                {changes: url.Values{"iss": nil}, want: "wrong issuer"},
		"another iss":           {changes: url.Values{"iss": {issuerURL + "/"}}, undeclared: true, want: "wrong issuer"},
		"two of iss":            {changes: url.Values{"iss": {issuerURL, "x"}}, want: "repeats"},
		"another state":         {changes: url.Values{"state": {"x"}}, want: "state"},
		"no state":              {changes: url.Values{"state": nil}, want: "state"},
		"no code":               {changes: url.Values{"code": nil}, want: "no authorization code"},
		"a refusal":             {changes: url.Values{"error": {"access_denied"}, "error_description": {"no\x1b"}}, want: `"access_denied: no\x1b"`},
		"a stranger's refusal":  {changes: url.Values{"error": {"call us"}, "iss": {"x"}}, want: "wrong issuer"},
	} {
		runInWorld(t, name, func(t *testing.T, w *world) {
			w.issuer.metadata["authorization_response_iss_parameter_supported"] = !tc.undeclared
			err := w.call(w.transport(auth.TransportOptions{Grant: prompt(func(ctx context.Context, page string) (string, error) {
				query := must(url.Parse(must(w.issuer.approve(ctx, page)))).Query()
				for name, values := range tc.changes {
					query[name] = values
				}
				return redirectURL + "?" + query.Encode(), nil
			})}), "")
			if tc.want == "" {
				assert.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, tc.want)
			assert.NotRegexp(t, "call us|code-", err.Error())
			assert.Empty(t, w.seen("/token"))
		})
	}
}

func TestPKCEIsRequired(t *testing.T) {
	for _, methods := range [][]string{nil, {"plain"}} {
		inWorld(t, func(t *testing.T, w *world) {
			w.issuer.metadata["code_challenge_methods_supported"] = methods
			assert.ErrorContains(t, w.call(w.transport(auth.TransportOptions{}), ""), "PKCE")
			assert.Empty(t, w.issuer.signIns)
		})
	}
}

func TestSlowUser(t *testing.T) {
	taking := func(w *world, d time.Duration) *auth.Transport {
		return w.transport(auth.TransportOptions{Grant: prompt(func(ctx context.Context, page string) (string, error) {
			select {
			case <-time.After(d):
				return w.issuer.approve(ctx, page)
			case <-ctx.Done():
				return "", ctx.Err()
			}
		})})
	}
	runInWorld(t, "outlasts the first request", func(t *testing.T, w *world) {
		tr := taking(w, 5*time.Minute-1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, w.callContext(ctx, tr, ""), context.DeadlineExceeded)
		require.NoError(t, w.call(tr, ""))
		assert.Len(t, w.issuer.registrations, 1)
	})
	runInWorld(t, "runs out of time", func(t *testing.T, w *world) {
		err := w.call(taking(w, time.Hour), "")
		assert.ErrorIs(t, err, auth.ErrSignInRequired)
		assert.ErrorContains(t, err, "5m0s (UserSignIn.Timeout)")
	})
	runInWorld(t, "does not hold up Close", func(t *testing.T, w *world) {
		tr, start := taking(w, time.Hour), time.Now()
		var call sync.WaitGroup
		call.Go(func() { assert.Error(t, w.call(tr, "")) })
		synctest.Wait()
		require.NoError(t, tr.Close())
		call.Wait()
		assert.ErrorIs(t, w.call(tr, ""), transport.ErrClosed)
		assert.Zero(t, time.Since(start))
	})
}

func TestLoopbackRedirect(t *testing.T) {
	w := newWorld(t)
	browser := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	visit := func(address string) string {
		resp, err := browser.Get(address)
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		return string(must(io.ReadAll(resp.Body)))
	}
	var pages []string
	var extra string
	tr := w.transport(auth.TransportOptions{Grant: &auth.UserSignIn{Open: func(ctx context.Context, page string) error {
		back := must(w.issuer.approve(ctx, page))
		pages = []string{visit(strings.Replace(back, "state=", "state=x", 1)), visit(back + extra)}
		return nil
	}}})
	require.NoError(t, w.call(tr, ""))
	assert.Contains(t, pages[0], "not the sign-in")
	assert.Contains(t, pages[1], "You are signed in")
	assert.Regexp(t, `^http://127\.0\.0\.1:\d+/callback$`, w.issuer.asked("redirect_uri")[0])
	assert.Equal(t, "native", w.issuer.registrations[0]["application_type"])

	extra = "&error=access_denied&error_description=%3Cscript%3E"
	var refusal *auth.OAuthError
	require.ErrorAs(t, w.call(tr, "write"), &refusal)
	assert.Equal(t, "access_denied", refusal.Code)
	assert.Equal(t, "The sign-in failed. The application will tell you why.\n", pages[1])
	assert.ErrorIs(t, w.call(tr, "write"), auth.ErrInsufficientScope, "the user is not asked again at once")
}

func TestLoopbackFailures(t *testing.T) {
	w := newWorld(t)
	taken := httptest.NewServer(nil)
	defer taken.Close()
	err := w.call(w.transport(auth.TransportOptions{Grant: auth.UserSignIn{RedirectURL: taken.URL}}), "")
	assert.ErrorContains(t, err, "listening at UserSignIn.RedirectURL")

	err = w.call(w.transport(auth.TransportOptions{Grant: auth.UserSignIn{Open: func(context.Context, string) error { return assert.AnError }}}), "")
	assert.ErrorIs(t, err, assert.AnError)
}

func TestRegistration(t *testing.T) {
	const document = "https://app.test/client.json"
	for name, tc := range map[string]struct {
		client   auth.Client
		metadata object
		want     string
	}{
		"pre-registered": {auth.Client{ID: "app", MetadataURL: document}, object{"client_id_metadata_document_supported": true}, "app"},
		"document":       {auth.Client{MetadataURL: document}, object{"client_id_metadata_document_supported": true}, document},
		"dynamic":        {auth.Client{MetadataURL: document, Name: "App"}, nil, "dynamic-1"},
		"none":           {auth.Client{MetadataURL: document}, object{"registration_endpoint": nil}, ""},
	} {
		runInWorld(t, name, func(t *testing.T, w *world) {
			w.issuer.metadata = with(w.issuer.metadata, tc.metadata)
			err := w.call(w.transport(auth.TransportOptions{Client: tc.client, Issuer: issuerURL}), "")
			if tc.want == "" {
				assert.ErrorIs(t, err, auth.ErrNotRegistered)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, []string{tc.want}, w.issuer.asked("client_id"))
			assert.Equal(t, []string{tc.want}, w.issuer.sent("client_id"))
			if name == "dynamic" {
				assert.Equal(t, []object{{
					"client_name": "App", "redirect_uris": []any{redirectURL}, "application_type": "web", "response_types": []any{"code"},
					"grant_types": []any{"authorization_code", "refresh_token"}, "token_endpoint_auth_method": "none",
				}}, w.issuer.registrations)
			}
		})
	}
	runInWorld(t, "refused", func(t *testing.T, w *world) {
		w.issuer.answer("/register", 400, object{"error": "invalid_redirect_uri", "error_description": "only loopback"})
		err := w.call(w.transport(auth.TransportOptions{}), "")
		assert.ErrorIs(t, err, auth.ErrNotRegistered)
		assert.ErrorContains(t, err, "invalid_redirect_uri: only loopback")

		w.issuer.answer("/register", 503, nil)
		err = w.call(w.transport(auth.TransportOptions{}), "")
		assert.ErrorContains(t, err, "HTTP 503")
		assert.NotErrorIs(t, err, auth.ErrNotRegistered, "an outage is no verdict")
	})
	runInWorld(t, "with a secret that expires", func(t *testing.T, w *world) {
		w.issuer.answer("/register", 201, object{
			"client_id": "c", "client_secret": "s", "client_secret_expires_at": time.Now().Unix() + 60, "token_endpoint_auth_method": "client_secret_post",
		})
		tr := w.signedIn(auth.TransportOptions{})
		time.Sleep(time.Minute)
		require.NoError(t, w.call(tr, "write"))
		assert.Equal(t, []string{"s", "s"}, w.issuer.sent("client_secret"))
		assert.Len(t, w.seen("/register"), 2)
	})
}

func TestClientMetadataHandler(t *testing.T) {
	m := auth.ClientMetadata{ClientID: "https://app.test/c.json", Name: "App", RedirectURIs: []string{"http://127.0.0.1/back"}, JWKSURI: "https://app.test/keys"}
	page := httptest.NewRecorder()
	must(auth.ClientMetadataHandler(m)).ServeHTTP(page, httptest.NewRequest(http.MethodGet, m.ClientID, nil))
	assert.JSONEq(t, `{"client_id":"https://app.test/c.json","client_name":"App","redirect_uris":["http://127.0.0.1/back"],
		"jwks_uri":"https://app.test/keys","token_endpoint_auth_method":"private_key_jwt","application_type":"native",
		"grant_types":["authorization_code","refresh_token"],"response_types":["code"]}`, page.Body.String())

	_, err := auth.ClientMetadataHandler(auth.ClientMetadata{ClientID: m.ClientID})
	assert.ErrorContains(t, err, "needs a Name")
	m.RedirectURIs = []string{"http://app.test/back"}
	_, err = auth.ClientMetadataHandler(m)
	assert.ErrorContains(t, err, "https or on loopback")
	m.ClientID = "https://app.test/"
	_, err = auth.ClientMetadataHandler(m)
	assert.ErrorContains(t, err, "have a path")
}
