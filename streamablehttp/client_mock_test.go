package streamablehttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/streamablehttp"
	"github.com/towpath-mcp/towpath/transport"
)

const dialDiscovered = `{"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{}}`

// A dialReply is a mock's side of one POST.
type dialReply struct {
	http.ResponseWriter
	r  *http.Request
	in jsonrpc.Message
}

// write sends body, in which ID stands for the id of the request.
func (d dialReply) write(status int, contentType, body string) {
	d.Header().Set("Content-Type", contentType)
	d.WriteHeader(status)
	_, _ = io.WriteString(d, strings.ReplaceAll(body, "ID", d.in.ID.String()))
}

func (d dialReply) result(result string) {
	d.write(http.StatusOK, "application/json", `{"jsonrpc":"2.0","id":ID,"result":`+result+`}`)
}

func (d dialReply) refuse(status, code int, data string) {
	d.write(status, "application/json", fmt.Sprintf(`{"jsonrpc":"2.0","id":ID,"error":{"code":%d,"message":"no","data":%s}}`, code, data))
}

func (d dialReply) stream(events string) {
	d.write(http.StatusOK, "text/event-stream", events)
	d.ResponseWriter.(http.Flusher).Flush()
}

func dialScript(script func(dialReply)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		in, _ := jsonrpc.Parse(body, 0)
		script(dialReply{w, r, in})
	})
}

// dialModern answers server/discover, and leaves the rest to script.
func dialModern(script func(dialReply)) http.Handler {
	return dialScript(func(d dialReply) {
		if d.in.Method == mcp.MethodDiscover {
			d.result(dialDiscovered)
		} else {
			script(d)
		}
	})
}

func dialNoLeaks(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
}

func dialServe(t *testing.T, h http.Handler) string {
	dialNoLeaks(t)
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.URL
}

func dialConnect(t *testing.T, tr *streamablehttp.Transport) transport.Conn {
	conn, err := tr.Connect(t.Context(), transport.Peer{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func dialRequest(method string) *transport.Request {
	return &transport.Request{ID: jsonrpc.IntID(1), Method: method, Meta: transport.Meta{Revision: mcp.Latest, ProgressToken: jsonrpc.IntID(1)}}
}

func dialCall(ctx context.Context, conn transport.Conn, method string) error {
	_, err := conn.Handle(ctx, dialRequest(method), transport.Discard)
	return err
}

// dialMarks says what err tells of whether its request ran.
func dialMarks(err error) (marks string) {
	if errors.Is(err, transport.ErrNotSent) {
		marks += "not sent"
	}
	if errors.Is(err, transport.ErrLost) {
		marks += "lost"
	}
	return marks
}

type dialRoundTripper func(*http.Request) (*http.Response, error)

func (f dialRoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
