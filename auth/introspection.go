package auth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

// IntrospectionVerifier asks the issuer about each token (RFC 7662), as the
// client with the given id and secret. It accepts a token that is active and
// for the audience. A revoked token stops working within the cache's TTL.
func IntrospectionVerifier(issuer, audience, clientID, clientSecret string, opts *VerifierOptions) (Verifier, error) {
	p, err := newProvider(issuer, audience, opts)
	if err != nil {
		return nil, err
	}
	if clientID == "" || clientSecret == "" {
		return nil, errors.New("auth: introspection needs a client id and a secret")
	}
	in := &introspector{provider: p, id: clientID, secret: clientSecret}
	return p.cached(in.verify)
}

type introspector struct {
	*provider
	id, secret string
	address    atomic.Pointer[string] // once it is known
}

func (in *introspector) verify(ctx context.Context, token string) (*transport.Principal, error) {
	claims, err := in.ask(ctx, token)
	if err != nil {
		return nil, fmt.Errorf("introspecting at %s: %w", in.issuer, err)
	}
	var expiry time.Time
	if exp, ok := claims["exp"].(float64); ok {
		expiry = time.Unix(int64(exp), 0)
	}
	kind, _ := claims["token_type"].(string)
	switch {
	case claims["active"] != true:
		return nil, tokenError("the token is not active")
	case claims["iss"] != nil && claims["iss"] != in.issuer:
		return nil, tokenError("the token is from another issuer")
	case strings.Contains(strings.ToLower(kind), "refresh"), claims["token_use"] == "refresh_token":
		return nil, tokenError("the token is not an access token")
	case !expiry.IsZero() && !time.Now().Before(expiry):
		return nil, errExpired
	}
	return in.principal(claims, expiry)
}

func (in *introspector) ask(ctx context.Context, token string) (map[string]any, error) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	if in.address.Load() == nil {
		address, err := in.endpoint(ctx, func(m *issuerMetadata) string { return m.IntrospectionURL })
		if err != nil {
			return nil, err
		}
		in.address.Store(&address)
	}
	form := url.Values{"token": {token}, "token_type_hint": {"access_token"}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, *in.address.Load(), strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.SetBasicAuth(url.QueryEscape(in.id), url.QueryEscape(in.secret)) // RFC 6749, 2.3.1
	var claims map[string]any
	if err := doJSON(in.client, req, &claims); err != nil {
		return nil, err
	}
	if _, ok := claims["active"].(bool); !ok {
		return nil, errNotJSON
	}
	return claims, nil
}
