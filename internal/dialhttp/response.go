package dialhttp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

const (
	// lingerTime is how long the end of a body is worth waiting for, to use its connection again.
	lingerTime   = 25 * time.Millisecond
	maxErrorBody = 64 << 10
)

var errNoResponse = dial.Lost(fmt.Errorf("%w: it ended without one", dial.ErrBadAnswer))

// IsStream reports whether the response is an event stream.
func (x *Exchange) IsStream() bool { return strings.EqualFold(x.mediaType(), streamType[0]) }

func (x *Exchange) mediaType() string {
	name, _, _ := strings.Cut(x.Response.Header.Get("Content-Type"), ";")
	return strings.TrimSpace(name)
}

// Await reads up to the response to the request id, and gives the requests and
// notifications before it to each. With the zero id it reads until the stream
// fails. It moves at.
func (x *Exchange) Await(id jsonrpc.ID, at *sse.Cursor, each func(jsonrpc.Message) error) (last jsonrpc.Message, err error) {
	var events *sse.Reader // nil for a plain body
	if x.IsStream() {
		events = sse.NewReader(x.Response.Body, x.endpoint.Format.Limit())
		events.Cursor = *at
		defer events.Release()
		defer func() { *at = events.Cursor }()
	}
	for more := true; more; more = events != nil {
		data, err := x.next(events)
		if err != nil {
			return last, err
		} else if len(data) == 0 {
			break
		}
		for m, err := range x.endpoint.Format.Parse(data) {
			switch ours := m.IsResponse() && m.ID == id && !id.IsZero(); {
			case err != nil && events == nil && !strings.EqualFold(x.mediaType(), jsonType[0]):
				return m, fmt.Errorf("%w: its Content-Type is %.60q; is the URL right?", dial.ErrBadAnswer, x.mediaType())
			case ours && events != nil:
				x.drain()
				return m, err
			case ours, err != nil && events == nil: // nothing better will follow
				return m, err
			case err != nil:
				x.endpoint.Log.Warn("mcp: skipped a message from the server", "error", err)
			case m.IsResponse():
				if last = m; events != nil {
					x.endpoint.Log.Warn("mcp: skipped a response that nobody awaits", "id", m.ID.String(), "error", m.Error)
				}
			default:
				if err := each(m); err != nil {
					return last, err
				}
			}
		}
	}
	if last.Error == nil || id.IsZero() {
		return last, errNoResponse
	}
	last.ID = id // an error under another id, but there is no other request
	return last, nil
}

// next returns the next message event, or nothing at the end. Without events it returns the body.
func (x *Exchange) next(events *sse.Reader) ([]byte, error) {
	for events != nil {
		kind, data, err := events.Next()
		switch _, long := errors.AsType[*lines.TooLongError](err); {
		case long, kind == "message":
			return data, err
		case errors.Is(err, io.EOF):
			return nil, nil
		case err != nil:
			return nil, x.unlessEnded(dial.Lost(err))
		case kind == "endpoint":
			return nil, fmt.Errorf("%w: it is a stream of the HTTP+SSE transport", dial.ErrBadAnswer)
		}
	}
	limit := int64(x.endpoint.Format.Limit())
	pooled := codec.NewBuffer()
	defer pooled.Release()
	buf := bytes.NewBuffer(pooled.B)
	_, err := buf.ReadFrom(io.LimitReader(x.Response.Body, max(limit, limit+1)))
	switch pooled.B = buf.Bytes(); {
	case err != nil:
		return nil, x.unlessEnded(dial.Lost(err))
	case int64(buf.Len()) > limit:
		return nil, &lines.TooLongError{Max: int(limit)}
	}
	return bytes.Clone(bytes.TrimPrefix(pooled.B, []byte("\xef\xbb\xbf"))), nil
}

// drain reads what is left of a response that has said all that it has to.
func (x *Exchange) drain() {
	if x.Response.ContentLength != 0 {
		x.readBriefly(lingerTime)
	}
}

// readBriefly returns as much of a short body as comes within limit.
func (x *Exchange) readBriefly(limit time.Duration) []byte {
	interrupt := x.cancel // a user's body need not allow Close during Read
	if interrupt == nil {
		interrupt = x.Close
	}
	defer time.AfterFunc(limit, interrupt).Stop()
	data, _ := io.ReadAll(io.LimitReader(x.Response.Body, maxErrorBody)) // what came is of use even so
	return data
}
