// Package dial holds what the client side of every transport needs: calls over
// a shared channel, the probe for a server's revision, and dialing again.
package dial

import (
	"errors"
	"slices"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

var (
	// ErrBadAnswer means that the server answered, but not with a response.
	ErrBadAnswer = errors.New("the server's answer is not an MCP response")
	// ErrStale means that the server refused a request because it has forgotten the link.
	ErrStale = errors.New("the server does not know the session")
)

// Lost marks cause as [transport.ErrLost].
func Lost(cause error) error { return mark(transport.ErrLost, cause) }

// NotSent marks cause as [transport.ErrNotSent].
func NotSent(cause error) error { return mark(transport.ErrNotSent, cause) }

// Before returns the error of a request for which a preparatory one failed
// with err. Even if that one was lost, this one did not run.
func Before(err error) error {
	if errors.Is(err, transport.ErrLost) {
		return NotSent(err)
	}
	return err
}

// Transient reports whether err is a failure of the way to the server, which may pass.
func Transient(err error) bool {
	return errors.Is(err, transport.ErrLost) || errors.Is(err, transport.ErrNotSent)
}

// HasCode reports whether err holds a JSON-RPC error with one of the codes.
func HasCode(err error, codes ...int) bool {
	wire, ok := errors.AsType[*jsonrpc.Error](err)
	return ok && slices.Contains(codes, wire.Code)
}

// A failure has no Unwrap, so that it can hide the mark of its cause.
type failure struct{ kind, cause error }

// mark replaces any mark that cause has. ErrClosed needs none.
func mark(kind, cause error) error {
	if errors.Is(cause, transport.ErrClosed) {
		return cause
	}
	if marked, ok := cause.(*failure); ok { //nolint:errorlint // a mark further down has text above it that must stay
		cause = marked.cause
	}
	return &failure{kind, cause}
}

func (f *failure) Error() string { return f.kind.Error() + ": " + f.cause.Error() }

func (f *failure) Is(target error) bool {
	if target == transport.ErrLost || target == transport.ErrNotSent {
		return target == f.kind
	}
	return errors.Is(f.cause, target)
}

func (f *failure) As(target any) bool { return errors.As(f.cause, target) }
