package dialhttp

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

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
	if bytes.Contains(e.Body, []byte(`"jsonrpc"`)) { // and not an error page, which no trace should show
		for m := range x.endpoint.Format.Parse(e.Body) {
			e.Err = m.Error
		}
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
