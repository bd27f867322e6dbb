package legacy

import (
	"context"
	"sync"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

// A StreamServer serves an old client on behalf of package stdio. The
// connection is its session. Programs have no use for it.
type StreamServer struct {
	server *Server
	ctx    context.Context
	write  func(ctx context.Context, body func([]byte) []byte) error
	sess   session // has a key after initialize

	mu       sync.Mutex // keeps a watcher from starting during Close
	open     context.Context
	close    context.CancelCauseFunc
	watching sync.WaitGroup
}

// NewStreamServer returns a server whose calls run under ctx, and which sends lines with write.
func NewStreamServer(ctx context.Context, e *edge.Server, opts Options, write func(context.Context, func([]byte) []byte) error) *StreamServer {
	s := &StreamServer{server: NewServer(e, nil, opts), ctx: ctx, write: write}
	s.open, s.close = context.WithCancelCause(ctx)
	s.sess = session{client: stranger(newest), left: s.open.Done(), kind: transport.KindStdio, principal: transport.PrincipalFrom(ctx)}
	return s
}

// Claims reports whether a message is an old client's.
func (s *StreamServer) Claims(in *edge.Incoming) bool {
	return isOld(in, s.sess.key != "", in.Method == methodPing)
}

// Serve answers a message, with run for what may take long. It returns an
// error for the caller to send. Claims and Serve are for one goroutine.
func (s *StreamServer) Serve(in *edge.Incoming, run func(func()) *jsonrpc.Error) error {
	if in.Request != nil && in.Method == methodInitialize {
		client, err := s.server.negotiate(in.Request)
		if err != nil {
			return err
		}
		if s.sess.client = client; s.sess.key == "" {
			s.sess.bind("")
			defer s.startWatching()
		}
	}
	sess := s.sess
	if sess.key != "" {
		if _, err := s.server.enter(s.ctx, &sess); err != nil {
			return err
		}
	}
	j, err := s.server.accept(s.ctx, &sess, in, s.send)
	if j == nil {
		return err
	}
	answer := func(refusal error) {
		if o := j(refusal); o.body != nil {
			_ = s.write(s.ctx, o.body) // a failed write ends the connection
		}
	}
	if in.Method == methodInitialize || in.Method == methodSetLevel { // the next line may depend on it
		answer(nil)
	} else if refusal := run(func() { answer(nil) }); refusal != nil {
		answer(refusal)
	}
	return nil
}

func (s *StreamServer) send(ctx context.Context, m *jsonrpc.Message) error {
	return s.write(ctx, m.Append)
}

func (s *StreamServer) startWatching() {
	sess, opened := s.sess, make(chan struct{})
	settle := sync.OnceFunc(func() { close(opened) })
	s.mu.Lock()
	s.watching.Go(func() {
		defer settle()
		_ = s.server.watch(s.open, &sess, false, s.send, settle) // a store of its own does not fail
	})
	s.mu.Unlock()
	<-opened
}

// EndInput stops what has no end of its own: changes, and waits for answers.
func (s *StreamServer) EndInput() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close(transport.ErrShutdown)
	s.watching.Wait()
}
