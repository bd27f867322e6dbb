package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// AddPrompt adds a prompt, or replaces the one of that name. fn runs only with
// every required argument given. One [*FeatureOptions] may follow fn.
// AddPrompt panics if the prompt is invalid.
func (s *Server) AddPrompt(prompt mcp.Prompt, fn func(ctx context.Context, args map[string]string) (*mcp.GetPromptResult, error), opts ...*FeatureOptions) {
	declared := slices.Clone(prompt.Arguments)
	e := &entry{name: prompt.Name, FeatureOptions: only(opts)}
	e.handler = s.handlerOf(func(c *call) (transport.Result, error) {
		args, err := promptArguments(c.req.Params.Get("arguments"), declared)
		if err != nil {
			return transport.Result{}, err
		}
		out, err := fn(c, args)
		if err != nil {
			return transport.Result{}, err
		}
		res, err := promptResult(out)
		return res, s.badResult(c, err)
	})
	s.prompts.mustAdd(e, &prompt, fn != nil)
}

// RemovePrompt removes a prompt and reports whether it was there.
func (s *Server) RemovePrompt(name string) bool { return s.prompts.remove(name) }

func (r *registry) mustAdd(e *entry, definition any, hasHandler bool) {
	if e.name == "" || !hasHandler {
		panic(fmt.Errorf("server: %s %q needs a name or URI, and a handler", r.kind, e.name))
	}
	if err := r.add(e, definition); err != nil {
		panic(fmt.Errorf("server: %s %q: %w", r.kind, e.name, err))
	}
}

func promptArguments(raw []byte, declared []mcp.PromptArgument) (map[string]string, error) {
	args := map[string]string{}
	if !codec.Absent(raw) {
		err := codec.Members(raw, func(name, value []byte) error {
			if text, ok := codec.String(value); ok {
				args[string(name)] = text
			} else if !codec.Absent(value) {
				return fmt.Errorf("%.100q must be a string", name)
			}
			return nil
		})
		if err != nil {
			return nil, invalidParams("arguments: %v", err)
		}
	}
	for _, arg := range declared {
		if _, ok := args[arg.Name]; arg.Required && !ok {
			return nil, invalidParams("the argument %q is required", arg.Name)
		}
	}
	return args, nil
}

func promptResult(out *mcp.GetPromptResult) (res transport.Result, err error) {
	if out == nil {
		out = &mcp.GetPromptResult{}
	}
	messages := make([][]byte, len(out.Messages))
	for i, m := range out.Messages {
		if m.Content == nil {
			return res, errors.New("a prompt message has no content")
		}
		content, err := m.Content.MarshalJSON()
		if err != nil {
			return res, err
		}
		role := codec.Quote(cmp.Or(m.Role, mcp.RoleUser))
		messages[i] = jsonrpc.Object{{Name: "role", Value: role}, {Name: "content", Value: content}}.JSON()
	}
	res.Body = jsonrpc.Object{{Name: "messages", Value: codec.Array(messages)}}
	if out.Description != "" {
		res.Body = res.Body.With("description", codec.Quote(out.Description))
	}
	res.Meta, err = metaMembers(out.Meta)
	return res, err
}
