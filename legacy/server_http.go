package legacy

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/internal/stack"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// Claims reports whether a message is an old client's. Its body decides, and
// its headers only where the body is silent.
func Claims(header http.Header, in *edge.Incoming) bool {
	return isOld(in, header[headerSession] != nil, headerRevision(header) <= newest)
}

func isOld(in *edge.Incoming, inSession, presumed bool) bool {
	if in.Request != nil && in.Request.Meta.Revision != "" {
		return inSession && in.Request.Meta.Revision <= newest
	}
	return in.Method == methodInitialize || (in.Method != mcp.MethodDiscover && (inSession || presumed))
}

// CountForeign counts an old request that another handler serves.
func (s *Server) CountForeign(header http.Header, in *edge.Incoming) {
	revision := headerRevision(header)
	if offered, ok := in.Params.Text("protocolVersion"); ok && in.Method == methodInitialize {
		revision = mcp.Revision(offered)
	}
	if !slices.Contains(mcp.Revisions(), revision) { // clients must not be able to invent labels
		revision = newest
	}
	if in.IsRequest() || in.Batch != nil {
		s.edge.Count(revision, transport.KindStreamableHTTP)
	}
}

// ServePost serves an old client's POST. It returns an error for the caller to send.
func (s *Server) ServePost(r *edge.Reply, in *edge.Incoming) error {
	sess, err := s.postSession(r, in)
	if err != nil {
		return err
	}
	// In these revisions a dropped connection cancels nothing.
	stream := newCallStream(s, sess, r)
	j, err := s.accept(stream, sess, in, stream.send)
	if j == nil {
		if err == nil {
			r.Empty(http.StatusAccepted)
		}
		return err
	}
	var o outcome
	defer r.Close()
	if task := (&edge.Task{Heart: stream}); stream.released == nil {
		s.tracker.Add(task)
		defer s.tracker.Remove(task)
		o = stream.finish(j(nil))
	} else { // only returning ends a response, so the call needs a goroutine of its own
		done := make(chan outcome, 1)
		s.detach(task, func() { done <- stream.finish(j(nil)) })
		select {
		case o = <-done:
		case <-stream.released:
		}
	}
	switch {
	case o.body != nil:
		r.Finish(o.body, o.cause)
	case in.IsRequest() && stream.unfit == nil:
		r.Beat() // a cancelled call gets a stream with no response
	default:
		r.Empty(http.StatusAccepted)
	}
	return nil
}

// detach runs f apart from the HTTP request. A shutdown waits for it.
func (s *Server) detach(task *edge.Task, f func()) {
	s.tracker.Add(task)
	go func() {
		defer s.tracker.Remove(task)
		stack.Grow()
		f()
	}()
}

func (s *Server) postSession(r *edge.Reply, in *edge.Incoming) (sess *session, err error) {
	sess = httpSession(r.Request, transport.KindStreamableHTTP)
	switch {
	case in.Request != nil && in.Method == methodInitialize:
		if sess.client, err = s.negotiate(in.Request); err == nil && !s.opts.NoSessions {
			sess.issueID()
			r.Header().Set(headerSession, sess.id)
		}
		return sess, err
	case s.hasSession(r.Request):
		return sess, s.reopen(r.Request, sess)
	case in.Fault != nil:
		return nil, edge.BadRequest(in.Fault)
	}
	sess.client = stranger(headerRevision(sess.header))
	if err = s.checkRevision(sess.client.ProtocolVersion); err == nil && !s.opts.NoSessions && in.Method != methodPing {
		err = edge.Refusal(http.StatusBadRequest, "the request has neither an %s header from initialize nor the _meta of revision %s", headerSession, mcp.Latest)
	}
	return sess, err
}

func (s *Server) hasSession(r *http.Request) bool {
	return r.Header.Get(headerSession) != "" && !s.opts.NoSessions && len(s.edge.Revisions) > 1
}

// reopen fills in the session that r names.
func (s *Server) reopen(r *http.Request, sess *session) error {
	if err := sess.parseID(r.Header.Get(headerSession)); err != nil {
		return err
	}
	revision := sess.client.ProtocolVersion
	err := cmp.Or(s.checkRevision(revision), s.checkRevision(cmp.Or(mcp.Revision(r.Header.Get(mirror.Revision)), revision)))
	if err == nil {
		_, err = s.enter(r.Context(), sess)
	}
	return err
}

// ServeOther serves any method but POST. It returns an error for the caller to send.
func (s *Server) ServeOther(r *edge.Reply) error {
	method := r.Request.Method
	if !s.hasSession(r.Request) {
		return r.NotAllowed(http.MethodPost)
	} else if method != http.MethodGet && method != http.MethodDelete {
		return r.NotAllowed("POST, GET, DELETE")
	}
	sess := httpSession(r.Request, transport.KindStreamableHTTP)
	if err := s.reopen(r.Request, sess); err != nil {
		return err
	}
	if method == http.MethodGet {
		return s.serveGet(r, sess)
	}
	err := s.end(r.Request.Context(), sess)
	if err == nil {
		r.Empty(http.StatusNoContent)
	}
	return err
}

func (s *Server) serveGet(r *edge.Reply, sess *session) error {
	var last eventID
	if text := sess.header.Get(headerLastEventID); text != "" && !last.parse(text) {
		return edge.Refusal(http.StatusBadRequest, "the Last-Event-ID %.100q is not one of this server's", text)
	}
	ctx, done, err := s.tracker.AddStream(r)
	if err != nil {
		return err
	}
	defer done()
	if last.entry > 0 {
		err = s.resume(ctx, r, sess, last)
	} else {
		err = s.watch(ctx, sess, last.stream != "", r.Send, func() { sess.prime(ctx, r, eventID{stream: rand.Text()}) })
	}
	if err == nil {
		r.Close()
	}
	return err
}
