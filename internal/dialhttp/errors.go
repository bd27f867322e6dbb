package dialhttp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

const maxErrorBody = 64 << 10

// A StatusError is an HTTP response whose status is not 2xx.
type StatusError struct {
	StatusCode int
	Header     http.Header
	// Body is the start of the body. The error's text leaves it out, since error
	// pages repeat URLs and tokens.
	Body []byte
	// Err is the JSON-RPC error in the body, if any.
	Err *jsonrpc.Error
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
	switch {
	case e.Err != nil:
		return text + ": " + e.Err.Error()
	case e.StatusCode/100 == 3:
		return text + ": a redirect is followed only if it keeps the origin and the method; use the URL that it leads to"
	}
	return text
}

// Unwrap returns Err, if there is one.
func (e *StatusError) Unwrap() error {
	if e.Err == nil {
		return nil
	}
	return e.Err
}

// Status returns the HTTP status in err, or 0.
func Status(err error) int {
	if e, ok := errors.AsType[*StatusError](err); ok {
		return e.StatusCode
	}
	return 0
}

func (x *Exchange) statusError() error {
	e := &StatusError{StatusCode: x.Response.StatusCode, Header: x.Response.Header}
	e.Body = x.readBriefly(2 * dial.Patience)
	if m, fault := jsonrpc.Parse(e.Body, 0); fault == nil {
		e.Err = m.Error
	}
	if e.StatusCode >= http.StatusInternalServerError && e.Err == nil {
		return dial.Lost(e) // a proxy's, which may have passed the request on
	}
	return e
}

// IsAnswer reports whether err is a server's verdict on the request itself,
// rather than on who sent it, or when, or a failure on the way.
func IsAnswer(err error) bool {
	switch status := Status(err); status {
	case 0:
		wire, ok := errors.AsType[*jsonrpc.Error](err)
		return ok && wire.Remote() || errors.Is(err, dial.ErrBadAnswer)
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
		http.StatusRequestTimeout, http.StatusTooManyRequests:
		return false
	default:
		return status/100 == 4
	}
}

// classify marks an error of http.Client.Do by whether the request can have run.
// What is not a network's fault, such as a failed sign-in, gets no mark: trying
// again would not help.
func classify(err error, target *url.URL) error {
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err // without the URL's path and query
	}
	described := fmt.Errorf("%s://%s: %w", target.Scheme, target.Host, err)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return described
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		switch op.Op {
		case "dial", "proxyconnect":
			return dial.NotSent(described)
		case "remote error", "local error": // a TLS alert
			return described
		case "read", "write", "readfrom", "writeto":
			return dial.Lost(described)
		}
	}
	// net/http exports no types for the rest.
	text := err.Error()
	switch {
	case containsAny(text, "http: server closed idle connection", "net/http: TLS handshake timeout"):
		return dial.NotSent(described)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, net.ErrClosed),
		containsAny(text, "http2: ", "stream error: ", "connection error: ", "transport connection broken",
			"timeout awaiting response headers", "Client.Timeout exceeded"):
		return dial.Lost(described)
	}
	return described
}

func containsAny(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}

// broken returns the error for a response that could not be read to its end.
func (x *Exchange) broken(err error) error {
	if errors.Is(err, context.Canceled) { // by Interrupt, and not the caller's to see
		err = io.ErrUnexpectedEOF
	}
	return x.unlessEnded(dial.Lost(err))
}
