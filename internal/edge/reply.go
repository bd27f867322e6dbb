package edge

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	// bufferedSize is what net/http buffers and measures by itself. So little
	// cannot block, and needs no deadline.
	bufferedSize = 2048
	// writeSize is how much must get through within one write timeout.
	writeSize = 256 << 10
)

// A Reply is the response to one HTTP request: JSON, unless something has to
// be sent before the end, which makes it an event stream. It is safe for
// concurrent use, and leaves the ResponseWriter alone after Close.
type Reply struct {
	Request *http.Request
	// QueueLimit, if set before the first event, replaces [outbox.DefaultLimit].
	QueueLimit int

	w       http.ResponseWriter
	timeout time.Duration
	endless bool // see [Tracker.AddStream]

	mu     sync.Mutex
	events *outbox.Outbox // nil until the stream starts
	closed bool
}

// Init prepares r. Each write gets timeout, in place of the http.Server's
// WriteTimeout, which would cut long calls short.
func (r *Reply) Init(w http.ResponseWriter, req *http.Request, timeout time.Duration) {
	r.w, r.Request, r.timeout = w, req, timeout
	if server := serverOf(req); server != nil && server.WriteTimeout > 0 {
		r.setDeadline(time.Time{})
	}
}

// Header returns the response's headers, for use before anything is sent.
func (r *Reply) Header() http.Header { return r.w.Header() }

// untilExpiry returns the request's context, cut off when its credential expires.
func (r *Reply) untilExpiry() (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(r.Request.Context())
	p := transport.PrincipalFrom(ctx)
	if p == nil || p.Expiry.IsZero() {
		return ctx, cancel
	}
	timer := time.AfterFunc(time.Until(p.Expiry), func() { cancel(errExpired) })
	return ctx, func(cause error) { timer.Stop(); cancel(cause) }
}

var (
	errExpired  = errors.New("the credential has expired")
	errNoAccept = Refusal(http.StatusNotAcceptable, "this needs an event stream, and the Accept header rules out text/event-stream")
	errNoFlush  = &StatusError{http.StatusInternalServerError, jsonrpc.Errorf(jsonrpc.CodeInternalError,
		"this needs an event stream, and the server's http.ResponseWriter has neither Flush nor Unwrap")}
)

// CheckStream returns why the reply cannot be an event stream, or nil.
func (r *Reply) CheckStream() error {
	if !accepts(r.Request.Header["Accept"], mediaStream) {
		return errNoAccept
	}
	for w := r.w; ; {
		switch t := w.(type) {
		case http.Flusher, interface{ FlushError() error }:
			return nil
		case interface{ Unwrap() http.ResponseWriter }:
			w = t.Unwrap()
		default:
			return errNoFlush
		}
	}
}

// Event sends what frame appends, and starts the stream if need be. It waits,
// within ctx, while the client is behind. If there can be no stream, it sends nothing.
func (r *Reply) Event(ctx context.Context, frame func([]byte) []byte) error {
	return r.event(ctx, frame, false)
}

// EventNow is Event for a sender with nothing else to do: see [outbox.Outbox.SendNow].
func (r *Reply) EventNow(ctx context.Context, frame func([]byte) []byte) error {
	return r.event(ctx, frame, true)
}

func (r *Reply) event(ctx context.Context, frame func([]byte) []byte, now bool) error {
	r.mu.Lock()
	if r.events == nil && !r.closed && r.CheckStream() == nil {
		r.setStreamHeaders()
		r.events = outbox.New((*flusher)(r), r.QueueLimit, nil)
	}
	events, closed := r.events, r.closed
	r.mu.Unlock()
	switch {
	case closed:
		return outbox.ErrClosed
	case events == nil:
		return nil
	}
	unlessClosed := func(dst []byte) []byte {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.closed { // the last event may have overtaken this one
			return dst
		}
		return frame(dst)
	}
	if now {
		return events.SendNow(ctx, unlessClosed)
	}
	return events.Send(ctx, unlessClosed)
}

// Send sends m as an event. On a stream of changes, which come one by one, it does so at once.
func (r *Reply) Send(ctx context.Context, m *jsonrpc.Message) error {
	return r.event(ctx, func(dst []byte) []byte { return sse.AppendMessage(dst, "", m.Append) }, r.endless)
}

// Beat sends a comment, unless the client is behind.
func (r *Reply) Beat() {
	_ = r.Event(NoWait, func(dst []byte) []byte { return append(dst, sse.Heartbeat...) }) // the next one may do
}

// Close ends the reply, and waits until its events are written.
func (r *Reply) Close() {
	if events, _ := r.end(); events != nil {
		_ = events.Close(context.Background()) // each write has a deadline, and a failed one has nobody to tell
	}
}

// end stops other senders. It reports whether the caller is the first to do so.
func (r *Reply) end() (events *outbox.Outbox, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first, r.closed = !r.closed, true
	return r.events, first
}

// Empty ends the reply with a status and no body.
func (r *Reply) Empty(status int) {
	if events, first := r.end(); first && events == nil {
		r.w.WriteHeader(status)
	}
}

// NotAllowed returns the refusal of the request's method.
func (r *Reply) NotAllowed(allowed string) error {
	r.w.Header().Set("Allow", allowed)
	return Refusal(http.StatusMethodNotAllowed, "%.20s is not allowed here; send %s", r.Request.Method, allowed)
}

// Fail ends the reply with a refusal.
func (r *Reply) Fail(id jsonrpc.ID, err error) {
	wire, _ := transport.WireError(err)
	m := jsonrpc.Message{ID: id, Error: wire}
	r.Finish(m.Append, err)
}

// Finish ends the reply with the JSON that body appends. If that tells of an
// error, cause is the error, and picks the status unless a stream has started.
func (r *Reply) Finish(body func([]byte) []byte, cause error) {
	events, first := r.end()
	if !first {
		return
	}
	if events != nil {
		_ = events.Send(context.Background(), func(dst []byte) []byte { return sse.AppendMessage(dst, "", body) }) // as in Close
		r.Close()
		return
	}
	buf := codec.NewBuffer()
	defer buf.Release()
	header, accept := r.w.Header(), r.Request.Header["Accept"]
	status := statusOf(cause, header)
	if status == http.StatusOK && !accepts(accept, mediaJSON) && accepts(accept, mediaStream) {
		r.setStreamHeaders()
		buf.B = sse.AppendMessage(buf.B, "", body)
	} else {
		header["Content-Type"] = []string{mediaJSON}
		buf.B = body(buf.B)
	}
	if len(buf.B) > bufferedSize {
		header["Content-Length"] = []string{strconv.Itoa(len(buf.B))}
	}
	r.w.WriteHeader(status)
	if len(buf.B) > bufferedSize {
		_ = r.write(buf.B) // the client is gone
	} else {
		_, _ = r.w.Write(buf.B) // likewise
	}
}

// statusOf returns the status for err, and adds the headers that go with it.
func statusOf(err error, header http.Header) int {
	if err == nil {
		return http.StatusOK
	}
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Status
	}
	if scope, ok := errors.AsType[*transport.ScopeError](err); ok {
		header.Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="`+scopeList(scope.Scopes)+`"`)
		return http.StatusForbidden
	}
	switch wire, _ := transport.WireError(err); wire.Code {
	case mcp.CodeHeaderMismatch, mcp.CodeMissingCapability, mcp.CodeUnsupportedRevision:
		return http.StatusBadRequest
	case mcp.CodeUnavailable:
		header.Set("Retry-After", "1")
		return http.StatusServiceUnavailable
	}
	return http.StatusOK
}

// scopeList joins scopes for a quoted string. What RFC 6749 does not allow in
// a scope becomes a question mark.
func scopeList(scopes []string) string {
	scopes = slices.Clone(scopes)
	for i, scope := range scopes {
		scopes[i] = strings.Map(func(c rune) rune {
			if c <= ' ' || c > '~' || c == '"' || c == '\\' {
				return '?'
			}
			return c
		}, scope)
	}
	return strings.Join(scopes, " ")
}

func (r *Reply) setStreamHeaders() {
	header := r.w.Header()
	header.Set("Content-Type", mediaStream)
	header.Set("Cache-Control", "no-store, no-transform")
	header.Set("X-Accel-Buffering", "no")
}

func (r *Reply) write(data []byte) error {
	for part := range slices.Chunk(data, writeSize) {
		r.setDeadline(time.Now().Add(r.timeout))
		if _, err := r.w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reply) setDeadline(t time.Time) {
	_ = http.NewResponseController(r.w).SetWriteDeadline(t) // middleware may hide the connection
}

// A flusher writes through to the client. When that fails, net/http ends the
// request's context.
type flusher Reply

func (f *flusher) Write(data []byte) (int, error) {
	r := (*Reply)(f)
	if err := errors.Join(r.write(data), http.NewResponseController(r.w).Flush()); err != nil {
		return 0, err
	}
	r.setDeadline(time.Time{}) // in HTTP/2 a deadline also ends a stream that is idle
	return len(data), nil
}
