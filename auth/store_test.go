package auth_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/auth"
)

func storedFiles(dir string) []string { return must(filepath.Glob(filepath.Join(dir, "*", "*"))) }

func TestStoredSample(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/store-v1")))
		opts := auth.TransportOptions{Store: auth.NewFileStore(dir), Grant: auth.UserSignIn{NonInteractive: true}}
		guarded := w.guard(auth.GuardOptions{}).Protect(nil)
		w.serve(serverURL, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if !strings.HasPrefix(r.Header.Get("Authorization"), "DPoP sample-") || r.Header.Get("DPoP") == "" {
				guarded.ServeHTTP(rw, r)
			}
		}))
		tr := w.signedIn(opts)
		assert.Empty(t, w.seen("/token"))

		time.Sleep(time.Hour)
		w.issuer.onToken(func(rw http.ResponseWriter, r *http.Request) bool {
			assert.Equal(t, "client_id=sample-client&client_secret=sample-secret&grant_type=refresh_token&"+
				"refresh_token=sample-refresh&resource=https%3A%2F%2Fmcp.test%2Fmcp", r.PostForm.Encode())
			reply(rw, 200, object{"access_token": "sample-second", "token_type": "DPoP"})
			return true
		})
		require.NoError(t, w.call(tr, ""))
		assert.Len(t, w.seen("/token"), 1)
		assert.Contains(t, string(must(os.ReadFile(storedFiles(dir)[0]))), "sample-refresh", "a refresh token that does not rotate is kept")
	})
}

func TestFileStoreIsPrivate(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		dir := filepath.Join(t.TempDir(), "tokens")
		tr := w.transport(auth.TransportOptions{Store: auth.NewFileStore(dir), Issuer: issuerURL, Client: auth.Client{ID: "app", Secret: "hunter2"}})
		assert.NoDirExists(t, dir)
		require.NoError(t, w.call(tr, ""))
		files := storedFiles(dir)
		require.Len(t, files, 1)
		assert.NotContains(t, string(must(os.ReadFile(files[0]))), "hunter2")
		if runtime.GOOS != "windows" {
			assert.EqualValues(t, 0o600, must(os.Stat(files[0])).Mode().Perm())
			assert.EqualValues(t, 0o700, must(os.Stat(dir)).Mode().Perm())
		}
	})
}

func TestSignOut(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		dir := t.TempDir()
		opts := auth.TransportOptions{Store: auth.NewFileStore(dir)}
		w.signedIn(opts)
		w.place("https://second.test/mcp", issuerURL)
		tr := w.signedIn(opts)
		w.place("https://second.test/mcp", "https://new.test")
		require.NoError(t, w.call(tr, ""))
		require.Len(t, storedFiles(dir), 3)

		requests := len(w.seen(""))
		require.NoError(t, w.transport(opts).SignOut(t.Context()))
		assert.Len(t, storedFiles(dir), 1, "only the other server's are left")
		assert.Len(t, w.seen(""), requests)

		require.NoError(t, tr.SignOut(t.Context()))
		require.NoError(t, w.call(tr, ""))
		assert.Len(t, w.issuer.signIns, 2)
	})
}

func TestUnreadableRecordIsLeftAlone(t *testing.T) {
	for content, want := range map[string]string{
		`{"version":2,"access_token":{"value":"hunter2"}}`:         "format version 2",
		`{"version":1,"access_token":"hunter2`:                     "damaged",
		`{"version":1,"access_token":"hunter2","dpop_bound":true}`: "damaged",
		``: "damaged",
	} {
		inWorld(t, func(t *testing.T, w *world) {
			dir := t.TempDir()
			opts := auth.TransportOptions{Store: auth.NewFileStore(dir)}
			w.signedIn(opts)
			file := storedFiles(dir)[0]
			require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
			tr := w.transport(opts)
			err := w.call(tr, "")
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "hunter2")
			assert.Equal(t, content, string(must(os.ReadFile(file))))

			require.NoError(t, tr.SignOut(t.Context()))
			assert.NoError(t, w.call(tr, ""))
		})
	}
}

func TestFileStoreBetweenProcesses(t *testing.T) {
	const variable, processes, updates = "TOWPATH_TEST_STORE", 3, 10
	key := auth.StoreKey{Server: "../..", Issuer: "/", Resource: "\x00"}
	if dir := os.Getenv(variable); dir != "" {
		for range updates {
			require.NoError(t, auth.NewFileStore(dir).Update(t.Context(), key, func(old []byte) ([]byte, error) {
				time.Sleep(2 * time.Millisecond) // room for another process to come between
				return append(old, 'x'), nil
			}))
		}
		return
	}
	dir := t.TempDir()
	var children sync.WaitGroup
	for range processes {
		children.Go(func() {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			child.Env = append(os.Environ(), variable+"="+dir, "GORACE=atexit_sleep_ms=0")
			out, err := child.CombinedOutput()
			assert.NoError(t, err, string(out))
		})
	}
	children.Wait()
	err := auth.NewFileStore(dir).Update(t.Context(), key, func([]byte) ([]byte, error) { return nil, fmt.Errorf("no: %w", assert.AnError) })
	assert.ErrorIs(t, err, assert.AnError)
	require.Len(t, storedFiles(dir), 1)
	assert.Len(t, must(os.ReadFile(storedFiles(dir)[0])), processes*updates)
}

func TestStoredTokenThatLacksAConfiguredScope(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		store, more := auth.NewFileStore(t.TempDir()), []string{"write"}
		w.signedIn(auth.TransportOptions{Store: store})
		err := w.call(w.transport(auth.TransportOptions{Store: store, Scopes: more, Grant: auth.UserSignIn{NonInteractive: true}}), "")
		assert.ErrorIs(t, err, auth.ErrSignInRequired)
		assert.ErrorContains(t, err, `"read write"`)
		for range 2 {
			w.signedIn(auth.TransportOptions{Store: store, Scopes: more})
		}
		assert.Equal(t, []string{"read", "read write"}, w.issuer.asked("scope"))
		assert.Len(t, w.issuer.registrations, 1)
	})
}

// A fullDisk is a store that reads, and fails to write while full is set.
type fullDisk struct {
	auth.Store
	full bool
}

func (d *fullDisk) Update(ctx context.Context, key auth.StoreKey, change func([]byte) ([]byte, error)) error {
	return d.Store.Update(ctx, key, func(old []byte) ([]byte, error) {
		data, err := change(old)
		if d.full && !bytes.Equal(old, data) {
			return nil, assert.AnError
		}
		return data, err
	})
}

func TestRefreshTokenSurvivesAFailedSave(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		disk := &fullDisk{Store: auth.NewFileStore(t.TempDir())}
		tr := w.signedIn(auth.TransportOptions{Store: disk})
		w.expireEarly()
		disk.full = true
		require.ErrorIs(t, w.call(tr, ""), assert.AnError)
		disk.full = false
		time.Sleep(time.Hour)
		require.NoError(t, w.call(tr, ""))
		w.signedIn(auth.TransportOptions{Store: disk})
		assert.Equal(t, []string{"authorization_code", "refresh_token", "refresh_token"}, w.issuer.sent("grant_type"))
	})
}
