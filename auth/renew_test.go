package auth_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/transport"
)

// onToken runs hook before each token request. It reports whether it has answered.
func (s *issuer) onToken(hook func(http.ResponseWriter, *http.Request) bool) {
	s.before = func(w http.ResponseWriter, r *http.Request) bool { return r.URL.Path == "/token" && hook(w, r) }
}

func slowly(http.ResponseWriter, *http.Request) bool { time.Sleep(time.Second); return false }

// expireEarly makes the server refuse all tokens so far, though the client thinks them good.
func (w *world) expireEarly() {
	time.Sleep(time.Second)
	verify, limit := must(auth.JWTVerifier(w.issuer.url, w.url, &auth.VerifierOptions{Base: w.base})), time.Now().Add(w.issuer.ttl)
	w.serve(w.url, w.guard(auth.GuardOptions{Verifier: func(ctx context.Context, token string) (*transport.Principal, error) {
		who, err := verify(ctx, token)
		if err == nil && who.Expiry.Before(limit.Truncate(time.Second)) {
			err = auth.ErrInvalidToken
		}
		return who, err
	}}).Protect(http.HandlerFunc(echo)))
}

func TestManyCallsShareOneRenewal(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.issuer.onToken(slowly)
		tr := w.transport(auth.TransportOptions{})
		w.callAtOnce("read", tr)
		w.expireEarly()
		w.callAtOnce("read", tr)
		time.Sleep(time.Hour)
		w.callAtOnce("read", tr)
		w.callAtOnce("write", tr)
		assert.Equal(t, []string{"authorization_code", "refresh_token", "refresh_token", "authorization_code"}, w.issuer.sent("grant_type"))
	})
}

// Two stores share nothing but their files, like two processes.
func TestTwoStoresShareOneRefresh(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		dir := t.TempDir()
		w.issuer.onToken(slowly)
		one := w.signedIn(auth.TransportOptions{Store: auth.NewFileStore(dir)})
		two := w.signedIn(auth.TransportOptions{Store: auth.NewFileStore(dir)})
		w.expireEarly()
		w.callAtOnce("", one, two)
		time.Sleep(time.Hour)
		w.callAtOnce("", one, two)
		require.NoError(t, w.call(one, "write"))
		require.NoError(t, w.call(two, "write"))
		assert.Equal(t, []string{"authorization_code", "refresh_token", "refresh_token", "authorization_code"}, w.issuer.sent("grant_type"))
	})
}

func TestRefreshComesBeforeExpiry(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tr := w.signedIn(auth.TransportOptions{})
		time.Sleep(time.Hour - 31*time.Second)
		require.NoError(t, w.call(tr, ""))
		assert.Len(t, w.seen("/token"), 1)

		time.Sleep(time.Second)
		w.issuer.answer("/token", 503, nil)
		require.NoError(t, w.call(tr, ""), "the old token is still good")
		w.issuer.before = nil
		require.NoError(t, w.call(tr, ""))
		assert.Equal(t, []string{"authorization_code", "refresh_token"}, w.issuer.sent("grant_type"))
		assert.Len(t, w.seen("mcp.test/mcp"), 5, "only the very first request was refused")
	})
}

func TestSilentIssuerDoesNotStallAGoodToken(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tr := w.signedIn(auth.TransportOptions{})
		time.Sleep(time.Hour - 30*time.Second)
		w.issuer.onToken(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
		start := time.Now()
		assert.NoError(t, w.call(tr, ""))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestRefreshOutlivesItsRequest(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		opts := auth.TransportOptions{Store: auth.NewFileStore(t.TempDir())}
		tr := w.signedIn(opts)
		w.expireEarly()
		w.issuer.onToken(slowly)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		start := time.Now()
		require.ErrorIs(t, w.callContext(ctx, tr, ""), context.DeadlineExceeded)
		assert.Equal(t, time.Millisecond, time.Since(start))
		require.NoError(t, tr.Close())
		assert.Equal(t, time.Second, time.Since(start), "Close waits for the refresh")

		w.signedIn(opts)
		assert.Equal(t, []string{"authorization_code", "refresh_token"}, w.issuer.sent("grant_type"))
	})
}

func TestOnlyInvalidGrantDropsAToken(t *testing.T) {
	answer := func(status int, code string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { reply(w, status, object{"error": code}) }
	}
	for name, tc := range map[string]struct {
		fail             http.HandlerFunc
		network, dropped bool
	}{
		"reset":          {fail: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, network: true},
		"silence":        {fail: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, network: true},
		"503":            {fail: answer(503, "temporarily_unavailable")},
		"429":            {fail: answer(429, "slow_down")},
		"a bare 400":     {fail: answer(400, "")},
		"invalid_client": {fail: answer(401, "invalid_client")},
		"invalid_grant":  {fail: answer(400, "invalid_grant"), dropped: true},
	} {
		runInWorld(t, name, func(t *testing.T, w *world) {
			store := auth.NewFileStore(t.TempDir())
			w.signedIn(auth.TransportOptions{Store: store})
			time.Sleep(time.Hour)
			tr := w.transport(auth.TransportOptions{Store: store, Grant: auth.UserSignIn{NonInteractive: true}})
			over := time.Now().Add(time.Minute)
			w.issuer.onToken(func(rw http.ResponseWriter, r *http.Request) bool {
				down := time.Now().Before(over)
				if down {
					tc.fail(rw, r)
				}
				return down
			})
			err := w.call(tr, "")
			require.ErrorAs(t, err, new(*auth.Error))
			assert.Equal(t, tc.network, errors.Is(err, transport.ErrNotSent))

			time.Sleep(time.Minute)
			if err := w.call(tr, ""); tc.dropped {
				assert.ErrorIs(t, err, auth.ErrSignInRequired)
			} else {
				assert.NoError(t, err)
			}
		})
	}
}

func TestSignInAfterARefusedRefresh(t *testing.T) {
	for _, code := range []string{"invalid_grant", "invalid_client"} {
		runInWorld(t, code, func(t *testing.T, w *world) {
			tr := w.signedIn(auth.TransportOptions{})
			require.NoError(t, w.call(tr, "extra"))
			time.Sleep(time.Hour)
			w.issuer.onToken(func(rw http.ResponseWriter, r *http.Request) bool {
				if r.PostForm.Has("refresh_token") {
					reply(rw, 400, object{"error": code})
				}
				return r.PostForm.Has("refresh_token")
			})
			require.NoError(t, w.call(tr, ""))
			assert.Equal(t, []string{"read", "extra read", "extra read"}, w.issuer.asked("scope"))
			assert.Equal(t, []string{"dynamic-1", "dynamic-1", "dynamic-2"}, w.issuer.asked("client_id"), "the issuer may have forgotten the client")
		})
	}
}

func TestStepUp(t *testing.T) {
	runInWorld(t, "keeps the scopes that are held", func(t *testing.T, w *world) {
		tr := w.signedIn(auth.TransportOptions{})
		for _, needs := range []string{"write", "delete", "write"} {
			require.NoError(t, w.call(tr, needs))
		}
		assert.Equal(t, []string{"read", "read write", "delete read write"}, w.issuer.asked("scope"))
		assert.Len(t, w.issuer.registrations, 1)
	})
	runInWorld(t, "does not pester the user", func(t *testing.T, w *world) {
		w.issuer.withheld = "write"
		tr := w.signedIn(auth.TransportOptions{})
		for range 3 {
			assert.ErrorIs(t, w.call(tr, "write"), auth.ErrInsufficientScope)
		}
		assert.NoError(t, w.call(tr, "read"))
		assert.Len(t, w.issuer.signIns, 2)

		time.Sleep(time.Minute)
		w.issuer.withheld = ""
		assert.NoError(t, w.call(tr, "write"))
	})
	runInWorld(t, "is capped", func(t *testing.T, w *world) {
		tr := w.signedIn(auth.TransportOptions{})
		var asked atomic.Int32
		w.serve(serverURL, w.guard(auth.GuardOptions{}).Protect(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			r.Body = io.NopCloser(strings.NewReader(fmt.Sprint("more", asked.Add(1))))
			echo(rw, r)
		})))
		assert.ErrorIs(t, w.call(tr, ""), auth.ErrInsufficientScope)
		assert.Equal(t, []string{"read", "more1 read", "more1 more2 read"}, w.issuer.asked("scope"))
	})
	runInWorld(t, "for two scopes at once", func(t *testing.T, w *world) {
		w.issuer.onToken(slowly)
		tr := w.signedIn(auth.TransportOptions{})
		var calls sync.WaitGroup
		calls.Go(func() { w.callAtOnce("a", tr) })
		calls.Go(func() { w.callAtOnce("b", tr) })
		calls.Wait()
		require.Len(t, w.issuer.signIns, 3)
		assert.Equal(t, "a b read", w.issuer.asked("scope")[2])
	})
	runInWorld(t, "is dropped if its request gives up in the queue", func(t *testing.T, w *world) {
		w.issuer.onToken(slowly)
		tr := w.signedIn(auth.TransportOptions{})
		var calls sync.WaitGroup
		calls.Go(func() { assert.NoError(t, w.call(tr, "a")) })
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		calls.Go(func() { assert.Error(t, w.callContext(ctx, tr, "b")) })
		calls.Go(func() { assert.Error(t, w.callContext(ctx, tr, "c")) })
		synctest.Wait()
		assert.NoError(t, w.call(tr, "c"))
		calls.Wait()
		assert.Equal(t, []string{"read", "a read", "a c read"}, w.issuer.asked("scope"))
	})
}

func TestServerThatRefusesEveryToken(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		metadata := w.guard(auth.GuardOptions{}).Protect(nil)
		w.serve(serverURL, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				metadata.ServeHTTP(rw, r)
				return
			}
			rw.Header().Set("WWW-Authenticate", `Bearer error="invalid_token", error_description="no `+r.Header.Get("Authorization")+`"`)
			rw.WriteHeader(http.StatusUnauthorized)
		}))
		err := w.call(w.transport(auth.TransportOptions{}), "")
		assert.ErrorIs(t, err, auth.ErrTokenRefused)
		assert.ErrorContains(t, err, `"no Bearer [redacted]"`)
		assert.Len(t, w.seen("/token"), 1)
	})
}

func TestServerChangesItsIssuer(t *testing.T) {
	for _, stored := range []bool{false, true} {
		runInWorld(t, fmt.Sprint("stored=", stored), func(t *testing.T, w *world) {
			var opts auth.TransportOptions
			if stored {
				opts.Store = auth.NewFileStore(t.TempDir())
			}
			tr := w.signedIn(opts)
			w.place(serverURL, "https://new.test")
			require.NoError(t, w.call(tr, ""))
			assert.Len(t, w.issuer.registrations, 1)
			assert.Equal(t, []string{"authorization_code"}, w.issuer.sent("grant_type"))
		})
	}
}

func TestRefusalsThatAreLeftToTheCaller(t *testing.T) {
	for name, tc := range map[string]struct {
		change    func(*http.Request)
		status    int
		challenge string
	}{
		"a plain 403":             {func(*http.Request) {}, 403, "Bearer"},
		"another scheme":          {func(*http.Request) {}, 401, `Basic realm="Bearer"`},
		"the caller's own header": {func(r *http.Request) { r.Header.Set("Authorization", "Bearer mine") }, 401, "Bearer"},
		"a body that is spent":    {func(r *http.Request) { r.GetBody = nil }, 401, "Bearer"},
		"the end of a session":    {func(r *http.Request) { r.Method = http.MethodDelete }, 401, "Bearer"},
	} {
		runInWorld(t, name, func(t *testing.T, w *world) {
			w.serve(serverURL, http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
				rw.Header().Set("WWW-Authenticate", tc.challenge)
				rw.WriteHeader(tc.status)
			}))
			req := must(http.NewRequest(http.MethodPost, serverURL, strings.NewReader("{}")))
			tc.change(req)
			resp, err := w.transport(auth.TransportOptions{}).RoundTrip(req)
			require.NoError(t, err)
			defer resp.Body.Close()
			assert.Equal(t, tc.status, resp.StatusCode)
			assert.Len(t, w.seen(""), 1)
		})
	}
}

func TestNoSecretInErrors(t *testing.T) {
	opts := auth.TransportOptions{Issuer: issuerURL, Client: auth.Client{ID: "app", Secret: "hunter2"}}
	for _, field := range []string{"error", "error_description", "other"} {
		runInWorld(t, field, func(t *testing.T, w *world) {
			w.issuer.metadata["token_endpoint_auth_methods_supported"] = []string{"client_secret_post"}
			refreshing := w.signedIn(opts)
			time.Sleep(time.Hour)
			w.issuer.onToken(func(rw http.ResponseWriter, r *http.Request) bool {
				reply(rw, 500, with(object{"error": "server_error"}, object{field: fmt.Sprint(r.PostForm)}))
				return true
			})
			w.url += "?key=hunter2"
			for _, tr := range []*auth.Transport{refreshing, w.transport(opts)} {
				failure, ok := errors.AsType[*auth.Error](w.call(tr, ""))
				require.True(t, ok)
				assert.Contains(t, failure.Error(), "HTTP 500")
				assert.NotRegexp(t, "hunter2|refresh-|code-", failure.Error())
			}
		})
	}
}

func TestSecretIsRedactedInEachSpellingThatWasSent(t *testing.T) {
	for _, method := range []string{"client_secret_basic", "client_secret_post"} {
		runInWorld(t, method, func(t *testing.T, w *world) {
			w.issuer.metadata["token_endpoint_auth_methods_supported"] = []string{method}
			w.issuer.onToken(func(rw http.ResponseWriter, r *http.Request) bool {
				reply(rw, 401, object{"error": "invalid_client", "error_description": r.Header.Get("Authorization") + " " + r.PostForm.Encode()})
				return true
			})
			opts := auth.TransportOptions{Issuer: issuerURL, Client: auth.Client{ID: "app", Secret: "hunter2/+"}, Grant: auth.ClientCredentials{}}
			err := w.call(w.transport(opts), "")
			require.ErrorContains(t, err, "[redacted]")
			assert.NotRegexp(t, "hunter2|Basic [^[]", err.Error())
		})
	}
}
