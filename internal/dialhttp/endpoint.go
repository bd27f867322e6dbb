// Package dialhttp makes a client's HTTP requests and reads their answers, for
// every revision.
package dialhttp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	maxIdleConns = 256
	maxRedirects = 5
)

// Header values that all requests share. With no spare capacity, Add copies them.
var (
	jsonType     = []string{"application/json"}
	streamType   = []string{"text/event-stream"}
	acceptEither = []string{"application/json, text/event-stream"}
)

// An Endpoint is a server's URL and the way to reach it.
type Endpoint struct {
	Limits dial.Limits
	Log    *slog.Logger

	template http.Request // what every request starts as
	client   http.Client
	own      *http.Transport // nil if the user brought a client
	open     context.Context
	close    context.CancelFunc
}

// New checks the settings and returns their Endpoint. client and log may be nil.
func New(rawURL string, header http.Header, client *http.Client, limits dial.Limits, log *slog.Logger) (*Endpoint, error) {
	// No error repeats the URL or a header's value, since either may hold a key.
	req, err := http.NewRequest(http.MethodPost, rawURL, nil)
	if err != nil || req.URL.Host == "" || (req.URL.Scheme != "http" && req.URL.Scheme != "https") {
		return nil, errors.New("the server's URL is not a valid http:// or https:// URL")
	}
	for name, values := range header {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, errors.New("the name of a header has a character that HTTP forbids, such as a space or a colon")
		}
		if !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
			return nil, fmt.Errorf("the value of the %s header has a character that HTTP forbids, such as a line break", name)
		}
		key := headerKey(name)
		req.Header[key] = append(req.Header[key], values...)
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	req.Header = req.Header.Clone() // leaves the values no spare capacity

	e := &Endpoint{Limits: limits, Log: cmp.Or(log, slog.Default()), template: *req}
	if client != nil {
		e.client = *client
	} else {
		e.own = newTransport()
		e.client.Transport = e.own
	}
	e.client.CheckRedirect = redirectPolicy(e.client.CheckRedirect)
	e.open, e.close = context.WithCancel(context.Background())
	return e, nil
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: maxIdleConns,
		IdleConnTimeout:     90 * time.Second,
	}
}

// headerKey returns the key for a header in an http.Header. net/http takes an
// idempotency key as leave to send a POST again, but only in its own spelling.
func headerKey(name string) string {
	key := http.CanonicalHeaderKey(name)
	if key == "Idempotency-Key" || key == "X-Idempotency-Key" {
		return strings.ToLower(key)
	}
	return key
}

// redirectPolicy follows only redirects that keep the origin and the method,
// and that the user's own policy, if any, allows.
func redirectPolicy(users func(*http.Request, []*http.Request) error) func(*http.Request, []*http.Request) error {
	return func(next *http.Request, via []*http.Request) (err error) {
		first := via[0]
		if len(via) > maxRedirects || !SameOrigin(next.URL, first.URL) {
			return http.ErrUseLastResponse
		}
		if next.Method != first.Method {
			// Routers add or drop a final slash with a 301, before anything has run.
			if next.Response.StatusCode != http.StatusMovedPermanently ||
				strings.TrimSuffix(next.URL.Path, "/") != strings.TrimSuffix(via[len(via)-1].URL.Path, "/") {
				return http.ErrUseLastResponse
			}
			next.Method = first.Method
		}
		if next.Body == nil && first.GetBody != nil {
			next.Header["Content-Type"], next.ContentLength, next.GetBody = jsonType, first.ContentLength, first.GetBody
			next.Body, err = first.GetBody()
		}
		if users != nil && err == nil {
			return users(next, via)
		}
		return err
	}
}

// SameOrigin reports whether two URLs have the same scheme, host and port.
func SameOrigin(a, b *url.URL) bool {
	port := func(u *url.URL) string {
		if u.Scheme == "https" {
			return cmp.Or(u.Port(), "443")
		}
		return cmp.Or(u.Port(), "80")
	}
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && port(a) == port(b)
}

// Close ends all exchanges. It leaves a user's client as it is.
func (e *Endpoint) Close() {
	e.close()
	if e.own != nil {
		e.own.CloseIdleConnections()
	}
}

// An Exchange is one request and its response.
type Exchange struct {
	// Request may be changed until Do.
	Request  *http.Request
	Response *http.Response

	endpoint *Endpoint
	caller   context.Context
	cancel   context.CancelFunc
	detach   func() bool
}

// Start prepares a request with no body. extra may be nil. The Exchange must be closed.
func (e *Endpoint) Start(ctx context.Context, method string, extra http.Header) *Exchange {
	x := &Exchange{endpoint: e, caller: ctx}
	ctx, x.cancel = context.WithCancel(ctx)
	x.detach = context.AfterFunc(e.open, x.cancel)
	x.Request = e.template.WithContext(ctx)
	header := make(http.Header, len(e.template.Header)+len(extra)+5)
	for key, values := range e.template.Header {
		header[key] = values
	}
	for name, values := range extra {
		header[headerKey(name)] = values[:len(values):len(values)]
	}
	header["Accept"] = streamType
	x.Request.Method, x.Request.Header = method, header
	return x
}

// Post prepares a request that carries m.
func (e *Endpoint) Post(ctx context.Context, m *jsonrpc.Message, extra http.Header) *Exchange {
	buf := codec.NewBuffer()
	buf.B = m.Append(buf.B)
	body := bytes.Clone(buf.B) // net/http may still read it after the response has come
	buf.Release()

	x := e.Start(ctx, http.MethodPost, extra)
	req := x.Request
	req.Header["Accept"], req.Header["Content-Type"] = acceptEither, jsonType
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return x
}

// Do sends the request. A status other than 2xx is a [*StatusError].
func (x *Exchange) Do() (err error) {
	if x.endpoint.open.Err() != nil {
		return transport.ErrClosed
	}
	x.Response, err = x.endpoint.client.Do(x.Request) //nolint:bodyclose // Close does
	if err != nil {
		x.Response = nil
		return x.unlessEnded(classify(err, x.Request.URL))
	}
	if x.Response.StatusCode/100 != 2 {
		return x.statusError()
	}
	return nil
}

// unlessEnded returns err, unless it only follows from the end of the call or of the Endpoint.
func (x *Exchange) unlessEnded(err error) error {
	if x.endpoint.open.Err() != nil {
		err = transport.ErrClosed
	}
	return cmp.Or(x.caller.Err(), err)
}

// Interrupt makes Do and reads fail. It may be called from any goroutine.
func (x *Exchange) Interrupt() { x.cancel() }

// Close ends the exchange. If the response was not read to its end, that closes
// the connection, which a modern server takes as a cancellation.
func (x *Exchange) Close() {
	if x.Response != nil {
		x.Response.Body.Close()
	}
	x.detach()
	x.cancel()
}
