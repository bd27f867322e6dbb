package legacy

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// A Server serves old clients on behalf of package streamablehttp or stdio.
// Programs have no use for it.
type Server struct {
	opts    Options
	edge    *edge.Server
	tracker *edge.Tracker // nil on stdio
	store   state.Store
	roster  roster
	running atomic.Int64
}

// NewServer returns a Server that keeps sessions in the handler's store, if it has one.
func NewServer(e *edge.Server, tracker *edge.Tracker, opts Options) *Server {
	edge.Default(&opts.MaxCalls, 10_000)
	edge.Default(&opts.MaxBatch, 100)
	edge.Default(&opts.MaxSubscriptions, 256)
	edge.Default(&opts.MaxInputRounds, transport.DefaultMaxInputRounds)
	edge.Default(&opts.AnswerTimeout, 10*time.Minute)
	edge.Default(&opts.SessionTTL, 24*time.Hour)
	edge.Default(&opts.ResumeTTL, 2*time.Minute)
	var store state.Store = state.NewMemory(nil)
	if replica, ok := e.Handler.(transport.Replica); ok && tracker != nil { // a stdio session lives in one process
		store = replica.Store()
	}
	return &Server{
		opts: opts, edge: e, tracker: tracker, store: store,
		roster: roster{bus: store, name: rand.Text(), sessions: map[string]map[string]*member{}},
	}
}

// Shutdown waits for the tracker, and cancels what is left if ctx ends first.
func (s *Server) Shutdown(ctx context.Context) error {
	defer s.roster.replaceSubscription(nil)
	err := s.tracker.Shutdown(ctx)
	if err != nil {
		s.roster.each(func(m *member) { m.cancel(jsonrpc.Errorf(jsonrpc.CodeInternalError, "%v", transport.ErrShutdown)) })
	}
	return err
}

// A sendFunc takes a notification or a request to the client.
type sendFunc func(context.Context, *jsonrpc.Message) error

// An outcome is the JSON that answers a POST or a line, and the error that it
// tells of. It has no body after a notification or a cancelled call.
type outcome struct {
	body  func([]byte) []byte
	cause error
}

// A job is the part of serving a message that may take long. It must be called
// once. Given a refusal, it answers with that and runs nothing.
type job func(refusal error) outcome

// accept does at once what the next message may depend on, and returns what is
// left to do, if anything.
func (s *Server) accept(ctx context.Context, sess *session, in *edge.Incoming, send sendFunc) (job, error) {
	if in.Batch != nil && sess.client.ProtocolVersion == mcp.Revision20250326 {
		return s.acceptBatch(ctx, sess, in.Batch, send)
	}
	if in.Request == nil {
		return nil, s.acceptResponse(ctx, sess, in)
	}
	req := sess.complete(in.Request)
	switch fault := edge.CheckHeaders(req); {
	case fault != nil:
		return nil, edge.BadRequest(fault)
	case !req.ID.IsZero():
		return s.acceptCall(ctx, sess, req, send)
	case req.Method == mcp.MethodCancelled && sess.key != "":
		return nil, s.storeError(ctx, s.roster.send(ctx, signal{Session: sess.key, Cancel: callName(edge.CancelledID(req))}))
	case req.Method == mcp.MethodCancelled, req.Method == methodInitialized:
		return nil, nil
	}
	return func(refusal error) outcome {
		defer s.running.Add(-1)
		if s.running.Add(1) <= int64(s.opts.MaxCalls) && refusal == nil { // a notification gets no refusal
			s.edge.Notify(ctx, req)
		}
		return outcome{}
	}, nil
}

func (s *Server) acceptBatch(ctx context.Context, sess *session, batch []byte, send sendFunc) (job, error) {
	parts, fault := jsonrpc.SplitBatch(batch, s.opts.MaxBatch)
	if fault != nil {
		return nil, edge.BadRequest(fault)
	}
	messages := make([]edge.Incoming, len(parts))
	for i, part := range parts {
		in := edge.Parse(part, s.edge.MaxDepth)
		if in.Batch != nil || in.Method == methodInitialize {
			in = edge.Incoming{Message: in.Message, Fault: edge.Refusal(http.StatusBadRequest, "a batch cannot hold initialize or a batch").Wire}
		} else if err := s.authorize(ctx, sess, in.Request); err != nil {
			return nil, err
		}
		messages[i] = in
	}
	var jobs []job
	for i := range messages {
		j, err := s.accept(ctx, sess, &messages[i], send)
		if err != nil {
			j = func(error) outcome { return s.failure(ctx, messages[i].ID, err) }
		}
		if j != nil {
			jobs = append(jobs, j)
		}
	}
	if jobs == nil {
		return nil, nil
	}
	return func(refusal error) outcome { return runBatch(jobs, refusal) }, nil
}

func runBatch(jobs []job, refusal error) outcome {
	responses := make([][]byte, len(jobs))
	var running sync.WaitGroup
	for i, j := range jobs {
		running.Go(func() {
			if o := j(refusal); o.body != nil {
				responses[i] = o.body(nil)
			}
		})
	}
	running.Wait()
	if responses = slices.DeleteFunc(responses, func(r []byte) bool { return r == nil }); len(responses) == 0 {
		return outcome{}
	}
	return outcome{body: func(dst []byte) []byte { return append(dst, codec.Array(responses)...) }}
}

// authorize is for a request whose HTTP status is chosen before it runs.
func (s *Server) authorize(ctx context.Context, sess *session, req *transport.Request) error {
	if req == nil || sess.header == nil {
		return nil
	}
	if uri, _ := req.Params.Text("uri"); req.Method == methodSubscribe {
		return s.edge.Authorize(ctx, sess.listenRequest(uri))
	}
	return s.edge.Authorize(ctx, sess.complete(req))
}

func (s *Server) failure(ctx context.Context, id jsonrpc.ID, err error) outcome {
	response := s.edge.Failure(ctx, id, err)
	return outcome{response.Append, err}
}
