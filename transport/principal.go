package transport

import (
	"context"
	"slices"
	"strconv"
	"time"
)

// A Principal is who makes a request, as authentication found. It is not
// changed once requests carry it. A nil Principal is the anonymous caller.
type Principal struct {
	Issuer   string
	Subject  string
	ClientID string // the application that acts for the subject
	Scopes   []string
	// Expiry, if set, is when the credential runs out. Streams end then.
	Expiry time.Time
	Claims map[string]any
}

// Key identifies the principal across requests and tokens. Sessions, handles,
// sealed state and stored results are bound to it. It is empty only for nil.
func (p *Principal) Key() string {
	switch {
	case p == nil:
		return ""
	case p.Subject == "": // a machine that acts for itself
		return strconv.Quote(p.Issuer) + "c" + p.ClientID
	}
	return strconv.Quote(p.Issuer) + "s" + p.Subject
}

// HasScopes reports whether p holds all of the scopes.
func (p *Principal) HasScopes(scopes ...string) bool {
	for _, scope := range scopes {
		if p == nil || !slices.Contains(p.Scopes, scope) {
			return false
		}
	}
	return true
}

type principalKey struct{}

// ContextWithPrincipal returns a context that carries p. Authentication
// middleware calls it, and transports copy p into each [Request].
func ContextWithPrincipal(ctx context.Context, p *Principal) context.Context {
	return context.WithValue(ctx, principalKey{}, p)
}

// PrincipalFrom returns the principal that ctx carries, or nil.
func PrincipalFrom(ctx context.Context) *Principal {
	p, _ := ctx.Value(principalKey{}).(*Principal)
	return p
}
