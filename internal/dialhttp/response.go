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

// lingerTime is how long the end of a body is worth waiting for, to use its connection again.
const lingerTime = 25 * time.Millisecond

var errNoResponse = fmt.Errorf("%w: it ended without one", dial.ErrBadAnswer)

// IsStream reports whether the response is an event stream.
func (x *Exchange) IsStream() bool { return strings.EqualFold(x.mediaType(), streamType[0]) }

func (x *Exchange) mediaType() string {
	name, _, _ := strings.Cut(x.Response.Header.Get("Content-Type"), ";")
	return strings.TrimSpace(name)
}

// Await reads up to the response to the request id, and gives the requests and
// notifications before it to each. With the zero id it reads until the stream
// fails. It moves at, unless that is nil.
func (x *Exchange) Await(id jsonrpc.ID, at *sse.Cursor, each func(jsonrpc.Message) error) (jsonrpc.Message, error) {
	a := awaiter{Exchange: x, id: id, each: each}
	var err error
	if x.IsStream() {
		err = a.readStream(at)
	} else {
		err = a.readBody()
	}
	switch {
	case a.found:
		return a.response, nil
	case err != nil:
		return jsonrpc.Message{}, err
	case a.response.Error != nil && !id.IsZero(): // under another id, but there is no other request
		return a.response, nil
	}
	return jsonrpc.Message{}, dial.Lost(errNoResponse)
}

type awaiter struct {
	*Exchange
	id       jsonrpc.ID
	each     func(jsonrpc.Message) error
	response jsonrpc.Message
	found    bool
}

func (a *awaiter) readBody() error {
	data, err := a.body()
	if data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")); err != nil || len(data) == 0 {
		return err
	}
	err = a.take(data, true)
	if errors.Is(err, dial.ErrBadAnswer) && !strings.EqualFold(a.mediaType(), jsonType[0]) {
		return fmt.Errorf("%w: its Content-Type is %.60q; is the URL right?", dial.ErrBadAnswer, a.mediaType())
	}
	return err
}

func (a *awaiter) readStream(at *sse.Cursor) error {
	events := a.Events()
	defer events.Release()
	if at != nil {
		events.Cursor = *at
		defer func() { *at = events.Cursor }()
	}
	for !a.found {
		kind, data, err := events.Next()
		switch _, long := errors.AsType[*lines.TooLongError](err); {
		case long:
			return err
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return a.unlessEnded(dial.Lost(err))
		case kind == "endpoint":
			return fmt.Errorf("%w: it is a stream of the HTTP+SSE transport", dial.ErrBadAnswer)
		case kind == "message":
			if err := a.take(data, false); err != nil {
				return err
			}
		}
	}
	a.drain()
	return nil
}

// take reads a body or an event. If it is the last, nothing better will follow
// something unreadable.
func (a *awaiter) take(data []byte, last bool) error {
	log := a.endpoint.Log
	for m, err := range a.endpoint.Format.Parse(data) {
		ours := m.IsResponse() && m.ID == a.id && !a.id.IsZero()
		switch {
		case err != nil && (ours || last):
			return err
		case err != nil:
			log.Warn("mcp: skipped a message from the server", "error", err)
		case ours:
			a.response, a.found = m, true
			return nil
		case m.IsResponse():
			if a.response = m; !last {
				log.Warn("mcp: skipped a response that nobody awaits", "id", m.ID.String(), "error", m.Error)
			}
		default:
			if err := a.each(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// Events returns a reader of the response as a stream, which must be released.
func (x *Exchange) Events() *sse.Reader {
	return sse.NewReader(x.Response.Body, x.endpoint.Format.Limit())
}

// body reads the whole body into a slice of its size.
func (x *Exchange) body() ([]byte, error) {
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
	return bytes.Clone(pooled.B), nil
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
