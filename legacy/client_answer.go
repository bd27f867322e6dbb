package legacy

import (
	"context"
	"errors"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const maxOpenQuestions = 1024

var errWithdrawn = errors.New("the server withdrew its request")

// answer answers a server's request on another goroutine, since a user may take
// minutes, and the server may say more meanwhile.
func (s *clientSession) answer(about context.Context, m jsonrpc.Message) {
	if _, open := s.questions.Load(m.ID); open || s.asked.Load() >= maxOpenQuestions || s.Err() != nil {
		s.Peer.Logger.Warn("mcp: skipped a request from the server: its id is in use, or no more can be open", "method", m.Method)
		return
	}
	ctx, cancel := context.WithCancelCause(about)
	s.questions.Store(m.ID, cancel)
	s.asked.Add(1)
	s.Go(func() {
		defer s.asked.Add(-1) // only when the reply has left, which bounds these goroutines
		defer cancel(nil)
		defer context.AfterFunc(s.Context(), func() { cancel(s.Err()) })()
		result, err := s.consult(ctx, &m)
		s.questions.Delete(m.ID) // before the reply, after which the server may use the id again
		if errors.Is(context.Cause(ctx), errWithdrawn) {
			return
		}
		reply, meant := jsonrpc.Message{ID: m.ID, Result: result}, true
		if err != nil {
			reply.Error, meant = transport.WireError(err)
		}
		if meant {
			err = nil
		}
		if err = errors.Join(err, s.Send(s.Context(), reply)); err != nil && ctx.Err() == nil {
			s.Peer.Logger.Warn("mcp: could not answer the server's request", "method", m.Method, "error", err)
		}
	})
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
