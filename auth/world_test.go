package auth_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/internal/testkit"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	serverURL   = "https://mcp.test/mcp"
	issuerURL   = "https://id.test"
	metadataURL = "https://mcp.test/.well-known/oauth-protected-resource/mcp"
	redirectURL = "https://app.test/callback"
)

// A world is a guarded server and its issuer on a fake network.
type world struct {
	*network
	t      *testing.T
	issuer *issuer
	url    string // of the server
	log    testkit.Buffer
}

func newWorld(t *testing.T) *world {
	w := &world{network: newNetwork(t), t: t}
	w.place(serverURL, issuerURL)
	return w
}

// inWorld runs a test in a new world, with a fake clock.
func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t)) })
}

func runInWorld(t *testing.T, name string, test func(*testing.T, *world)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { inWorld(t, test) })
}

// place sets up a new server and issuer.
func (w *world) place(server, issuer string) {
	w.url, w.issuer = server, newIssuer(issuer)
	w.serve(issuer, w.issuer)
	w.serve(server, w.guard(auth.GuardOptions{Scopes: []string{"read"}}).Protect(http.HandlerFunc(echo)))
}

func (w *world) guard(opts auth.GuardOptions) *auth.Guard {
	if opts.Verifier == nil {
		opts.Verifier = must(auth.JWTVerifier(w.issuer.url, w.url, &auth.VerifierOptions{Base: w.base}))
	}
	opts.Logger = slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return must(auth.NewGuard(w.issuer.url, w.url, &opts))
}

// echo returns the body, which is also the list of scopes that the request needs.
func echo(w http.ResponseWriter, r *http.Request) {
	needs := string(must(io.ReadAll(r.Body)))
	if !transport.PrincipalFrom(r.Context()).HasScopes(strings.Fields(needs)...) {
		w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="`+needs+`"`)
		w.WriteHeader(http.StatusForbidden)
	}
	_, _ = io.WriteString(w, needs)
}

// pretend replaces the server with one that takes any token. Without one it
// gives the challenge, and it serves documents by path.
func (w *world) pretend(challenge string, documents map[string]object) {
	w.serve(w.url, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		switch doc, ok := documents[r.URL.Path]; {
		case ok:
			reply(rw, http.StatusOK, doc)
		case r.URL.Path != "/mcp":
			http.NotFound(rw, r)
		case r.Header.Get("Authorization") == "":
			rw.Header().Set("WWW-Authenticate", challenge)
			rw.WriteHeader(http.StatusUnauthorized)
		}
	}))
}

// advertise is pretend with changes to the usual metadata.
func (w *world) advertise(changes object) {
	doc := with(object{"resource": w.url, "authorization_servers": []string{w.issuer.url}}, changes)
	w.pretend("Bearer", map[string]object{"/.well-known/oauth-protected-resource/mcp": doc})
}

// transport returns a transport whose user, by default, agrees to everything.
func (w *world) transport(opts auth.TransportOptions) *auth.Transport {
	if opts.Grant == nil {
		opts.Grant = prompt(func(ctx context.Context, page string) (string, error) { return w.issuer.approve(ctx, page) })
	}
	opts.Base = cmp.Or(opts.Base, w.base)
	t, err := auth.NewTransport(w.url, &opts)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { t.Close() })
	return t
}

func prompt(f func(context.Context, string) (string, error)) auth.Grant {
	return auth.UserSignIn{RedirectURL: redirectURL, Prompt: f}
}

// call makes a request that needs the given scopes.
func (w *world) call(t *auth.Transport, needs string) error {
	return w.callContext(w.t.Context(), t, needs)
}

func (w *world) callContext(ctx context.Context, t *auth.Transport, needs string) error {
	resp, err := t.Client().Do(must(http.NewRequestWithContext(ctx, http.MethodPost, w.url, strings.NewReader(needs))))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body := string(must(io.ReadAll(resp.Body))); resp.StatusCode != http.StatusOK || body != needs {
		return fmt.Errorf("HTTP %d: %q", resp.StatusCode, body)
	}
	return nil
}

// callAtOnce makes 50 calls, spread over the transports, and requires them to succeed.
func (w *world) callAtOnce(needs string, transports ...*auth.Transport) {
	var calls sync.WaitGroup
	for i := range 50 {
		calls.Go(func() { assert.NoError(w.t, w.call(transports[i%len(transports)], needs)) })
	}
	calls.Wait()
}

// signedIn returns a transport that has made one call.
func (w *world) signedIn(opts auth.TransportOptions) *auth.Transport {
	t := w.transport(opts)
	require.NoError(w.t, w.call(t, ""))
	return t
}

// A response is one that was read to its end.
type response struct {
	status int
	header http.Header
	body   string
}

// send makes a request with headers given as pairs of name and value.
func (w *world) send(method, address, body string, header ...string) response {
	req := must(http.NewRequestWithContext(w.t.Context(), method, address, strings.NewReader(body)))
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	resp, err := w.base.RoundTrip(req)
	require.NoError(w.t, err)
	defer resp.Body.Close()
	return response{resp.StatusCode, resp.Header, string(must(io.ReadAll(resp.Body)))}
}

func (w *world) present(token string) response {
	return w.send(http.MethodPost, w.url, "", "Authorization", "Bearer "+token)
}
