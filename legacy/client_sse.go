package legacy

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

// DialSSE opens a session over the HTTP+SSE transport of 2024-11-05, and another
// whenever its stream breaks. Package streamablehttp uses it; applications need not.
func DialSSE(ctx context.Context, e *dialhttp.Endpoint, self transport.Peer) (transport.Conn, error) {
	if self.Revision == mcp.Latest {
		return nil, fmt.Errorf("over HTTP+SSE, %w", &transport.RevisionError{Wanted: self.Revision})
	}
	return keepSession(ctx, e, func(ctx context.Context) (dial.Link, error) {
		w := &sseWire{endpoint: e, done: make(chan struct{})}
		events, err := w.open(ctx)
		if err != nil {
			return nil, err
		}
		w.mux = dial.NewMux(self, w, e.Format)
		s := newClientSession(w.mux)
		go w.read(events)
		if err := s.start(ctx, ""); err != nil {
			w.mux.Abort()
			return nil, err
		}
		return s, nil
	})
}

// An sseWire posts messages, and reads all of the server's from one stream.
type sseWire struct {
	endpoint *dialhttp.Endpoint
	stream   *dialhttp.Exchange
	hangUp   context.CancelFunc
	messages *url.URL
	mux      *dial.Mux
	done     chan struct{} // closed when read returns
}

// open reads the stream up to its endpoint event.
func (w *sseWire) open(ctx context.Context) (events *sse.Reader, err error) {
	streaming, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	w.stream, w.hangUp = w.endpoint.Start(streaming, http.MethodGet, nil), hangUp
	defer context.AfterFunc(ctx, w.hangUp)()
	if err = w.stream.Do(); err == nil {
		events = w.stream.Events()
		if err = w.readEndpoint(events); err == nil {
			return events, nil
		}
		events.Release()
	}
	if w.stream.Close(); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, err
}

func (w *sseWire) readEndpoint(events *sse.Reader) (err error) {
	if !w.stream.IsStream() {
		return fmt.Errorf("%w; is the URL right?", errNotAStream)
	}
	defer time.AfterFunc(endpointTimeout, w.hangUp).Stop()
	kind, data, err := events.Next()
	if err != nil || kind != "endpoint" {
		return errNoEndpoint
	}
	base := w.stream.Request.URL
	if w.messages, err = base.Parse(strings.TrimSpace(string(data))); err != nil {
		return errors.New(`the server's "endpoint" event is not a URL`)
	}
	if !dialhttp.SameOrigin(w.messages, base) {
		return fmt.Errorf(`the server's "endpoint" event leads to another origin, %.200q`, w.messages.Scheme+"://"+w.messages.Host)
	}
	return nil
}

func (w *sseWire) read(events *sse.Reader) {
	defer close(w.done)
	defer w.stream.Close()
	defer events.Release()
	for {
		kind, data, err := events.Next()
		if long, ok := errors.AsType[*lines.TooLongError](err); ok {
			events.Skip(long)
			w.mux.Skip(long)
		} else if err != nil {
			w.mux.Fail(fmt.Errorf("the server's event stream has ended: %w", err))
			return
		}
		if kind == "message" {
			w.mux.Deliver(data)
		}
	}
}

func (w *sseWire) Send(ctx context.Context, m jsonrpc.Message) error {
	x := w.endpoint.Post(ctx, &m, nil)
	x.Request.URL = w.messages
	return endIfForgotten(w.mux, x.Send((*dialhttp.Exchange).Do))
}

func (w *sseWire) Close(bool) {
	w.hangUp()
	<-w.done
}
