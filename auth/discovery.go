package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// An authority is the authorization server of one MCP server, with all that is
// needed to ask it for tokens.
type authority struct {
	*issuerMetadata
	resource string   // exactly as the MCP server spells it
	scopes   []string // that the MCP server asks for
	dpop     bool
	// guessed says where metadata was looked for in vain, if the endpoints are
	// the defaults of revision 2025-03-26.
	guessed error

	client *Client
	fence  *fence
}

// discover follows a refusal to the authorization server.
func (t *Transport) discover(ctx context.Context, r *refusal) (*authority, error) {
	if err := checkScheme(t.server); err != nil {
		return nil, err
	}
	a := &authority{resource: bareURL(t.server), scopes: r.scopes, client: &t.opts.Client, fence: t.fence()}

	urls := []string{r.metadataURL}
	if r.metadataURL == "" {
		root := origin(t.server) + resourceWellKnown
		urls = slices.Compact([]string{root + basePath(t.server), root})
	}
	doc, err := findDocument[resourceMetadata](ctx, newClient(a.fence, fetchTimeout), urls)
	if missing, ok := unpublished(err); ok && r.metadataURL == "" {
		doc, err = &resourceMetadata{}, t.discoverWithoutMetadata(ctx, a, missing)
	} else if err == nil {
		err = t.discoverFrom(ctx, a, doc)
	}
	if _, ok := errors.AsType[*IssuerError](err); ok {
		return nil, fmt.Errorf("%w; TransportOptions.Issuer says which one to expect", err)
	} else if err != nil {
		return nil, err
	}

	// A bound token is of no use at a server that takes only bearer tokens.
	required := doc.DPoPRequired || r.dpop && !r.bearer
	offered := r.dpop || slices.Contains(doc.DPoPAlgs, string(dpopAlg))
	a.dpop = required || offered && slices.Contains(a.DPoPAlgs, string(dpopAlg))
	return a, nil
}

func (t *Transport) fence() *fence {
	f := &fence{base: t.opts.Base}
	if z := t.zone.Load(); z != nil {
		f.reach = *z
	}
	if issuer, err := parseURL(t.opts.Issuer); err == nil {
		f.trusted = origin(issuer)
	}
	return f
}

// discoverFrom completes a from the server's protected resource metadata.
func (t *Transport) discoverFrom(ctx context.Context, a *authority, doc *resourceMetadata) (err error) {
	// Otherwise a server could collect tokens that are meant for another.
	if !includes(doc.Resource, t.server) {
		return fmt.Errorf("%w: the server's metadata is for another resource, %.300q", ErrUnsafeURL, doc.Resource)
	}
	if len(doc.Issuers) == 0 {
		return errors.New("the server's metadata names no authorization server")
	}
	a.resource = doc.Resource
	if len(a.scopes) == 0 {
		a.scopes = doc.Scopes
	}
	advertised := doc.Issuers[0]
	if slices.Contains(doc.Issuers, t.opts.Issuer) {
		advertised = t.opts.Issuer
	}
	client, want := newClient(a.fence, fetchTimeout), cmp.Or(t.opts.Issuer, advertised)
	if a.issuerMetadata, err = discoverIssuer(ctx, client, advertised, want); err != nil {
		return err
	}
	// Anyone can claim the expected name. Only the issuer's own origin may say
	// where credentials for it are sent.
	if u, _ := parseURL(advertised); t.opts.Issuer != "" && origin(u) != a.fence.trusted {
		a.issuerMetadata, err = discoverIssuer(ctx, client, want, want)
	}
	return err
}

// includes reports whether the server's URL lies at or under the resource.
func includes(resource string, server *url.URL) bool {
	u, err := parseURL(resource)
	return err == nil && origin(u) == origin(server) && strings.HasPrefix(basePath(server)+"/", basePath(u)+"/")
}

// discoverWithoutMetadata completes a for a server of revision 2025-03-26, which
// is its own authorization server, or for one whose issuer the user has named.
func (t *Transport) discoverWithoutMetadata(ctx context.Context, a *authority, tried *DiscoveryError) (err error) {
	root := origin(t.server)
	issuer := cmp.Or(t.opts.Issuer, root)
	a.issuerMetadata, err = discoverIssuer(ctx, newClient(a.fence, fetchTimeout), issuer, issuer)
	failure, ok := errors.AsType[*DiscoveryError](err)
	if !ok {
		return err
	}
	tried.Tried, tried.Errs = append(tried.Tried, failure.Tried...), append(tried.Errs, failure.Errs...)
	if _, ok := unpublished(failure); !ok || issuer != root {
		return tried
	}
	a.guessed = tried
	a.issuerMetadata = &issuerMetadata{
		Issuer: root, AuthorizationURL: root + "/authorize", TokenURL: root + "/token", RegistrationURL: root + "/register",
		PKCEMethods: []string{"S256"}, // which that revision requires
	}
	return nil
}
