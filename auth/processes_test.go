package auth_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/transport"
)

// The issuer rotates refresh tokens, so a process that spent one a second time would fail its calls.
func TestProcessesShareOneRefresh(t *testing.T) {
	const variable = "TOWPATH_TEST_SERVER_AND_STORE"
	w := &world{network: &network{base: &http.Transport{}}, t: t}
	defer w.base.CloseIdleConnections()
	if url, dir, isChild := strings.Cut(os.Getenv(variable), " "); isChild {
		w.url = url
		tr := w.signedIn(auth.TransportOptions{Store: auth.NewFileStore(dir), Grant: auth.UserSignIn{NonInteractive: true}})
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
		w.callAtOnce("read", tr)
		return
	}

	id, site, dir := httptest.NewUnstartedServer(nil), httptest.NewUnstartedServer(nil), t.TempDir()
	w.issuer, w.url = newIssuer("http://"+id.Listener.Addr().String()), "http://"+site.Listener.Addr().String()+"/mcp"
	w.issuer.onToken(func(http.ResponseWriter, *http.Request) bool {
		time.Sleep(100 * time.Millisecond) // room for another process to come between
		return false
	})
	var first atomic.Value
	var revoked atomic.Bool
	verify := must(auth.JWTVerifier(w.issuer.url, w.url, &auth.VerifierOptions{Base: w.base}))
	guard := w.guard(auth.GuardOptions{Scopes: []string{"read"}, Verifier: func(ctx context.Context, token string) (*transport.Principal, error) {
		if first.CompareAndSwap(nil, token); revoked.Load() && first.Load() == token {
			return nil, auth.ErrInvalidToken
		}
		return verify(ctx, token)
	}})
	id.Config.Handler, site.Config.Handler = w.issuer, guard.Protect(http.HandlerFunc(echo))
	for _, s := range []*httptest.Server{id, site} {
		s.Start()
		defer s.Close()
	}
	w.signedIn(auth.TransportOptions{Store: auth.NewFileStore(dir)})

	var starts []io.Closer
	var ends []func()
	for range 3 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+w.url+" "+dir, "GORACE=atexit_sleep_ms=0")
		in, out := must(child.StdinPipe()), bufio.NewReader(must(child.StdoutPipe()))
		require.NoError(t, child.Start())
		require.Equal(t, "ready\n", must(out.ReadString('\n')))
		starts, ends = append(starts, in), append(ends, func() {
			report := must(io.ReadAll(out))
			assert.NoError(t, child.Wait(), string(report))
		})
	}
	revoked.Store(true)
	for _, start := range starts {
		start.Close()
	}
	for _, end := range ends {
		end()
	}
	assert.Equal(t, []string{"authorization_code", "refresh_token"}, w.issuer.sent("grant_type"))
}
