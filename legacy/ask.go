package legacy

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
)

// An answer may reach another replica, so it travels through the store. It
// takes the place of a marker, and so only an awaited one is ever stored.
const (
	awaited   = "?"
	answerTTL = time.Minute
)

var errNoInput = errors.New("this request needs input from the client, and got none")

func answerKey(sess *session, id jsonrpc.ID) string {
	return state.Key("answer:v1", sess.key, id.String())
}

// ask puts one round of questions to the client, one at a time.
func (c *call) ask(ctx context.Context, questions map[string]mcp.InputRequest) (map[string]json.RawMessage, error) {
	answers := make(map[string]json.RawMessage, len(questions))
	for _, key := range slices.Sorted(maps.Keys(questions)) {
		question, err := c.sess.downgradeQuestion(questions[key])
		if err == nil {
			answers[key], err = c.askOne(ctx, &question)
		}
		if err != nil {
			// Not wrapped: its code would say that the call did not run, or be the client's own.
			return nil, fmt.Errorf("%w: %s: %.300s", errNoInput, question.Method, err.Error())
		}
	}
	return answers, nil
}

func (c *call) askOne(ctx context.Context, question *jsonrpc.Message) (json.RawMessage, error) {
	s := c.server
	if c.sess.key == "" {
		return nil, errors.New("the server keeps no sessions")
	}
	question.ID = jsonrpc.StringID(rand.Text())
	key, stored := answerKey(c.sess, question.ID), []byte(awaited)
	ctx, waiter, leave := s.roster.wait(ctx, c.sess.key)
	defer leave()
	if err := s.store.Set(ctx, key, stored, s.opts.AnswerTimeout+answerTTL); err != nil {
		return nil, s.storeError(ctx, err)
	}
	defer func() { _, _ = s.store.Swap(context.WithoutCancel(ctx), key, stored, nil, 0) }() // or else it expires
	if err := c.send(ctx, question); err != nil {
		return nil, err
	}
	answer, err := c.await(ctx, waiter, key)
	if err != nil {
		params := jsonrpc.Object{{Name: "requestId", Value: []byte(question.ID.String())}}
		_ = c.send(edge.NoWait, &jsonrpc.Message{Method: mcp.MethodCancelled, Params: params}) // a courtesy
		return nil, err
	}
	stored = answer
	response, fault := jsonrpc.Parse(answer, s.edge.MaxDepth)
	if fault = cmp.Or(fault, response.Error); fault != nil {
		return nil, fault
	}
	return response.Result.JSON(), nil
}

func (c *call) await(ctx context.Context, waiter *member, key string) ([]byte, error) {
	timeout := c.server.opts.AnswerTimeout
	late := time.After(timeout)
	for {
		var giveUp error
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-waiter.woken:
		case <-c.sess.left:
			giveUp = errors.New("the client has closed its output")
		case <-late:
			giveUp = fmt.Errorf("no answer came within %v (the Legacy.AnswerTimeout option)", timeout)
		}
		// A store that is down wakes its subscribers when it is back.
		switch answer, err := c.server.store.Get(ctx, key); {
		case err == nil && string(answer) != awaited:
			return answer, nil
		case giveUp != nil:
			return nil, giveUp
		case errors.Is(err, state.ErrNotFound):
			return nil, errors.New("the server's store has lost the question")
		}
	}
}

// acceptResponse takes anything that is no request or notification.
func (s *Server) acceptResponse(ctx context.Context, sess *session, in *edge.Incoming) error {
	if sess.key != "" && in.IsResponse() && !in.ID.IsZero() {
		answer := in.Message
		answer.Error = cmp.Or(in.Fault, in.Error) // a malformed answer must not leave its call waiting
		taken, err := s.store.Swap(ctx, answerKey(sess, in.ID), []byte(awaited), answer.Append(nil), answerTTL)
		if taken {
			err = s.roster.send(ctx, signal{Session: sess.key})
		}
		if in.Fault == nil && (taken || err != nil) {
			return s.storeError(ctx, err)
		}
	}
	if fault := s.edge.Stray(in); fault != nil {
		return edge.BadRequest(fault)
	}
	return nil
}
