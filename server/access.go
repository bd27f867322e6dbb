package server

import (
	"context"
	"slices"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// use calls a tool, gets a prompt or reads a resource.
func (s *Server) use(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
	e, err := s.target(ctx, req)
	if err != nil {
		return transport.Result{}, err
	}
	return e.handler.Handle(ctx, req, n)
}

// target finds the feature that req names, if its principal may use it. A
// hidden feature gets the same error as a missing one.
func (s *Server) target(ctx context.Context, req *transport.Request) (*entry, error) {
	if req.Name == "" {
		return nil, invalidParams("%q must be a string that is not empty", transport.NameParam(req.Method))
	}
	r := &s.tools
	switch req.Method {
	case mcp.MethodReadResource:
		return s.findResource(ctx, req, req.Name)
	case mcp.MethodGetPrompt:
		r = &s.prompts
	}
	return r.permit(ctx, req, req.Name)
}

func (r *registry) permit(ctx context.Context, req *transport.Request, name string) (*entry, error) {
	e := r.find(ctx, req, name)
	if e == nil {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown %s: %.200q", r.kind, name)
	}
	return e, e.checkScopes(req)
}

func (e *entry) checkScopes(req *transport.Request) error {
	if req.Principal.HasScopes(e.Scopes...) {
		return nil
	}
	return &transport.ScopeError{Scopes: slices.Clone(e.Scopes)}
}

// Visible reports whether [Options.Visible] lets req see f. It is for
// extensions whose own methods tell of a feature.
func (s *Server) Visible(ctx context.Context, req *transport.Request, f Feature) bool {
	return s.opts.Visible == nil || s.opts.Visible(s.newCall(ctx, req, transport.Discard), f)
}

// Authorize implements [transport.Authorizer].
func (s *Server) Authorize(ctx context.Context, req *transport.Request) (err error) {
	defer s.contain(ctx, req, &err)
	switch req.Method {
	case mcp.MethodCallTool, mcp.MethodGetPrompt, mcp.MethodReadResource:
		_, err = s.target(ctx, req)
	case mcp.MethodComplete:
		_, _, err = s.completionTarget(ctx, req)
	case mcp.MethodListen:
		_, err = s.listenFilter(ctx, req)
	}
	if !lacksScope(err) {
		return nil // Handle reports any other fault
	}
	return err
}

func lacksScope(err error) bool {
	e := protocolError(err)
	return e != nil && e.Code == mcp.CodeInsufficientScope
}
