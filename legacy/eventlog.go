package legacy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/state"
)

// A call that streams has a log in the store. An entry holds the lines that
// were ready at one time. A line is a message, or one of these.
const (
	linePrime = "^\n" // the event that only gives the client an id
	lineAlive = "\n"  // keeps the log from expiring
	lineEnd   = ".\n"
)

// retryField asks a client to pause for a second before it reconnects.
const retryField = "retry: 1000\n"

var errNoEvents = edge.Refusal(http.StatusGone, "the events after that Last-Event-ID are unknown, or no longer kept (the Legacy.ResumeTTL option)")

// An eventID is "v1.STREAM.ENTRY.LINE". Entry 0 is a stream of changes, which has no log.
type eventID struct {
	stream      string
	entry, line uint64
}

func (id eventID) String() string {
	return formatVersion + "." + id.stream + "." + strconv.FormatUint(id.entry, 10) + "." + strconv.FormatUint(id.line, 10)
}

func (id *eventID) parse(text string) bool {
	parts := strings.SplitN(text, ".", 4)
	if len(parts) != 4 {
		return false
	}
	id.stream = parts[1]
	id.entry, _ = strconv.ParseUint(parts[2], 10, 64)
	id.line, _ = strconv.ParseUint(parts[3], 10, 64)
	return id.stream != "" && id.String() == text
}

func (id eventID) logKey(sess *session) string { return state.Key("events:v1", sess.key, id.stream) }

// appendEvents appends the lines of an entry that come after the line at. If
// that has no stream, the events get no ids.
func appendEvents(dst, entry []byte, at eventID) []byte {
	id := eventID{stream: at.stream, entry: at.entry}
	for line := range bytes.Lines(entry) {
		if id.line++; id.line <= at.line || string(line) == lineAlive || string(line) == lineEnd {
			continue
		}
		text := ""
		if id.stream != "" {
			text = id.String()
		}
		if string(line) != linePrime {
			dst = sse.AppendMessage(dst, text, func(dst []byte) []byte { return append(dst, line[:len(line)-1]...) })
		} else if text != "" {
			dst = appendPriming(dst, text)
		}
	}
	return dst
}

func appendPriming(dst []byte, id string) []byte {
	return append(sse.AppendField(dst, "id", id), retryField+"data: \n\n"...)
}

// prime starts a GET stream. Clients before 2025-11-25 fail on an event with no data.
func (s *session) prime(ctx context.Context, r *edge.Reply, id eventID) {
	if s.before(newest) {
		r.Beat()
		return
	}
	_ = r.Event(ctx, func(dst []byte) []byte { return appendPriming(dst, id.String()) }) // a failure ends ctx
}

// A callStream is the way back for one POST, and the context of its calls. From
// the first message before the response on, all goes through the log.
type callStream struct {
	context.Context
	server   *Server
	sess     *session
	reply    *edge.Reply
	unfit    error         // why the reply cannot be a stream
	released chan struct{} // nil if the client cannot poll
	release  sync.Once

	mu       sync.Mutex
	queue    *outbox.Outbox // nil until the stream starts
	finished bool

	at     eventID     // the newest entry; Write's own
	logged atomic.Bool // the log is whole
}

type callStreamKey struct{}

func newCallStream(s *Server, sess *session, r *edge.Reply) *callStream {
	c := &callStream{Context: context.WithoutCancel(r.Request.Context()), server: s, sess: sess, reply: r, unfit: r.CheckStream()}
	if !sess.before(newest) && sess.key != "" {
		c.released = make(chan struct{})
	}
	return c
}

func (c *callStream) Value(key any) any {
	if key == (callStreamKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *callStream) connected() bool { return c.reply.Request.Context().Err() == nil }

// open starts the stream if need be. It returns nil if there can be none.
func (c *callStream) open() *outbox.Outbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.queue == nil && !c.finished && c.unfit == nil && c.connected() {
		c.queue, c.at.stream = outbox.New(c, 0, nil), rand.Text()[:12]
		if c.logged.Store(c.sess.key != ""); !c.sess.before(newest) {
			_ = c.queue.Send(c, appendLine(linePrime)) // an empty queue has room
		}
	}
	return c.queue
}

func appendLine(line string) func([]byte) []byte {
	return func(dst []byte) []byte { return append(dst, line...) }
}

func (c *callStream) send(ctx context.Context, m *jsonrpc.Message) error {
	if queue := c.open(); queue != nil && (c.logged.Load() || c.connected()) {
		return queue.Send(ctx, func(dst []byte) []byte { return append(m.Append(dst), '\n') })
	}
	if m.IsRequest() {
		return cmp.Or(c.unfit, errors.New("the client has disconnected"))
	}
	return nil
}

// Beat keeps the connection and the log alive.
func (c *callStream) Beat() {
	if queue := c.open(); queue != nil {
		_ = queue.Send(edge.NoWait, appendLine(lineAlive)) // a full queue does as much
	}
}

// Write logs an entry and sends it. If the store fails, the stream goes on without ids.
func (c *callStream) Write(entry []byte) (int, error) {
	s := c.server
	if c.at.entry++; c.logged.Load() {
		key := c.at.logKey(c.sess)
		n, err := s.store.Append(c, key, entry, s.opts.ResumeTTL+s.tracker.Heartbeat)
		if c.logged.Store(s.storeError(c, err) == nil && n == c.at.entry); err == nil {
			_ = s.store.Publish(c, key, []byte(lineAlive)) // a reader also looks by itself
		}
	}
	if !c.logged.Load() {
		c.at.stream = ""
	}
	_ = c.reply.EventNow(c, func(dst []byte) []byte { // a client that is gone may resume
		if events := appendEvents(dst, entry, c.at); len(events) > len(dst) {
			return events
		}
		return append(dst, sse.Heartbeat...)
	})
	return len(entry), nil
}

// finish sends o if the stream has started, and otherwise returns it.
func (c *callStream) finish(o outcome) outcome {
	c.mu.Lock()
	queue := c.queue
	c.finished = true
	c.mu.Unlock()
	if queue == nil {
		return o
	}
	_ = queue.Send(c, func(dst []byte) []byte { // Write never fails
		if o.body != nil {
			dst = append(o.body(dst), '\n')
		}
		return append(dst, lineEnd...)
	})
	_ = queue.Close(c)
	c.reply.Close()
	return outcome{}
}

// Release closes the connection of the call that ctx belongs to, and tells the
// client to come back for the rest after retry. The call goes on. It is for
// hosts that cannot hold a connection for long.
//
// Only clients of 2025-11-25 over Streamable HTTP can poll like this. For any
// other, or while the store is down, Release does nothing and returns false.
func Release(ctx context.Context, retry time.Duration) bool {
	c, _ := ctx.Value(callStreamKey{}).(*callStream)
	if c == nil || c.released == nil {
		return false
	}
	if queue := c.open(); queue == nil || queue.Flush(ctx) != nil || !c.logged.Load() {
		return false
	}
	c.release.Do(func() {
		_ = c.reply.Event(ctx, func(dst []byte) []byte { // the priming event had a retry too
			return append(sse.AppendField(dst, "retry", strconv.FormatInt(max(retry.Milliseconds(), 0), 10)), '\n')
		})
		c.reply.Close()
		close(c.released)
	})
	return true
}

// resume follows a call's log from the event at to its end.
func (s *Server) resume(ctx context.Context, r *edge.Reply, sess *session, at eventID) error {
	ctx, waiter, leave := s.roster.wait(ctx, sess.key)
	defer leave()
	key, last := at.logKey(sess), at
	stop, err := s.store.Subscribe(ctx, key, func(state.Message) { waiter.wake() })
	if err != nil {
		return s.storeError(ctx, err)
	}
	defer stop()
	for first := true; ; first = false {
		entries, err := s.store.Read(ctx, key, at.entry-1)
		switch {
		case err != nil && !first:
			return nil // the client comes back, and is then told why
		case errors.Is(err, state.ErrTrimmed), err == nil && first && len(entries) == 0:
			return errNoEvents
		case err != nil:
			return s.storeError(ctx, err)
		}
		var events []byte
		ended := false
		for _, entry := range entries {
			events = appendEvents(events, entry, at)
			at.entry, at.line = at.entry+1, 0
			ended = ended || bytes.HasPrefix(entry, []byte(lineEnd)) || bytes.Contains(entry, []byte("\n"+lineEnd))
		}
		if first && ended && len(events) == 0 {
			r.Empty(http.StatusNoContent) // which tells a client not to come back
			return nil
		} else if first {
			sess.prime(ctx, r, last)
		}
		if r.EventNow(ctx, func(dst []byte) []byte { return append(dst, events...) }) != nil || ended {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-waiter.woken:
		case <-time.After(s.tracker.Heartbeat):
		}
	}
}
