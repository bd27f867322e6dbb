package edge

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

const (
	// bufferedSize is what net/http buffers and measures by itself.
	bufferedSize = 2048
	// writeSize is how much must get through within one write timeout.
	writeSize = 256 << 10
)

var (
	errNoAccept = Refusal(http.StatusNotAcceptable, "this needs an event stream, and the Accept header rules out text/event-stream")
	errNoFlush  = &StatusError{http.StatusInternalServerError, jsonrpc.Errorf(jsonrpc.CodeInternalError,
		"this needs an event stream, and the server's http.ResponseWriter has neither Flush nor Unwrap")}
)

// A Reply is the response to one HTTP request: JSON, unless something has to
// be sent before the end, which makes it an event stream. It is safe for
// concurrent use, and leaves the ResponseWriter alone after End or Finish.
type Reply struct {
	Request *http.Request
	In      Incoming // what a POST holds
	// QueueLimit, if set before the first event, is how many bytes may wait for the client.
	QueueLimit int

	w        http.ResponseWriter
	timeout  time.Duration
	deadline time.Time // of writes; the writer's own
	bounded  bool      // the http.Server has a WriteTimeout
	endless  bool      // see [Tracker.Stream]

	mu     sync.Mutex
	events *outbox.Outbox // nil until the stream starts
	ended  bool
}

// NewReply returns a Reply where each write gets timeout, in place of the
// http.Server's WriteTimeout, which would cut long calls short.
func NewReply(w http.ResponseWriter, req *http.Request, timeout time.Duration) *Reply {
	r := &Reply{w: w, Request: req, timeout: timeout}
	if server := serverOf(req); server != nil && server.WriteTimeout > 0 {
		r.bounded = true
		r.setDeadline(time.Time{})
	}
	return r
}

// Header returns the response's headers, for use before anything is sent.
func (r *Reply) Header() http.Header { return r.w.Header() }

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

// Event sends frame, and starts the stream if need be. It waits, within ctx,
// while the client is behind. If there can be no stream, it sends nothing.
func (r *Reply) Event(ctx context.Context, frame outbox.Frame) error {
	return r.event(ctx, frame, false)
}

// EventNow is Event for a sender with nothing else to do: see [outbox.Outbox.SendNow].
func (r *Reply) EventNow(ctx context.Context, frame outbox.Frame) error {
	return r.event(ctx, frame, true)
}

func (r *Reply) event(ctx context.Context, frame outbox.Frame, now bool) error {
	r.mu.Lock()
	if r.events == nil && !r.ended && r.CheckStream() == nil {
		r.setStreamHeaders()
		r.events = outbox.New((*flusher)(r), r.QueueLimit, nil)
	}
	events, ended := r.events, r.ended
	r.mu.Unlock()
	unlessEnded := func(dst []byte) []byte {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.ended { // the last event may have overtaken this one
			return dst
		}
		return frame(dst)
	}
	switch {
	case ended:
		return outbox.ErrClosed
	case events == nil:
		return nil
	case now:
		return events.SendNow(ctx, unlessEnded)
	}
	return events.Send(ctx, unlessEnded)
}

// Send sends m as an event. On a stream of changes, which come one by one, it does so at once.
func (r *Reply) Send(ctx context.Context, m *jsonrpc.Message) error {
	return r.event(ctx, func(dst []byte) []byte { return sse.AppendMessage(dst, "", m.Append) }, r.endless)
}

// Notify implements [transport.Notifier] for the request that r answers.
func (r *Reply) Notify(ctx context.Context, n transport.Notification) error {
	m := n.Message(r.In.Request)
	return r.Send(ctx, &m)
}

// Beat sends a comment, unless the client is behind.
func (r *Reply) Beat() {
	_ = r.Event(NoWait, func(dst []byte) []byte { return append(dst, sse.Heartbeat...) }) // the next one may do
}

// end stops other senders. Only its first caller may write, and then only if there are no events.
func (r *Reply) end() (events *outbox.Outbox, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first, r.ended = !r.ended, true
	return r.events, first
}

// End ends the reply. It waits until the events are written, or sends status if there were none.
func (r *Reply) End(status int) {
	events, first := r.end()
	if events == nil && first {
		r.w.WriteHeader(status)
	} else if events != nil && events.Close(context.Background()) == nil && first { // each write has a deadline
		r.setDeadline(time.Now().Add(r.timeout)) // for the end of the body
	}
}

// NotAllowed returns the refusal of the request's method.
func (r *Reply) NotAllowed(allowed string) error {
	r.w.Header().Set("Allow", allowed)
	return Refusal(http.StatusMethodNotAllowed, "%.20s is not allowed here; send %s", r.Request.Method, allowed)
}

// Fail ends the reply with a refusal.
func (r *Reply) Fail(err error) {
	wire, _ := transport.WireError(err)
	m := jsonrpc.Message{ID: r.In.ID, Error: wire}
	r.Finish(m.Append, err)
}

// Finish ends the reply with the JSON that body appends. If that tells of an
// error, cause is the error, and picks the status unless a stream has started.
func (r *Reply) Finish(body outbox.Frame, cause error) {
	events, first := r.end()
	if !first {
		return
	} else if events != nil {
		_ = events.SendNow(context.Background(), func(dst []byte) []byte { return sse.AppendMessage(dst, "", body) }) // as in End
		r.End(0)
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
	if r.w.WriteHeader(status); len(buf.B) > bufferedSize || r.bounded {
		r.writeBody(buf.B)
	} else {
		_, _ = r.w.Write(buf.B) // likewise; so little blocks only behind pipelined responses
	}
}

// Respond is Finish for a response. A large member of its result is written
// from where it lies, which saves a copy and the memory for it.
func (r *Reply) Respond(m jsonrpc.Message, cause error) {
	i := slices.IndexFunc(m.Result, func(member jsonrpc.Member) bool { return len(member.Value) > writeSize })
	if i < 0 || !r.endAsJSON() {
		r.Finish(m.Append, cause)
		return
	}
	const standIn, tail = "0", "}}"
	large := m.Result[i]
	m.Result = m.Result.Without(large.Name).With(large.Name, []byte(standIn))
	head := bytes.TrimSuffix(m.Append(nil), []byte(standIn+tail))
	r.Header().Set("Content-Type", mediaJSON)
	r.Header().Set("Content-Length", strconv.Itoa(len(head)+len(large.Value)+len(tail)))
	_ = cmp.Or(r.write(head), r.write(large.Value), r.write([]byte(tail))) // the client is gone
}

// endAsJSON stops other senders, unless the reply is or has to be a stream.
func (r *Reply) endAsJSON() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.events != nil || r.ended || !accepts(r.Request.Header["Accept"], mediaJSON) {
		return false
	}
	r.ended = true
	return true
}

func (r *Reply) setStreamHeaders() {
	header := r.w.Header()
	header.Set("Content-Type", mediaStream)
	header.Set("Cache-Control", "no-store, no-transform")
	header.Set("X-Accel-Buffering", "no")
}

// writeBody writes a whole body. If that fails, the client is gone.
func (r *Reply) writeBody(body []byte) {
	if c, ok := r.Request.Context().Value(connKey{}).(*gatheringConn); ok && len(body) <= maxGathered {
		c.gather(codec.NewBuffer())
		defer c.gather(nil)
		_, _ = (*flusher)(r).Write(body)
	} else {
		_ = r.write(body)
	}
}

func (r *Reply) write(data []byte) error {
	for part := range slices.Chunk(data, writeSize) {
		if time.Until(r.deadline) < r.timeout { // with some slack, so that a busy stream seldom moves it
			r.setDeadline(time.Now().Add(r.timeout + r.timeout/32))
		}
		if _, err := r.w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reply) setDeadline(t time.Time) {
	r.deadline = t
	_ = http.NewResponseController(r.w).SetWriteDeadline(t) // middleware may hide the connection
}

// A flusher writes through to the client. When that fails, net/http ends the
// request's context.
type flusher Reply

func (f *flusher) Write(data []byte) (int, error) {
	r := (*Reply)(f)
	err := cmp.Or(r.write(data), http.NewResponseController(r.w).Flush())
	if err == nil && r.Request.ProtoMajor > 1 { // there a deadline also ends a stream that is idle
		r.setDeadline(time.Time{})
	}
	return len(data), err
}
