package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An authority is the authorization server of one MCP server, with all that is
// needed to ask it for tokens.
type authority struct {
	issuerMetadata
	resource string   // exactly as the MCP server spells it
	scopes   []string // that the MCP server asks for
	dpop     bool
	// guessed says where metadata was looked for in vain, if the endpoints are
	// the defaults of revision 2025-03-26.
	guessed error

	client *Client
	fence  fence
}

// discover follows a challenge to the authorization server.
func (t *Transport) discover(ctx context.Context, c *challenge) (*authority, error) {
	a := &authority{resource: bareURL(t.server), scopes: c.scopes, client: &t.opts.Client}
	if _, err := parseSecureURL(a.resource); err != nil {
		return nil, err
	}
	a.fence = fence{base: t.opts.Base, reach: *cmp.Or(t.zone.Load(), new(zonePublic)), trusted: t.named}
	root := origin(t.server) + resourceWellKnown
	doc, err := findDocument[resourceMetadata](ctx, a.fence, cmp.Or(c.metadataURL, root+basePath(t.server)), cmp.Or(c.metadataURL, root))
	if err == nil {
		err = t.discoverFrom(ctx, a, doc)
	} else if errors.Is(err, errUnpublished) && c.metadataURL == "" {
		err = t.discoverWithoutMetadata(ctx, a, err)
	}
	if errors.Is(err, ErrIssuerMismatch) {
		err = fmt.Errorf("%w; TransportOptions.Issuer says which one to expect", err)
	}
	if t.opts.Issuer != "" { // from here on, URLs are the word of the issuer that the user named
		a.fence.reach = max(a.fence.reach, zonePrivate)
	}
	// A bound token is of no use at a server that takes only bearer tokens.
	required := doc.DPoPRequired || c.dpop && !c.bearer
	offered := c.dpop || slices.Contains(doc.DPoPAlgs, string(dpopAlg))
	a.dpop = required || offered && slices.Contains(a.DPoPAlgs, string(dpopAlg))
	return a, err
}

// discoverFrom completes a from the server's protected resource metadata.
func (t *Transport) discoverFrom(ctx context.Context, a *authority, doc resourceMetadata) error {
	// Otherwise a server could collect tokens that are meant for another.
	u, err := parseSecureURL(doc.Resource)
	if err != nil || origin(u) != origin(t.server) || !strings.HasPrefix(basePath(t.server)+"/", basePath(u)+"/") {
		return fmt.Errorf("%w: the server's metadata is for another resource, %.300q", ErrUnsafeURL, doc.Resource)
	}
	if len(doc.Issuers) == 0 {
		return errors.New("the server's metadata names no authorization server")
	}
	if a.resource = doc.Resource; len(a.scopes) == 0 {
		a.scopes = doc.Scopes
	}
	advertised := doc.Issuers[max(0, slices.Index(doc.Issuers, t.opts.Issuer))]
	want := cmp.Or(t.opts.Issuer, advertised)
	a.issuerMetadata, err = discoverIssuer(ctx, a.fence, advertised, want)
	// Anyone can claim the expected name. Only the issuer's own origin may say
	// where credentials for it are sent.
	if err == nil && originOf(advertised) != originOf(want) {
		a.issuerMetadata, err = discoverIssuer(ctx, a.fence, want, want)
	}
	return err
}

// discoverWithoutMetadata completes a for a server of revision 2025-03-26, which
// is its own authorization server, or for one whose issuer the user has named.
func (t *Transport) discoverWithoutMetadata(ctx context.Context, a *authority, missing error) (err error) {
	root := origin(t.server)
	issuer := cmp.Or(t.opts.Issuer, root)
	if a.issuerMetadata, err = discoverIssuer(ctx, a.fence, issuer, issuer); err == nil {
		return nil
	}
	if !errors.Is(err, errUnpublished) || issuer != root {
		return errors.Join(missing, err)
	}
	a.guessed = errors.Join(missing, err)
	a.issuerMetadata = issuerMetadata{
		Issuer: root, AuthorizationURL: root + "/authorize", TokenURL: root + "/token", RegistrationURL: root + "/register",
		PKCEMethods: []string{"S256"}, // which that revision requires
	}
	return nil
}

// originOf is the origin of a secure URL, and empty for any other.
func originOf(address string) string {
	if u, err := parseSecureURL(address); err == nil {
		return origin(u)
	}
	return ""
}
