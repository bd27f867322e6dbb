package server_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

type nameForm struct {
	Name string `json:"name" maxLength:"10"`
}

func accept(name string) string { return `{"action":"accept","content":{"name":"` + name + `"}}` }

// asked returns the keys of the questions that req ends in, and the request that continues it.
func asked(t *testing.T, s *server.Server, req *transport.Request) (keys []string, next *transport.Request) {
	t.Helper()
	res := succeed(t, s, req)
	require.Equal(t, mcp.ResultInputRequired, res.Type, string(res.Body.JSON()))
	var input mcp.InputRequired
	require.NoError(t, res.Decode(&input))
	next = with(req, "requestState", strconv.Quote(*input.RequestState))
	next.Params = next.Params.Without("inputResponses")
	return slices.Sorted(maps.Keys(input.InputRequests)), next
}

func answer(req *transport.Request, key, response string) *transport.Request {
	return with(req, "inputResponses", fmt.Sprintf(`{%q:%s}`, key, response))
}

func greeter(opts server.Options) *server.Server {
	s := newServer(opts)
	greet := func(ctx context.Context) (string, error) {
		form, err := server.Ask[nameForm](ctx, "name", "Who?")
		switch {
		case errors.Is(err, server.ErrDismissed):
			return "dismissed", nil
		case errors.Is(err, server.ErrDeclined):
			return "declined", nil
		}
		return "hello " + form.Name, err
	}
	addFunc(s, "greet", greet)
	addFunc(s, "other", greet)
	return s
}

func TestAnswers(t *testing.T) {
	s := greeter(server.Options{})
	first := toolCall(t, "greet", "{}")
	var input mcp.InputRequired
	require.NoError(t, succeed(t, s, first).Body.Decode(&input))
	assert.Equal(t, mcp.MethodElicit, input.InputRequests["name"].Method)
	assert.Contains(t, string(input.InputRequests["name"].Params), `"message":"Who?"`)

	_, next := asked(t, s, first)
	for response, want := range map[string]string{
		accept("x"): "hello x", `{"action":"decline"}`: "declined", `{"action":"cancel"}`: "dismissed",
	} {
		assert.Equal(t, want, text(t, s, answer(next, "name", response)))
		assert.Equal(t, want, text(t, s, answer(first, "name", response)), "an answer with no state is taken")
	}
	for _, response := range []string{accept("much too long a name"), `{"action":"accept"}`, `{"action":"maybe"}`, `7`} {
		assert.Contains(t, refusal(t, s, answer(next, "name", response), jsonrpc.CodeInvalidParams).Message, `inputResponses["name"]`)
	}
	refusal(t, s, with(next, "inputResponses", `[]`), jsonrpc.CodeInvalidParams)
	keys, _ := asked(t, s, answer(next, "unasked", accept("x")))
	assert.Equal(t, []string{"name"}, keys, "a missing answer is asked for again")
}

func TestAQuestionInAnErrorResultIsStillAsked(t *testing.T) {
	s := newServer(server.Options{})
	server.AddTool(s, mcp.Tool{Name: "t"}, func(ctx context.Context, _ struct{}) (*mcp.CallToolResult, error) {
		form, err := server.Ask[nameForm](ctx, "name", "Who?")
		res := mcp.TextResult(form.Name)
		res.IsError = err != nil
		return res, nil
	})
	_, next := asked(t, s, toolCall(t, "t", "{}"))
	assert.Equal(t, "x", text(t, s, answer(next, "name", accept("x"))))
}

func TestSeveralQuestionsAndRounds(t *testing.T) {
	s := newServer(server.Options{})
	computed := 0
	addFunc(s, "t", func(ctx context.Context) (string, error) {
		ticket, err := server.Remember(ctx, "ticket", func() (int, error) { computed++; return 40 + computed, nil })
		if err != nil {
			return "", err
		}
		roots, errRoots := server.Roots(ctx, "roots")
		sample, errSample := server.Sample(ctx, "sample", mcp.CreateMessageParams{MaxTokens: 1})
		if err := errors.Join(errRoots, errSample); err != nil {
			return "", err
		}
		if err := server.AskURL(ctx, "page", "Sign in", "https://example.com/"); err != nil {
			return "", err
		}
		return fmt.Sprint(ticket, " ", roots[0].URI, " ", sample.Text()), nil
	})
	keys, next := asked(t, s, toolCall(t, "t", "{}"))
	assert.Equal(t, []string{"roots", "sample"}, keys)
	refusal(t, s, answer(next, "roots", `{}`), jsonrpc.CodeInvalidParams)
	refusal(t, s, answer(next, "sample", `{}`), jsonrpc.CodeInvalidParams)

	keys, next = asked(t, s, answer(next, "roots", `{"roots":[{"uri":"file:///a"}]}`))
	assert.Equal(t, []string{"sample"}, keys)
	keys, next = asked(t, s, with(next, "inputResponses",
		`{"sample":{"role":"assistant","model":"m","content":{"type":"text","text":"hi"}},"page":{"action":"accept"}}`))
	assert.Equal(t, []string{"page"}, keys, "an answer ahead of its question is not taken")
	assert.Equal(t, "41 file:///a hi", text(t, s, with(next, "inputResponses",
		`{"page":{"action":"accept"},"roots":{"roots":[{"uri":"file:///changed"}]}}`)))
	assert.Equal(t, 1, computed)
}

func TestAChangedQuestionIsAskedAgain(t *testing.T) {
	s := newServer(server.Options{MaxInputRounds: 3})
	count := 1
	addFunc(s, "t", func(ctx context.Context) (string, error) {
		_, err := server.Ask[struct{}](ctx, "sure", fmt.Sprintf("Delete %d notes?", count))
		return "deleted", err
	})
	const yes = `{"action":"accept"}`
	_, next := asked(t, s, toolCall(t, "t", "{}"))
	for range 2 {
		count++
		_, next = asked(t, s, answer(next, "sure", yes))
	}
	assert.Equal(t, "deleted", text(t, s, answer(next, "sure", yes)))
	count++
	assert.Contains(t, refusal(t, s, answer(next, "sure", yes), jsonrpc.CodeInternalError).Message, "MaxInputRounds")
}

func TestAQuestionNeedsItsCapability(t *testing.T) {
	form := func(ctx context.Context) error { _, err := server.Ask[nameForm](ctx, "q", "?"); return err }
	page := func(ctx context.Context) error { return server.AskURL(ctx, "q", "?", "https://example.com") }
	roots := func(ctx context.Context) error { _, err := server.Roots(ctx, "q"); return err }
	tools := func(ctx context.Context) error {
		_, err := server.Sample(ctx, "q", mcp.CreateMessageParams{ToolChoice: &mcp.ToolChoice{}, IncludeContext: "thisServer"})
		return err
	}
	for _, tt := range []struct {
		ask                   func(context.Context) error
		lacking, enough, need string
	}{
		{form, `{}`, `{"elicitation":{}}`, `{"elicitation":{"form":{}}}`},
		{form, `{"elicitation":{"url":{}}}`, `{"elicitation":{"form":{}}}`, `{"elicitation":{"form":{}}}`},
		{page, `{"elicitation":{}}`, `{"elicitation":{"url":{}}}`, `{"elicitation":{"url":{}}}`},
		{roots, `{"sampling":{}}`, `{"roots":{}}`, `{"roots":{}}`},
		{tools, `{"sampling":{"tools":{}}}`, `{"sampling":{"tools":{},"context":{}}}`, `{"sampling":{"tools":{},"context":{}}}`},
	} {
		s := newServer(server.Options{})
		addFunc(s, "t", func(ctx context.Context) (string, error) { return "", tt.ask(ctx) })
		req := toolCall(t, "t", "{}")
		req.Meta.ClientCapabilities = []byte(tt.lacking)
		assert.JSONEq(t, `{"requiredCapabilities":`+tt.need+`}`, string(refusal(t, s, req, mcp.CodeMissingCapability).Data))
		req.Meta.ClientCapabilities = []byte(tt.enough)
		asked(t, s, req)
	}
}

func TestStateIsBoundToItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := greeter(server.Options{StateTTL: time.Minute})
		_, next := asked(t, s, from(alice, toolCall(t, "greet", `{"a":1,"b":"x"}`)))
		next = answer(next, "name", accept("x"))
		token := string(next.Params.Get("requestState"))
		otherTool := with(next, "name", `"other"`)
		otherTool.Name = "other"

		for name, req := range map[string]*transport.Request{
			"another principal": from(bob, next),
			"no principal":      from(nil, next),
			"another tool":      otherTool,
			"other arguments":   with(next, "arguments", `{"a":2,"b":"x"}`),
			"cut short":         with(next, "requestState", token[:len(token)-5]+`"`),
			"not a string":      with(next, "requestState", `{}`),
		} {
			assert.Contains(t, refusal(t, s, req, jsonrpc.CodeInvalidParams).Message, "requestState", name)
		}
		refusal(t, greeter(server.Options{}), next, jsonrpc.CodeInvalidParams)

		time.Sleep(time.Minute - time.Second)
		assert.Equal(t, "hello x", text(t, s, with(next, "arguments", `{"b":"\u0078", "a":1.0}`)), "the same arguments, spelled otherwise")
		time.Sleep(time.Second)
		assert.Contains(t, refusal(t, s, next, jsonrpc.CodeInvalidParams).Message, "expired")
	})
}

func TestStateOpensOnAnyReplica(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &link{Store: state.NewMemory(nil)}
		one, other := greeter(server.Options{Store: store}), greeter(server.Options{Store: store})
		synctest.Wait()
		_, next := asked(t, one, toolCall(t, "greet", "{}"))
		next = answer(next, "name", accept("x"))

		store.down.Store(true)
		assert.NotContains(t, refusal(t, other, next, mcp.CodeUnavailable).Message, "secret-host")
		refusal(t, one, toolCall(t, "greet", "{}"), mcp.CodeUnavailable)
		store.down.Store(false)
		assert.Equal(t, "hello x", text(t, other, next))
	})
}

func TestKeyRotation(t *testing.T) {
	old, current := bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)
	keyed := func(keys ...[]byte) *server.Server { return greeter(server.Options{StateKeys: keys}) }
	_, next := asked(t, keyed(old), toolCall(t, "greet", "{}"))
	next = answer(next, "name", accept("x"))
	assert.Equal(t, "hello x", text(t, keyed(current, old), next))
	refusal(t, keyed(current), next, jsonrpc.CodeInvalidParams)
	assert.Panics(t, func() { keyed([]byte("short")) })
}

func TestAResourceThatAskedIsNotCached(t *testing.T) {
	s := newServer(server.Options{})
	s.AddResource(mcp.Resource{URI: "x://r"}, func(ctx context.Context, _ string) (*mcp.ReadResourceResult, error) {
		form, err := server.Ask[nameForm](ctx, "name", "Who?")
		res := mcp.TextResource(form.Name)
		res.Cache = mcp.CacheHint{TTL: time.Hour, Scope: mcp.CachePublic}
		return res, err
	})
	_, next := asked(t, s, read(t, "x://r"))
	assert.Equal(t, mcp.CacheHint{Scope: mcp.CachePrivate}, succeed(t, s, answer(next, "name", accept("x"))).Cache)
}

func TestAskingWhereNobodyCanAnswer(t *testing.T) {
	_, err := server.Ask[nameForm](t.Context(), "q", "?")
	require.ErrorContains(t, err, "only the handler")
	_, err = server.Remember(t.Context(), "k", func() (int, error) { return 1, nil })
	require.ErrorContains(t, err, "only the handler")
	require.ErrorContains(t, server.AskURL(t.Context(), "q", "?", "/relative"), "absolute")
	_, err = server.Ask[struct{ Nested nameForm }](t.Context(), "q", "?")
	require.ErrorContains(t, err, "Nested")
}
