//go:build !race

package streamablehttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/towpath-mcp/towpath/streamablehttp"
	"github.com/towpath-mcp/towpath/transport"
)

type servingSink struct {
	header http.Header
	status int
}

func (s *servingSink) Header() http.Header         { return s.header }
func (s *servingSink) WriteHeader(status int)      { s.status = status }
func (s *servingSink) Write(p []byte) (int, error) { return len(p), nil }

func TestHandlerAllocations(t *testing.T) {
	h := streamablehttp.NewHandler(transport.HandlerFunc(func(context.Context, *transport.Request, transport.Notifier) (transport.Result, error) {
		return transport.Result{}, nil
	}), nil)
	const oldCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"}}}`
	id := servingRecord(h, servingRequest("/", `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}`)).Header().Get("Mcp-Session-Id")
	for _, c := range []struct {
		body   string
		header []string
		most   float64
	}{
		{servingEcho("hello"), nil, 14},
		{oldCall, []string{"Mcp-Session-Id", id, "Mcp-Protocol-Version", "2025-11-25"}, 32},
	} {
		r, w, body := servingRequest("/", c.body, c.header...), &servingSink{header: http.Header{}}, new(strings.Reader)
		r.Body = io.NopCloser(body)
		assert.LessOrEqual(t, testing.AllocsPerRun(200, func() {
			body.Reset(c.body)
			h.ServeHTTP(w, r)
		}), c.most)
		assert.Equal(t, http.StatusOK, w.status)
	}
}
