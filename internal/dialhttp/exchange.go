package dialhttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

// Header values that all requests share. With no spare capacity, Add copies them.
var (
	jsonType     = []string{"application/json"}
	streamType   = []string{"text/event-stream"}
	acceptEither = []string{"application/json, text/event-stream"}
)

// neverRan is how net/http says that a server has turned a request away unread.
var neverRan = []string{"server closed idle connection", "REFUSED_STREAM", "graceful shutdown GOAWAY"}

var errResend = errors.New("the connection broke off a request that may have run")

// An Exchange is one request and its response.
type Exchange struct {
	// Request may be changed until Do, which leaves the one that was answered.
	Request  *http.Request
	Response *http.Response

	endpoint *Endpoint
	caller   context.Context
	body     []byte
	awaited  bool   // the response holds a message
	cancel   func() // nil with our own transport, whose connections end with the Endpoint
	// How far net/http has come: it has sought a connection, and has heard nothing yet on the last of those that it got.
	dialed, unanswered atomic.Bool
	connections        atomic.Int32
}

// Start prepares a request with no body. extra may be nil. The Exchange must be closed.
func (e *Endpoint) Start(ctx context.Context, method string, extra http.Header) *Exchange {
	x := &Exchange{endpoint: e, caller: ctx, awaited: method == http.MethodGet}
	if e.own == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		detach := context.AfterFunc(e.open, cancel)
		x.cancel = func() { detach(); cancel() }
	}
	if !e.plain { // in which every failure before a connection has a type of its own
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			GetConn:              func(string) { x.dialed.Store(true) },
			GotConn:              func(httptrace.GotConnInfo) { x.connections.Add(1); x.unanswered.Store(true) },
			GotFirstResponseByte: func() { x.unanswered.Store(false) },
		})
	}
	x.Request = e.template.WithContext(ctx)
	header := make(http.Header, len(e.template.Header)+len(extra)+5)
	maps.Copy(header, e.template.Header)
	for name, values := range extra {
		header[headerKey(name)] = slices.Clip(values)
	}
	header["Accept"] = streamType
	x.Request.Method, x.Request.Header = method, header
	return x
}

// Post prepares a request that carries m.
func (e *Endpoint) Post(ctx context.Context, m *jsonrpc.Message, extra http.Header) *Exchange {
	x := e.Start(ctx, http.MethodPost, extra)
	buf := codec.NewBuffer()
	defer buf.Release()
	buf.B = e.Format.Append(buf.B, m)
	x.body, x.awaited = bytes.Clone(buf.B), m.IsRequest() // net/http may still read it after the response has come

	req := x.Request
	req.Header["Accept"], req.Header["Content-Type"] = acceptEither, jsonType
	req.Body, req.ContentLength = x.newBody(), int64(len(x.body))
	// With GetBody, net/http sends a request again that an HTTP/2 server has reset,
	// by which time it may have run. Without, it says why it would have.
	if e.own == nil || e.plain {
		req.GetBody = func() (io.ReadCloser, error) {
			if x.unanswered.Load() { // a user's RoundTripper needs it to sign in after a 401
				return nil, errResend
			}
			return x.newBody(), nil
		}
	}
	return x
}

func (x *Exchange) newBody() io.ReadCloser {
	if x.body == nil {
		return nil
	}
	return io.NopCloser(bytes.NewReader(x.body))
}

// Do sends the request. A status other than 2xx is a [*StatusError].
func (x *Exchange) Do() (err error) {
	if x.endpoint.open.Err() != nil {
		return transport.ErrClosed
	}
	for via := []*http.Request(nil); ; {
		if x.Response, err = x.endpoint.send(x.Request); err != nil { //nolint:bodyclose // Close does
			x.Response = nil
			return x.unlessEnded(x.classify(err))
		}
		if x.Response.StatusCode/100 == 2 {
			if !x.awaited {
				x.drain()
			}
			return nil
		}
		via = append(via, x.Request)
		next := x.redirect(via)
		if next == nil {
			return x.statusError()
		}
		x.Response.Body.Close()
		x.Request = next
	}
}

// classify marks an error of http.Client.Do by whether the request can have run.
func (x *Exchange) classify(err error) error {
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err // without the URL's path and query
	}
	err = fmt.Errorf("%s://%s: %w", x.Request.URL.Scheme, x.Request.URL.Host, err)
	op, network := errors.AsType[*net.OpError](err)
	unreached := network && (op.Op == "dial" || op.Op == "proxyconnect")
	// A user's RoundTripper may have made an earlier attempt, of which err says nothing.
	switch own, connections := x.endpoint.own != nil, x.connections.Load(); {
	case errors.Is(err, transport.ErrNotSent), says(err, "net/http: invalid header"): // the RoundTripper's word; the caller's mistake
		return err
	case connections == 0 && (x.dialed.Load() || unreached), own && unreached, (own || connections <= 1) && says(err, neverRan...):
		return dial.NotSent(err)
	case own && (connections > 0 || x.endpoint.plain), x.unanswered.Load(), network,
		errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF),
		says(err, "transport connection broken", "stream error: ", "Client.Timeout exceeded"):
		return dial.Lost(err)
	}
	return err // the RoundTripper's own, such as a failed sign-in: trying again would not help
}

// says reports whether err has one of the texts. net/http has no types for most of its errors.
func says(err error, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// unlessEnded returns err, unless it only follows from the end of the call or of the Endpoint.
func (x *Exchange) unlessEnded(err error) error {
	if x.endpoint.open.Err() != nil {
		err = transport.ErrClosed
	}
	return cmp.Or(x.caller.Err(), err)
}

// Close ends the exchange. If the response was not read to its end, that closes
// the connection, which a modern server takes as a cancellation.
func (x *Exchange) Close() {
	if x.cancel != nil {
		x.cancel()
	}
	if x.Response != nil {
		x.Response.Body.Close()
	}
}
