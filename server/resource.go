package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"

	"github.com/yosida95/uritemplate/v3"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// AddResource adds a resource, or replaces the one with that URI. Contents that
// fn returns without a URI or MIME type get the resource's. An error that wraps
// [fs.ErrNotExist], or a result with no contents, means "not found". One
// [*FeatureOptions] may follow fn. AddResource panics if the resource is invalid.
func (s *Server) AddResource(resource mcp.Resource, fn func(ctx context.Context, uri string) (*mcp.ReadResourceResult, error), opts ...*FeatureOptions) {
	resource.Name = cmp.Or(resource.Name, resource.URI)
	e := &entry{name: resource.URI, FeatureOptions: only(opts), handler: s.reader(resource.MIMEType, fn)}
	s.resources.mustAdd(e, &resource, fn != nil)
}

// AddResourceTemplate is [Server.AddResource] for all URIs that match a
// template. fn also gets the template's variables, percent-decoded: they are
// the client's text, and may hold "/" and "..". A resource comes before any
// template, and a template with more literal text before one with less.
func (s *Server) AddResourceTemplate(template mcp.ResourceTemplate, fn func(ctx context.Context, uri string, vars url.Values) (*mcp.ReadResourceResult, error), opts ...*FeatureOptions) {
	parsed, err := uritemplate.New(template.URITemplate)
	if err != nil {
		panic(fmt.Errorf("server: resource template %q: %w", template.URITemplate, err))
	}
	template.Name = cmp.Or(template.Name, template.URITemplate)
	e := &entry{name: template.URITemplate, FeatureOptions: only(opts)}
	e.match = func(uri string) *entry {
		values := parsed.Match(uri)
		if values == nil {
			return nil
		}
		vars := url.Values{}
		for name, value := range values {
			vars[name] = value.V
		}
		matched := *e
		matched.handler = s.reader(template.MIMEType, func(ctx context.Context, uri string) (*mcp.ReadResourceResult, error) {
			return fn(ctx, uri, vars)
		})
		return &matched
	}
	s.templates.mustAdd(e, &template, fn != nil)
}

// RemoveResource removes a resource and reports whether it was there.
func (s *Server) RemoveResource(uri string) bool { return s.resources.remove(uri) }

// RemoveResourceTemplate removes a template and reports whether it was there.
func (s *Server) RemoveResourceTemplate(uriTemplate string) bool {
	return s.templates.remove(uriTemplate)
}

// ResourceUpdated tells those who subscribed to uri, on any replica, that its
// contents changed. It does not wait for them, or for the store.
func (s *Server) ResourceUpdated(uri string) {
	s.hub.announce(change{Method: mcp.MethodResourceUpdated, URI: uri})
}

// findResource picks the entry for uri before it asks whether that is visible,
// so that a wider template is no way around a hidden or protected one.
func (s *Server) findResource(ctx context.Context, req *transport.Request, uri string) (*entry, error) {
	e, r, err := s.resolveResource(uri)
	if err != nil {
		return nil, err
	}
	if e == nil || !r.visible(ctx, req, e) {
		return nil, mcp.ResourceNotFound(uri)
	}
	return e, e.checkScopes(req)
}

func (s *Server) resolveResource(uri string) (*entry, *registry, error) {
	if e := s.resources.get(uri); e != nil {
		return e, &s.resources, nil
	}
	if err := s.checkURI(uri); err != nil {
		return nil, nil, err
	}
	var best *entry
	for _, e := range s.templates.current().entries {
		prefix, _, _ := strings.Cut(e.name, "{")
		if strings.HasPrefix(uri, prefix) && (best == nil || literals(e.name) > literals(best.name)) {
			best = cmp.Or(e.match(uri), best)
		}
	}
	return best, &s.templates, nil
}

func (s *Server) checkURI(uri string) error {
	if len(uri) > s.opts.MaxURIBytes {
		return invalidParams("the URI is longer than %d bytes (the MaxURIBytes option)", s.opts.MaxURIBytes)
	}
	return nil
}

// literals counts the bytes of a template outside its expressions.
func literals(template string) (n int) {
	for template != "" {
		literal, rest, _ := strings.Cut(template, "{")
		n += len(literal)
		_, template, _ = strings.Cut(rest, "}")
	}
	return n
}

func (s *Server) reader(mimeType string, fn func(context.Context, string) (*mcp.ReadResourceResult, error)) transport.Handler {
	return s.handlerOf(func(c *call) (transport.Result, error) {
		uri := c.req.Name
		out, err := fn(c, uri)
		if errors.Is(err, fs.ErrNotExist) || (err == nil && (out == nil || len(out.Contents) == 0)) {
			err = mcp.ResourceNotFound(uri)
		}
		if err != nil {
			return transport.Result{}, err
		}
		res, err := resourceResult(out, uri, mimeType)
		if c.dialog.resumed { // the contents depend on answers that are no part of a cache's key
			res.Cache = mcp.CacheHint{Scope: mcp.CachePrivate}
		}
		return res, s.badResult(c, err)
	})
}

func resourceResult(out *mcp.ReadResourceResult, uri, mimeType string) (res transport.Result, err error) {
	contents := slices.Clone(out.Contents)
	for i := range contents {
		item := &contents[i]
		if item.URI = cmp.Or(item.URI, uri); item.URI == uri {
			item.MIMEType = cmp.Or(item.MIMEType, mimeType)
		}
	}
	encoded, err := contents.MarshalJSON()
	if err != nil {
		return res, err
	}
	res.Body = jsonrpc.Object{{Name: "contents", Value: encoded}}
	res.Cache = mcp.CacheHint{TTL: out.Cache.TTL, Scope: cmp.Or(out.Cache.Scope, mcp.CachePrivate)}
	res.Meta, err = metaMembers(out.Meta)
	return res, err
}
