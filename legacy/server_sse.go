package legacy

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/sse"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// On HTTP+SSE a message is served by the replica that it reaches, under its own
// credential. What is to be sent is published to the replica with the stream, as
// one of these marks and then the JSON, if any.
const (
	markStart   = '+' // a call has started
	markMessage = ' '
	markEnd     = '-' // a call has ended
)

const sessionParam = "sessionId"

func messageTopic(sess *session) string { return state.Key("messages:v1", sess.key) }

// ServeEvents serves the stream of HTTP+SSE, and points the client to
// messageURL. It returns an error for the caller to send.
func (s *Server) ServeEvents(r *edge.Reply, messageURL string) error {
	sess := httpSession(r.Request, transport.KindSSE)
	sess.client = stranger(mcp.Revision20241105)
	if len(s.edge.Revisions) == 1 {
		return s.checkRevision(sess.client.ProtocolVersion)
	}
	sess.issueID()
	tracked, done, err := s.tracker.AddStream(r)
	if err != nil {
		return err
	}
	defer done()

	// Responses have no other way, so a shutdown ends the stream after its calls.
	ctx, cancel := context.WithCancelCause(r.Request.Context())
	defer cancel(nil)
	var calls atomic.Int64
	endIfDue := func() {
		if cause := context.Cause(tracked); cause != nil && (calls.Load() <= 0 || !errors.Is(cause, transport.ErrShutdown)) {
			cancel(cause)
		}
	}
	context.AfterFunc(tracked, endIfDue)

	stop, err := s.store.Subscribe(ctx, messageTopic(sess), func(m state.Message) {
		event := func(dst []byte) []byte {
			return sse.AppendMessage(dst, "", func(dst []byte) []byte { return append(dst, m.Data[1:]...) })
		}
		switch {
		case len(m.Data) == 0, len(m.Data) > 1 && r.Event(edge.NoWait, event) != nil:
			cancel(nil) // the only way to tell the client that it has missed something
		case m.Data[0] == markStart:
			calls.Add(1)
		case m.Data[0] == markEnd:
			calls.Add(-1)
			endIfDue()
		}
	})
	if err != nil {
		return s.storeError(ctx, err)
	}
	defer stop()
	return s.streamEvents(ctx, r, sess, messageURL+"?"+sessionParam+"="+sess.id)
}

func (s *Server) streamEvents(ctx context.Context, r *edge.Reply, sess *session, endpoint string) error {
	if _, err := s.enter(ctx, sess); err != nil {
		return err
	}
	var opened atomic.Bool
	err := s.watch(ctx, sess, false, func(ctx context.Context, m *jsonrpc.Message) error {
		if !opened.Load() { // the endpoint must come first, and the client has read no list yet
			return nil
		}
		return r.Send(ctx, m)
	}, func() {
		_ = r.Event(ctx, func(dst []byte) []byte { // a failure ends ctx
			opened.Store(true)
			return append(sse.AppendField(append(dst, "event: endpoint\n"...), "data", endpoint), '\n')
		})
	})
	if err == nil {
		_ = s.end(context.WithoutCancel(ctx), sess) // or else the record expires
		r.Close()
	}
	return err
}

// ServeMessage serves a POST of HTTP+SSE. It returns an error for the caller to send.
func (s *Server) ServeMessage(r *edge.Reply, in *edge.Incoming) error {
	sess := httpSession(r.Request, transport.KindSSE)
	if err := s.messageSession(r.Request, sess, in); err != nil {
		return err
	}
	if err := s.authorize(r.Request.Context(), sess, in.Request); err != nil {
		return err
	}
	detached, topic := context.WithoutCancel(r.Request.Context()), messageTopic(sess)
	publish := func(mark byte, body func([]byte) []byte) error {
		buf := codec.NewBuffer()
		defer buf.Release()
		if buf.B = append(buf.B, mark); body != nil {
			buf.B = body(buf.B)
		}
		return s.storeError(detached, s.store.Publish(detached, topic, buf.B))
	}
	j, err := s.accept(detached, sess, in, func(_ context.Context, m *jsonrpc.Message) error { return publish(markMessage, m.Append) })
	if j != nil {
		if err := publish(markStart, nil); err != nil {
			j(err)
			return err
		}
		s.detach(new(edge.Task), func() { _ = publish(markEnd, j(nil).body) }) // logged, and the stream sees a gap
	}
	if err == nil {
		r.Empty(http.StatusAccepted)
	}
	return err
}

func (s *Server) messageSession(r *http.Request, sess *session, in *edge.Incoming) error {
	if err := sess.parseID(r.URL.Query().Get(sessionParam)); err != nil {
		return err
	}
	rec, err := s.enter(r.Context(), sess)
	switch {
	case err != nil:
		return err
	case rec.Stream == "":
		return errNoSuchSession
	case in.Request != nil && in.Method == methodInitialize:
		if sess.client, err = s.negotiate(in.Request); err != nil {
			return err
		}
		_, err = s.update(r.Context(), sess, s.ttlOf(&rec), func(rec *record) error {
			rec.Client = &sess.client
			return nil
		})
		return err
	case rec.Client != nil: // a client whose stream reconnected by itself does not initialize again
		sess.client = *rec.Client
	}
	return s.checkRevision(sess.client.ProtocolVersion)
}
