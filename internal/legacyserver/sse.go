package legacyserver

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// On HTTP+SSE a message is served by the replica that it reaches, under its own
// credential. Its entries are published, unless that replica has the stream.

// A deliverFunc hands an entry to a stream. With now, the caller has time to write it.
type deliverFunc = func(entry []byte, now bool)

const sessionParam = "sessionId"

func (c *session) messageTopic() string { return "messages:" + c.key }

// ServeEvents serves the stream of HTTP+SSE, and points the client to messageURL.
func (s *Server) ServeEvents(r *edge.Reply, messageURL string) error {
	sess := s.httpSession(r.Request, transport.KindSSE)
	if sess.client = stranger(mcp.Revision20241105); len(s.edge.Revisions) == 1 {
		return s.checkRevision(sess.client.ProtocolVersion)
	}
	sess.issueID()
	return s.tracker.Stream(r, func(ctx context.Context) error {
		return sess.streamEvents(ctx, r, messageURL+"?"+sessionParam+"="+sess.id)
	})
}

func (c *session) streamEvents(tracked context.Context, r *edge.Reply, endpoint string) error {
	// Responses have no other way, so a shutdown ends the stream after its calls.
	ctx, cancel := context.WithCancel(r.Request.Context())
	defer cancel()
	var calls atomic.Int64
	endIfDue := func() {
		if cause := context.Cause(tracked); cause != nil && (calls.Load() <= 0 || !errors.Is(cause, transport.ErrShutdown)) {
			cancel()
		}
	}
	context.AfterFunc(tracked, endIfDue)
	deliver := func(entry []byte, now bool) {
		event := r.Event
		if now {
			event = r.EventNow
		}
		switch {
		case len(entry) == 0, len(entry) > 1 && event(edge.NoWait, entryEvent("", entry)) != nil:
			cancel() // the only way to tell the client that it has missed something
		case entry[0] == markStart:
			calls.Add(1)
		case entry[0] == markEnd:
			calls.Add(-1)
			endIfDue()
		}
	}
	c.server.streams.Store(c.key, deliver)
	defer c.server.streams.Delete(c.key)
	stop, err := c.server.store.Subscribe(ctx, c.messageTopic(), func(m state.Message) { deliver(m.Data, false) })
	if err != nil {
		return c.server.storeError(ctx, err)
	}
	defer stop()

	var opened atomic.Bool
	c.send = func(ctx context.Context, m *jsonrpc.Message) error {
		if !opened.Load() { // the endpoint must come first, and the client has read no list yet
			return nil
		}
		return r.Send(ctx, m)
	}
	defer c.end(context.WithoutCancel(ctx)) //nolint:errcheck // or else the record expires
	return c.watch(ctx, false, func() {
		_ = r.Event(ctx, func(dst []byte) []byte { // a failure ends ctx
			opened.Store(true)
			return append(sse.AppendField(append(dst, "event: endpoint\n"...), "data", endpoint), '\n')
		})
	})
}

// ServeMessage serves a POST of HTTP+SSE.
func (s *Server) ServeMessage(r *edge.Reply) error {
	sess := s.httpSession(r.Request, transport.KindSSE)
	if err := sess.openForMessage(r.Request, &r.In); err != nil {
		return err
	}
	ctx := context.WithoutCancel(r.Request.Context())
	here, _ := s.streams.Load(sess.key)
	publish := func(mark byte, body outbox.Frame) error {
		if deliver, ok := here.(deliverFunc); ok {
			deliver(newEntry(mark, body), mark == markEnd)
			return nil
		}
		return s.storeError(ctx, s.store.Publish(ctx, sess.messageTopic(), newEntry(mark, body)))
	}
	sess.send = func(_ context.Context, m *jsonrpc.Message) error { return publish(markMessage, m.Append) }
	job, err := sess.accept(ctx, &r.In)
	if err != nil {
		return err
	} else if job != nil {
		if err := publish(markStart, nil); err != nil {
			_, _ = job(err) // the status tells of it
			return err
		}
		s.detach(r, func() {
			body, _ := job(nil)
			_ = publish(markEnd, body) // logged, and the stream sees a gap
		})
	}
	r.End(http.StatusAccepted)
	return nil
}

func (c *session) openForMessage(r *http.Request, in *edge.Incoming) error {
	if err := c.parseID(r.URL.Query().Get(sessionParam)); err != nil {
		return err
	}
	ctx := r.Context()
	rec, err := c.enter(ctx)
	switch {
	case err != nil:
		return err
	case rec.Stream == "":
		return errNoSuchSession
	case in.Request != nil && in.Method == methodInitialize:
		if err = c.negotiate(in.Request); err == nil {
			_, err = c.update(ctx, func(rec *record) error {
				rec.Client = &c.client
				return nil
			})
		}
		return err
	case rec.Client != nil: // a client whose stream reconnected by itself does not initialize again
		c.client = *rec.Client
	}
	return cmp.Or(c.server.checkRevision(c.client.ProtocolVersion), c.authorize(ctx, in.Request))
}
