// Package legacyserver serves the revisions before 2026-07-28 with a handler of the
// current one: initialize, sessions, batches, resumption and HTTP+SSE.
package legacyserver

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/internal/outbox"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/legacy"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// A Server serves old clients. Its Serve methods return an error for the caller to send.
type Server struct {
	opts    legacy.Options
	edge    *edge.Server
	tracker *edge.Tracker   // nil on stdio
	input   context.Context // ends when the client on stdio can send no more
	store   state.Store
	streams sync.Map // the key of each HTTP+SSE session whose stream is here, to its deliverFunc

	pages   memo[[]byte] // of tools, downgraded
	clients memo[initializeParams]
	records memo[record]

	name        string // of this replica
	unsubscribe atomic.Pointer[func()]
}

// NewServer returns a Server that keeps sessions in the handler's store, if it has one.
func NewServer(e *edge.Server, tracker *edge.Tracker, opts legacy.Options) *Server {
	edge.Default(&opts.MaxCalls, 10_000)
	edge.Default(&opts.MaxBatch, 100)
	edge.Default(&opts.MaxSubscriptions, 256)
	edge.Default(&opts.MaxInputRounds, transport.DefaultMaxInputRounds)
	edge.Default(&opts.AnswerTimeout, 10*time.Minute)
	edge.Default(&opts.SessionTTL, 24*time.Hour)
	edge.Default(&opts.ResumeTTL, 2*time.Minute)
	s := &Server{
		opts: opts, edge: e, tracker: tracker, input: context.Background(), store: state.NewMemory(nil), name: rand.Text(),
		pages: make(memo[[]byte], 16), clients: make(memo[initializeParams], 64), records: make(memo[record], 256),
	}
	if tracker != nil { // a stdio session lives in one process, and has its own bound on calls
		e.Calls.Limit = opts.MaxCalls
		if replica, ok := e.Handler.(transport.Replica); ok {
			s.store = replica.Store()
		}
	}
	return s
}

// Close stops hearing from other replicas.
func (s *Server) Close() {
	if stop := s.unsubscribe.Swap(nil); stop != nil {
		(*stop)()
	}
}

// accept does at once what the next message may depend on, and returns what is
// left to do, if anything.
func (c *session) accept(ctx context.Context, in *edge.Incoming) (edge.Job, error) {
	if in.Batch != nil && c.client.ProtocolVersion == mcp.Revision20250326 {
		return c.acceptBatch(ctx, in.Batch)
	} else if in.Request == nil {
		return nil, c.acceptResponse(ctx, in)
	}
	req := c.complete(in.Request)
	switch err := edge.CheckHeaders(req); {
	case err != nil:
		return nil, err
	case !req.ID.IsZero():
	case req.Method == mcp.MethodCancelled && c.key != "":
		return nil, c.server.signal(ctx, signal{Session: c.key, Cancel: edge.CancelledName(req)})
	case req.Method == mcp.MethodCancelled, req.Method == methodInitialized:
		return nil, nil
	}
	return c.server.edge.Accept(ctx, c.key, req, c.send, c.answer)
}

func (c *session) acceptBatch(ctx context.Context, batch []byte) (edge.Job, error) {
	parts, fault := jsonrpc.SplitBatch(batch, c.server.opts.MaxBatch)
	if fault != nil {
		return nil, edge.BadRequest(fault)
	}
	messages := make([]edge.Incoming, len(parts))
	for i, part := range parts {
		in := edge.Parse(part, c.server.edge.MaxDepth)
		if in.Batch != nil || in.Method == methodInitialize {
			in = edge.Incoming{Message: in.Message, Fault: jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "a batch cannot hold initialize or a batch")}
		} else if err := c.authorize(ctx, in.Request); err != nil {
			return nil, err
		}
		messages[i] = in
	}
	var jobs []edge.Job
	for i := range messages {
		if job, err := c.accept(ctx, &messages[i]); err != nil {
			response := c.server.edge.Response(ctx, messages[i].ID, nil, err)
			jobs = append(jobs, func(error) (outbox.Frame, error) { return response.Append, nil })
		} else if job != nil {
			jobs = append(jobs, job)
		}
	}
	if jobs == nil {
		return nil, nil
	}
	return func(refusal error) (outbox.Frame, error) { return runBatch(jobs, refusal), nil }, nil
}

func runBatch(jobs []edge.Job, refusal error) outbox.Frame {
	responses := make([][]byte, len(jobs))
	var running sync.WaitGroup
	for i, job := range jobs {
		running.Go(func() {
			if body, _ := job(refusal); body != nil {
				responses[i] = body(nil)
			}
		})
	}
	running.Wait()
	if responses = slices.DeleteFunc(responses, func(r []byte) bool { return r == nil }); len(responses) == 0 {
		return nil
	}
	return func(dst []byte) []byte { return append(dst, codec.Array(responses)...) }
}

// authorize is for a request whose HTTP status is chosen before it runs.
func (c *session) authorize(ctx context.Context, req *transport.Request) error {
	if req == nil || c.header == nil {
		return nil
	}
	if uri, _ := req.Params.Text("uri"); req.Method == methodSubscribe {
		req = c.listenRequest(uri)
	}
	return c.server.edge.Authorize(ctx, c.complete(req))
}
