package edge

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func gatheringServer(t *testing.T, h http.Handler) *httptest.Server {
	s := httptest.NewUnstartedServer(h)
	s.Listener = Gather(s.Config, s.Listener)
	s.Start()
	t.Cleanup(s.Close)
	return s
}

func body(size int) []byte { return bytes.Repeat([]byte("0123456"), size)[:size] }

func replyOfSize(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.Atoi(r.URL.RawQuery)
	NewReply(w, r, time.Minute).Finish(func(dst []byte) []byte { return append(dst, body(size)...) }, nil)
}

func TestGatheredRepliesArriveWhole(t *testing.T) {
	plain := http.HandlerFunc(replyOfSize)
	for _, h := range []http.Handler{plain, http.TimeoutHandler(plain, time.Minute, "")} {
		s := gatheringServer(t, h)
		for _, size := range []int{1, bufferedSize + 1, 4096, 7000, maxGathered, maxGathered + 1, 1} {
			resp, err := s.Client().Get(s.URL + "?" + strconv.Itoa(size))
			require.NoError(t, err)
			got, err := io.ReadAll(resp.Body)
			resp.Body.Close()
			require.NoError(t, err)
			assert.True(t, bytes.Equal(body(size), got), size)
		}
	}
}

// A spyWriter calls written after each part of a body has gone to net/http.
type spyWriter struct {
	http.ResponseWriter
	written func()
}

func (w spyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w spyWriter) Write(data []byte) (int, error) {
	defer w.written()
	return w.ResponseWriter.Write(data)
}

func TestAGatheredReplyThatFailsClosesItsConnection(t *testing.T) {
	s := gatheringServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := r.Context().Value(connKey{}).(*gatheringConn)
		replyOfSize(spyWriter{w, func() { assert.NoError(t, c.SetWriteDeadline(time.Unix(1, 0))) }}, r)
	}))
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, "GET /?7000 HTTP/1.1\r\nHost: localhost\r\n\r\n")
	require.NoError(t, err)
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Empty(t, got, "no part of it left before the rest")
}
