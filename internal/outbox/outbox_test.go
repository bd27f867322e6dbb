package outbox_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/outbox"
)

func frame(text string) func([]byte) []byte {
	return func(dst []byte) []byte { return append(dst, text...) }
}

func TestFramesShareAWriteAndWaitForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		o := outbox.New(w, 3, nil)
		for _, text := range []string{"a", "b", "c", "d"} {
			require.NoError(t, o.Send(t.Context(), frame(text)))
			synctest.Wait()
		}
		assert.True(t, o.Full())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, o.Send(ctx, frame("e")), context.DeadlineExceeded)
		require.ErrorIs(t, o.Close(ctx), context.DeadlineExceeded)

		for _, want := range []string{"a", "bcd"} {
			buf := make([]byte, 10)
			n, err := r.Read(buf)
			require.NoError(t, err)
			assert.Equal(t, want, string(buf[:n]))
		}
		require.NoError(t, o.Close(t.Context()))
		require.ErrorIs(t, o.Send(t.Context(), frame("f")), outbox.ErrClosed)
	})
}

func TestAFailedWriteFreesSenders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		broken := errors.New("broken")
		var told []error
		o := outbox.New(w, 1, func(err error) { told = append(told, err) })
		time.AfterFunc(time.Second, func() { r.CloseWithError(broken) })
		var err error
		for err == nil {
			err = o.Send(t.Context(), frame("a"))
		}
		require.ErrorIs(t, err, broken)
		require.ErrorIs(t, o.Close(t.Context()), broken)
		assert.Equal(t, []error{broken}, told)
	})
}
