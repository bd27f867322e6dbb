package legacyserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/internal/stack"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const headerSession = "Mcp-Session-Id"

// Claims reports whether a message is an old client's. Its body decides, and
// its headers only where the body is silent.
func Claims(header http.Header, in *edge.Incoming) bool {
	silent := in.Request == nil || in.Request.Meta.Revision == ""
	return isOld(in, header[headerSession] != nil, silent && headerRevision(header) <= newest)
}

func isOld(in *edge.Incoming, inSession, presumed bool) bool {
	if in.Request != nil && in.Request.Meta.Revision != "" {
		return inSession && in.Request.Meta.Revision <= newest
	}
	return in.Method == methodInitialize || (in.Method != mcp.MethodDiscover && (inSession || presumed))
}

// CountForeign counts an old request that another handler serves.
func (s *Server) CountForeign(r *edge.Reply) {
	revision := headerRevision(r.Request.Header)
	if offered, ok := r.In.Params.Text("protocolVersion"); ok && r.In.Method == methodInitialize {
		revision = mcp.Revision(offered)
	}
	if !slices.Contains(mcp.Revisions(), revision) { // clients must not be able to invent labels
		revision = newest
	}
	if r.In.IsRequest() || r.In.Batch != nil {
		s.edge.Count(revision, transport.KindStreamableHTTP)
	}
}

// Serve serves an old client's request over Streamable HTTP.
func (s *Server) Serve(r *edge.Reply) error {
	sess := s.httpSession(r.Request, transport.KindStreamableHTTP)
	if err := sess.open(r); err != nil {
		return err
	}
	switch r.Request.Method {
	case http.MethodPost:
		return sess.servePost(r)
	case http.MethodGet:
		return sess.serveGet(r)
	case http.MethodDelete:
		err := sess.end(r.Request.Context())
		if err == nil {
			r.End(http.StatusNoContent)
		}
		return err
	}
	return r.NotAllowed("POST, GET, DELETE")
}

// open fills in the session that the request starts, names or does without.
func (c *session) open(r *edge.Reply) error {
	s, in, id := c.server, &r.In, c.header.Get(headerSession)
	switch {
	case in.Request != nil && in.Method == methodInitialize:
		err := c.negotiate(in.Request)
		if err == nil && !s.opts.NoSessions {
			c.issueID()
			r.Header().Set(headerSession, c.id)
		}
		return err
	case id != "" && !s.opts.NoSessions && len(s.edge.Revisions) > 1:
		err := c.parseID(id)
		revision := c.client.ProtocolVersion
		if err = cmp.Or(err, s.checkRevision(revision), s.checkRevision(cmp.Or(mcp.Revision(c.header.Get(mirror.Revision)), revision))); err == nil {
			_, err = c.enter(r.Request.Context())
		}
		return err
	case r.Request.Method != http.MethodPost:
		return r.NotAllowed(http.MethodPost)
	}
	c.client = stranger(headerRevision(c.header))
	err := cmp.Or(edge.BadRequest(in.Fault), s.checkRevision(c.client.ProtocolVersion))
	if err == nil && !s.opts.NoSessions && in.Method != methodPing {
		err = edge.Refusal(http.StatusBadRequest, "the request has neither an %s header from initialize nor the _meta of revision %s", headerSession, mcp.Latest)
	}
	return err
}

func (c *session) servePost(r *edge.Reply) error {
	// In these revisions a dropped connection cancels nothing.
	stream := &callStream{Context: context.WithoutCancel(r.Request.Context()), sess: c, reply: r}
	c.send = stream.send
	job, err := c.accept(stream, &r.In)
	switch {
	case err != nil:
		return err
	case job == nil:
	case !c.server.opts.Polling || c.before(newest) || c.key == "":
		c.server.tracker.Add(stream)
		defer c.server.tracker.Remove(stream)
		stream.finish(job(nil))
	default: // only returning ends a response, so the call needs a goroutine of its own
		stream.released = make(chan struct{}, 1)
		c.server.detach(stream, func() {
			stream.finish(job(nil))
			offer(stream.released, struct{}{})
		})
		<-stream.released
	}
	r.End(http.StatusAccepted)
	return nil
}

// detach runs f apart from the HTTP request. A shutdown waits for it.
func (s *Server) detach(task edge.Task, f func()) {
	s.tracker.Add(task)
	go func() {
		defer s.tracker.Remove(task)
		stack.Grow()
		f()
	}()
}

func (c *session) serveGet(r *edge.Reply) error {
	var last eventID
	if text := c.header.Get("Last-Event-Id"); text != "" && !last.parse(text) {
		return edge.Refusal(http.StatusBadRequest, "the Last-Event-ID %.100q is not one of this server's", text)
	}
	return c.server.tracker.Stream(r, func(ctx context.Context) error {
		if last.entry > 0 {
			return c.resume(ctx, r, last)
		}
		c.send = r.Send
		return c.watch(ctx, last.stream != "", func() { c.prime(ctx, r, eventID{stream: rand.Text()}) })
	})
}
