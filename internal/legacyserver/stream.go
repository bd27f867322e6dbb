package legacyserver

import (
	"context"
	"sync"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/legacy"
	"github.com/towpath-mcp/towpath/transport"
)

// A StreamServer serves an old client on stdio. The connection is its session.
type StreamServer struct {
	sess     session    // has a key after initialize
	watching sync.Mutex // held while changes are told; unlike a WaitGroup, it may start during Wait
}

// NewStreamServer returns a server that tells of changes, and waits for answers, until input ends.
func NewStreamServer(input context.Context, e *edge.Server, opts legacy.Options, send edge.SendFunc) *StreamServer {
	s := NewServer(e, nil, opts)
	s.input = input
	return &StreamServer{sess: session{
		server: s, send: send, client: stranger(newest), kind: transport.KindStdio, principal: transport.PrincipalFrom(input),
	}}
}

// Claims reports whether a message is an old client's.
func (s *StreamServer) Claims(in *edge.Incoming) bool {
	return isOld(in, s.sess.key != "", in.Method == methodPing)
}

// Leads reports whether the next message may depend on the job of this one.
func (s *StreamServer) Leads(in *edge.Incoming) bool {
	return s.Claims(in) && (in.Method == methodInitialize || in.Method == methodSetLevel)
}

// Accept returns the job of answering a message, if there is one. It is for the goroutine that reads.
func (s *StreamServer) Accept(ctx context.Context, in *edge.Incoming) (edge.Job, error) {
	if in.Request != nil && in.Method == methodInitialize {
		if err := s.sess.negotiate(in.Request); err != nil {
			return nil, err
		}
		s.sess.key = edge.Connection
	}
	sess := s.sess
	if sess.key != "" {
		rec, err := sess.enter(ctx)
		if err != nil {
			return nil, err
		} else if !rec.Listened && in.Method != methodInitialize && s.watching.TryLock() { // not before its response
			s.startWatching(sess)
		}
	}
	return sess.accept(ctx, in)
}

func (s *StreamServer) startWatching(sess session) {
	opened := make(chan struct{})
	go func() {
		defer s.watching.Unlock()
		_ = sess.watch(sess.server.input, false, func() { close(opened) }) // a store of its own does not fail
	}()
	<-opened
}

// Wait returns once no more changes are told.
func (s *StreamServer) Wait() {
	s.watching.Lock()
	defer s.watching.Unlock()
}
