package legacyclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/dialhttp"
	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// endpointTimeout is how long after its headers a stream may take to name its endpoint.
const endpointTimeout = 3 * time.Second

var errNoEndpoint = errors.New(`the stream does not start with an "endpoint" event; ` +
	"the URL is probably that of a Streamable HTTP server, not of an HTTP+SSE one")

// SSE opens a session over the HTTP+SSE transport of 2024-11-05, and another
// whenever its stream breaks.
func SSE(ctx context.Context, e *dialhttp.Endpoint, self transport.Peer) (transport.Conn, error) {
	if self.Revision == mcp.Latest {
		return nil, fmt.Errorf("over HTTP+SSE, %w", &transport.RevisionError{Wanted: self.Revision})
	}
	return dial.Redial(ctx, e.Close, func(ctx context.Context) (dial.Link, error) {
		w := &sseWire{endpoint: e, ready: make(chan struct{})}
		w.session = newSession(dial.NewMux(self, w))
		streaming, hangUp := context.WithCancel(context.WithoutCancel(ctx))
		w.hangUp, w.done = hangUp, dial.Begin(func() { w.session.Fail(w.read(streaming)) })
		return w.session.start(ctx, "")
	})
}

// An sseWire posts messages, and reads all of the server's from one stream.
type sseWire struct {
	endpoint *dialhttp.Endpoint
	session  *session
	hangUp   context.CancelFunc
	done     <-chan struct{} // closed when read has returned
	ready    chan struct{}   // closed when messages is set
	messages *url.URL
}

// read opens the stream, and reads it to its end.
func (w *sseWire) read(ctx context.Context) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	x := w.endpoint.Start(ctx, http.MethodGet, nil)
	defer x.Close()
	if err := x.Do(); err != nil {
		return err
	} else if !x.IsStream() {
		return fmt.Errorf("%w; is the URL right?", errNotAStream)
	}
	events := sse.NewReader(x.Response.Body, w.endpoint.Format.Limit())
	defer events.Release()
	timeout := time.AfterFunc(endpointTimeout, giveUp)
	kind, data, err := events.Next()
	if timeout.Stop(); err != nil || kind != "endpoint" {
		return errNoEndpoint
	}
	if w.messages, err = x.Request.URL.Parse(strings.TrimSpace(string(data))); err != nil {
		return errors.New(`the server's "endpoint" event is not a URL`)
	}
	if !dialhttp.SameOrigin(w.messages, x.Request.URL) {
		return fmt.Errorf(`the server's "endpoint" event leads to another origin, %.200q`, w.messages.Scheme+"://"+w.messages.Host)
	}
	close(w.ready)
	return fmt.Errorf("the server's event stream has ended: %w", w.session.Read(w.endpoint.Format, func() ([]byte, error) {
		for {
			kind, data, err := events.Next()
			if long, ok := errors.AsType[*lines.TooLongError](err); ok {
				events.Skip(long)
			}
			if err != nil || kind == "message" {
				return data, err
			}
		}
	}))
}

func (w *sseWire) Send(ctx context.Context, m jsonrpc.Message, header http.Header) error {
	select {
	case <-w.ready:
	case <-w.done:
		return dial.NotSent(w.session.Err())
	case <-ctx.Done():
		return dial.NotSent(ctx.Err())
	}
	x := w.endpoint.Post(ctx, &m, header)
	defer x.Close()
	x.Request.URL = w.messages
	return w.session.endIfForgotten(x.Do())
}

func (w *sseWire) Close(bool) {
	w.hangUp()
	dial.Within(w.done, dial.Patience)
}
