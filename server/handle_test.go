package server_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

func counters(store state.Store) *server.Handles[int] {
	return server.NewHandles[int](newServer(server.Options{Store: store}), "counter", time.Hour)
}

func increment(n *int) error { *n++; return nil }

func TestHandlesUpdateAtomicallyAcrossReplicas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := state.NewMemory(nil)
		replicas := []*server.Handles[int]{counters(store), counters(store), counters(store)}
		handle, err := replicas[0].Create(t.Context(), 0)
		require.NoError(t, err)

		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() {
				_, err := replicas[i%3].Update(t.Context(), handle, increment)
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		refused := errors.New("refused")
		_, err = replicas[1].Update(t.Context(), handle, func(n *int) error { *n = 0; return refused })
		require.ErrorIs(t, err, refused)

		var winners atomic.Int32
		for _, r := range replicas {
			wg.Go(func() {
				if n, err := r.Delete(t.Context(), handle); err == nil {
					assert.Equal(t, 200, n)
					winners.Add(1)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, winners.Load())
	})
}

func TestUnknownExpiredAndForeignHandlesLookAlike(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := counters(nil)
		owner, stranger := transport.ContextWithPrincipal(t.Context(), alice), transport.ContextWithPrincipal(t.Context(), bob)
		handle, err := h.Create(owner, 1)
		require.NoError(t, err)
		_, unknown := h.Get(owner, "counter_1AAAA")
		require.ErrorIs(t, unknown, server.ErrUnknownHandle)

		refusedTo := func(ctx context.Context) {
			_, err := h.Get(ctx, handle)
			assert.Equal(t, unknown, err)
			_, err = h.Update(ctx, handle, increment)
			assert.Equal(t, unknown, err)
			_, err = h.Delete(ctx, handle)
			assert.Equal(t, unknown, err)
		}
		refusedTo(stranger)
		refusedTo(t.Context())
		for range 2 { // each change starts the time anew
			time.Sleep(59 * time.Minute)
			_, err = h.Update(owner, handle, increment)
			require.NoError(t, err)
		}
		time.Sleep(61 * time.Minute)
		refusedTo(owner)
	})
}

func TestHandlesWhileTheStoreIsDown(t *testing.T) {
	store := &link{Store: state.NewMemory(nil)}
	h := counters(store)
	handle, err := h.Create(t.Context(), 1)
	require.NoError(t, err)

	_, err = h.Update(t.Context(), handle, func(*int) error { store.down.Store(true); return nil })
	require.ErrorIs(t, err, state.ErrInDoubt)
	_, errGet := h.Get(t.Context(), handle)
	_, errCreate := h.Create(t.Context(), 1)
	for _, err := range []error{err, errGet, errCreate} {
		require.Error(t, err)
		assert.NotErrorIs(t, err, server.ErrUnknownHandle)
		assert.NotContains(t, err.Error(), "secret-host")
	}
}
