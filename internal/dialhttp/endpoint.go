// Package dialhttp makes a client's HTTP requests and reads their answers, for
// every revision.
package dialhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/towpath-mcp/towpath/internal/dial"
)

const (
	maxIdleConns = 256
	maxRedirects = 5
)

// An Endpoint is a server's URL and the way to reach it.
type Endpoint struct {
	Format *dial.Format
	Log    *slog.Logger

	template http.Request                                        // what every request starts as
	send     func(*http.Request) (*http.Response, error)         // follows no redirect
	allow    func(next *http.Request, via []*http.Request) error // the user's policy on redirects, if any
	own      *http.Transport                                     // nil if the user brought a client
	plain    bool                                                // own, and without TLS
	open     context.Context
	close    context.CancelFunc
}

// New checks the settings and returns their Endpoint. client and log may be nil.
func New(rawURL string, header http.Header, client *http.Client, format *dial.Format, log *slog.Logger) (*Endpoint, error) {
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
	if user := req.URL.User; user != nil && req.Header["Authorization"] == nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	req.Header = req.Header.Clone() // leaves the values no spare capacity

	e := &Endpoint{Format: format, Log: cmp.Or(log, slog.Default()), template: *req}
	if client != nil {
		users := *client
		users.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		e.send, e.allow = users.Do, client.CheckRedirect
	} else {
		e.own = &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         e.dial,
			ForceAttemptHTTP2:   true,
			HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
			TLSHandshakeTimeout: 10 * time.Second,
			MaxIdleConnsPerHost: maxIdleConns,
			ReadBufferSize:      16 << 10, // most replies in one read
			IdleConnTimeout:     90 * time.Second,
			// Within one machine it only costs time.
			DisableCompression: req.URL.Hostname() == "localhost" || net.ParseIP(req.URL.Hostname()).IsLoopback(),
		}
		e.send, e.plain = e.own.RoundTrip, req.URL.Scheme == "http"
	}
	e.open, e.close = context.WithCancel(context.Background())
	return e, nil
}

// dial returns a connection that ends with e. CloseIdleConnections would miss
// one whose HTTP/2 streams are still winding down.
func (e *Endpoint) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.open, cancel)()
	conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &ownedConn{conn, context.AfterFunc(e.open, func() { conn.Close() })}, nil
}

type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c *ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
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

// redirect returns the request that follows the response to the last of via,
// or nil. It keeps the origin and the method.
func (x *Exchange) redirect(via []*http.Request) *http.Request {
	e, last, resp := x.endpoint, x.Request, x.Response
	location := resp.Header.Get("Location")
	target, err := last.URL.Parse(location)
	if err != nil || location == "" || len(via) > maxRedirects || !SameOrigin(target, last.URL) {
		return nil
	}
	switch status := resp.StatusCode; {
	case status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect:
	case last.Method == http.MethodGet && http.StatusMovedPermanently <= status && status <= http.StatusSeeOther:
	// Routers add or drop a final slash with a 301, before anything has run.
	case status == http.StatusMovedPermanently && strings.TrimSuffix(target.Path, "/") == strings.TrimSuffix(last.URL.Path, "/"):
	default:
		return nil
	}
	next := last.Clone(last.Context())
	next.Header["Cookie"] = e.template.Header["Cookie"] // without those of a jar, which adds them anew
	next.URL, next.Response, next.Body = target, resp, x.newBody()
	if e.allow != nil && e.allow(next, via) != nil {
		return nil
	}
	return next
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
func (e *Endpoint) Close() { e.close() }
