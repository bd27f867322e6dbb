package legacy

import (
	"context"
	"errors"
	"sync"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const maxOpenQuestions = 1024

var errWithdrawn = errors.New("the server withdrew its request")

// serverQuestions holds the requests of an old server that are being answered.
type serverQuestions struct {
	mu   sync.Mutex
	open map[jsonrpc.ID]context.CancelCauseFunc
}

func (q *serverQuestions) add(id jsonrpc.ID, cancel context.CancelCauseFunc) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.open[id] != nil || len(q.open) >= maxOpenQuestions {
		return false
	}
	if q.open == nil {
		q.open = map[jsonrpc.ID]context.CancelCauseFunc{}
	}
	q.open[id] = cancel
	return true
}

func (q *serverQuestions) remove(id jsonrpc.ID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.open, id)
}

func (q *serverQuestions) withdraw(id jsonrpc.ID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if cancel := q.open[id]; cancel != nil {
		cancel(errWithdrawn)
	}
}

// answer answers a server's request on another goroutine, since a user may take
// minutes, and the server may say more meanwhile.
func (s *clientSession) answer(about context.Context, m jsonrpc.Message) {
	ctx, cancel := context.WithCancelCause(about)
	if !s.questions.add(m.ID, cancel) {
		cancel(nil)
		s.Peer.Logger.Warn("mcp: skipped a request from the server: its id is in use, or too many are open", "method", m.Method)
		return
	}
	started := s.Go(func() {
		defer cancel(nil)
		defer context.AfterFunc(s.Context(), func() { cancel(s.Err()) })()
		result, err := s.consult(ctx, &m)
		reply := jsonrpc.Message{ID: m.ID, Result: result}
		if err != nil {
			var meant bool
			if reply.Error, meant = transport.WireError(err); !meant && ctx.Err() == nil {
				s.Peer.Logger.Warn("mcp: could not answer the server's request", "method", m.Method, "error", err)
			}
		}
		// The request counts until its reply has left, which bounds these goroutines.
		defer s.questions.remove(m.ID)
		if errors.Is(context.Cause(ctx), errWithdrawn) {
			return
		}
		if err := s.channel.Send(s.Context(), reply); err != nil && s.Err() == nil {
			s.Peer.Logger.Warn("mcp: could not send the answer to the server's request", "method", m.Method, "error", err)
		}
	})
	if !started {
		cancel(nil)
	}
}

func (s *clientSession) consult(ctx context.Context, m *jsonrpc.Message) (jsonrpc.Object, error) {
	switch m.Method {
	case methodPing:
		return nil, nil
	case mcp.MethodElicit, mcp.MethodCreateMessage, mcp.MethodListRoots:
		if s.Peer.Answer == nil {
			break
		}
		answer, err := s.Peer.Answer(ctx, mcp.InputRequest{Method: m.Method, Params: m.Params.JSON()})
		if err != nil {
			return nil, err
		}
		return jsonrpc.ParseObject(answer)
	}
	return nil, jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "this client does not answer %.100q", m.Method)
}
