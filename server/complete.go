package server

import (
	"context"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// maxCompletions is the protocol's limit on the values in one result.
const maxCompletions = 100

func (s *Server) complete(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	e, params, err := s.completionTarget(ctx, req)
	if err != nil {
		return transport.Result{}, err
	}
	return s.handlerOf(func(c *call) (transport.Result, error) {
		var values []string
		if e.Complete != nil {
			if values, err = e.Complete(c, params); err != nil {
				return transport.Result{}, err
			}
		}
		return transport.NewResult(map[string]mcp.Completion{"completion": {
			Values:  values[:min(len(values), maxCompletions)],
			Total:   len(values),
			HasMore: len(values) > maxCompletions,
		}})
	})(ctx, req, n)
}

func (s *Server) completionTarget(ctx context.Context, req *transport.Request) (e *entry, params mcp.CompleteParams, err error) {
	if err := req.Params.Decode(&params); err != nil {
		return nil, params, invalidParams("%.200v", err)
	}
	if params.Context.Arguments == nil {
		params.Context.Arguments = map[string]string{}
	}
	switch ref := params.Ref; {
	case params.Argument.Name == "":
		err = invalidParams(`"argument" must have a "name"`)
	case ref.Type == mcp.PromptRef("").Type:
		e, err = s.prompts.permit(ctx, req, ref.Name)
	case ref.Type != mcp.ResourceRef("").Type:
		err = invalidParams(`"ref" must have the type "ref/prompt" or "ref/resource"`)
	case s.resources.find(ctx, req, ref.URI) != nil:
		e, err = s.resources.permit(ctx, req, ref.URI)
	default:
		e, err = s.templates.permit(ctx, req, ref.URI)
	}
	return e, params, err
}
