package main

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// plainHeaders are those whose values a trace shows. Any other may be a key.
var plainHeaders = []string{
	"Accept", "Allow", "Cache-Control", "Connection", "Content-Encoding", "Content-Length", "Content-Type", "Date",
	"Keep-Alive", "Mcp-Method", "Mcp-Name", "Mcp-Protocol-Version", "Origin", "Retry-After", "Server", "Traceparent",
	"Vary", "Www-Authenticate", "X-Accel-Buffering",
}

// traceLine shows one line of the wire.
func (a *app) traceLine(sent bool, line string) {
	arrow := "<"
	if sent {
		arrow = ">"
	}
	a.notef("%s %s", arrow, a.secrets.hide(line))
}

// traceHTTP shows what passes through next.
func (a *app) traceHTTP(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		a.traceHead(true, req.Method+" "+displayURL(req.URL.String()), req.Header)
		if req.GetBody != nil {
			if body, err := req.GetBody(); err == nil {
				shown := a.traceBody(true, body)
				_, _ = io.Copy(io.Discard, shown) // it is in memory
				shown.Close()
			}
		}
		res, err := next.RoundTrip(req)
		if err == nil {
			a.traceHead(false, res.Status, res.Header)
			res.Body = a.traceBody(false, res.Body)
		}
		return res, err
	})
}

func (a *app) traceHead(sent bool, first string, header http.Header) {
	a.traceLine(sent, first)
	for _, name := range slices.Sorted(maps.Keys(header)) {
		value := hidden
		if slices.Contains(plainHeaders, http.CanonicalHeaderKey(name)) {
			value = strings.Join(header[name], ", ")
		}
		a.traceLine(sent, name+": "+value)
	}
}

func (a *app) traceBody(sent bool, body io.ReadCloser) io.ReadCloser {
	return &tracedBody{body, &lineWriter{emit: func(line string) { a.traceLine(sent, line) }}}
}

type tracedBody struct {
	body  io.ReadCloser
	lines *lineWriter
}

func (b *tracedBody) Read(p []byte) (int, error) { return io.TeeReader(b.body, b.lines).Read(p) }

func (b *tracedBody) Close() error {
	b.lines.flush()
	return b.body.Close()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
