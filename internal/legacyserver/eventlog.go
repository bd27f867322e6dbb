package legacyserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/state"
)

// What a call sends through the store is an entry: one of these marks, and then
// the JSON, if any. A call that streams has a log of them.
const (
	markStart   = '+'
	markMessage = ' ' // with no JSON, it keeps a log from expiring
	markEnd     = '-'
)

func newEntry(mark byte, body outbox.Frame) []byte {
	if body == nil {
		return []byte{mark}
	}
	return body(append(make([]byte, 0, 256), mark))
}

// entryEvent returns the event that carries the JSON of an entry, if it has any.
func entryEvent(id string, entry []byte) outbox.Frame {
	return func(dst []byte) []byte {
		if len(entry) <= 1 {
			return dst
		}
		return sse.AppendMessage(dst, id, func(dst []byte) []byte { return append(dst, entry[1:]...) })
	}
}

var errNoEvents = edge.Refusal(http.StatusGone, "the events after that Last-Event-ID are unknown, or no longer kept (the Legacy.ResumeTTL option)")

// An eventID is "v1.STREAM.ENTRY". Entry 0 is a stream of changes, which has no log.
type eventID struct {
	stream string
	entry  uint64
}

// String is empty for an event that is not in a log.
func (id eventID) String() string {
	if id.stream == "" {
		return ""
	}
	return formatVersion + "." + id.stream + "." + strconv.FormatUint(id.entry, 10)
}

func (id *eventID) parse(text string) bool {
	stream, entry, _ := strings.Cut(strings.TrimPrefix(text, formatVersion+"."), ".")
	id.stream = stream
	id.entry, _ = strconv.ParseUint(entry, 10, 64)
	return id.String() == text
}

func (c *session) logKey(id eventID) string { return state.Key("events:v1", c.key, id.stream) }

// prime starts a stream with an event that only gives the client an id, and a
// pause before it reconnects. Clients before 2025-11-25 fail on one with no data.
func (c *session) prime(ctx context.Context, r *edge.Reply, id eventID) {
	if c.before(newest) || id.stream == "" {
		r.Beat()
		return
	}
	_ = r.Event(ctx, func(dst []byte) []byte { // a failure ends the request's context
		return append(sse.AppendField(dst, "id", id.String()), "retry: 1000\ndata: \n\n"...)
	})
}

// A callStream is the way back for one POST, and the context of its calls. From
// the first message before the response on, all goes through the log.
type callStream struct {
	context.Context
	sess     *session
	reply    *edge.Reply
	released chan struct{} // nil if the client cannot poll

	mu                sync.Mutex
	started, finished bool
	at                eventID // the newest entry; it has no stream unless the log is whole
	key               string  // of the log
}

func (c *callStream) Value(key any) any {
	if key == (edge.ReleaseKey{}) {
		return c.release
	}
	return c.Context.Value(key)
}

// open starts the stream if need be, or returns why nothing can reach the client.
func (c *callStream) open() error {
	if c.finished || (c.at.stream == "" && c.reply.Request.Context().Err() != nil) {
		return errors.New("the client has disconnected")
	} else if c.started {
		return nil
	} else if err := c.reply.CheckStream(); err != nil {
		return err
	}
	if c.started = true; c.sess.key != "" {
		c.at.stream = rand.Text()[:12]
		c.key = c.sess.logKey(c.at)
	}
	c.emit(markStart, nil)
	c.sess.prime(c, c.reply, c.at)
	return nil
}

// emit logs an entry and sends it. If the store fails, the stream goes on without ids.
func (c *callStream) emit(mark byte, body outbox.Frame) {
	s, entry := c.sess.server, newEntry(mark, body)
	if c.at.entry++; c.at.stream != "" {
		n, err := s.store.Append(c, c.key, entry, s.opts.ResumeTTL+s.tracker.Heartbeat)
		if s.storeError(c, err) != nil || n != c.at.entry {
			c.at.stream = ""
		} else if n > 1 {
			_ = s.announce(c, c.key) // a reader also looks by itself
		}
	}
	_ = c.reply.Event(c, entryEvent(c.at.String(), entry)) // a client that is gone may resume
}

func (c *callStream) send(_ context.Context, m *jsonrpc.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.open()
	if err == nil {
		c.emit(markMessage, m.Append)
	} else if m.IsRequest() {
		return err
	}
	return nil
}

// Beat keeps the connection and the log alive.
func (c *callStream) Beat() {
	if c.mu.TryLock() { // or else a message does as much
		go func() {
			defer c.mu.Unlock()
			if c.open() == nil {
				c.emit(markMessage, nil)
				c.reply.Beat()
			}
		}()
	}
}

// finish sends the outcome of a job.
func (c *callStream) finish(body outbox.Frame, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.finished = true; {
	case c.started:
		c.emit(markEnd, body)
	case body != nil:
		c.reply.Finish(body, cause)
	case c.reply.In.IsRequest():
		c.reply.Beat() // a cancelled call gets a stream with no response
	}
	c.reply.End(http.StatusAccepted)
}

// release is legacy.Release.
func (c *callStream) release(ctx context.Context, retry time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released == nil || c.open() != nil || c.at.stream == "" {
		return false
	}
	_ = c.reply.Event(ctx, func(dst []byte) []byte { // the priming event had a retry too
		return append(sse.AppendField(dst, "retry", strconv.FormatInt(max(retry.Milliseconds(), 0), 10)), '\n')
	})
	c.reply.End(http.StatusOK)
	offer(c.released, struct{}{})
	return true
}

// resume follows a call's log from the event at to its end.
func (c *session) resume(ctx context.Context, r *edge.Reply, at eventID) (err error) {
	s, key, primed := c.server, c.logKey(at), false
	after := at.entry - 1 // the entry that the client has may be the end
	failure := s.follow(ctx, key, s.tracker.Heartbeat, func() bool {
		var entries [][]byte
		entries, err = s.store.Read(ctx, key, after)
		for _, entry := range entries {
			if after++; after > at.entry {
				err = r.Event(ctx, entryEvent(eventID{at.stream, after}.String(), entry))
			} else if primed = entry[0] != markEnd; primed {
				c.prime(ctx, r, at)
			}
			if err != nil || entry[0] == markEnd {
				return true
			}
		}
		if !primed && (err == nil || errors.Is(err, state.ErrTrimmed)) {
			err = errNoEvents
		}
		return err != nil
	})
	if primed {
		return nil // the client comes back, and is then told why
	}
	return cmp.Or(failure, s.storeError(ctx, err))
}
