package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/towpath-mcp/towpath/transport"
)

// A Verifier tells whom an access token stands for. It must refuse tokens that
// were not issued for this server, and give each principal a Subject or a
// ClientID. An error that wraps [ErrInvalidToken] becomes a 401. Any other error
// means that the token could not be judged, and becomes a 503.
type Verifier func(ctx context.Context, token string) (*transport.Principal, error)

// ErrInvalidToken is what a [Verifier] wraps to refuse a token.
var ErrInvalidToken = errors.New("invalid token")

// A tokenError refuses a token, for a reason that its bearer may be told.
type tokenError string

const errExpired = tokenError("the token has expired")

func (e tokenError) Error() string { return string(e) }
func (e tokenError) Unwrap() error { return ErrInvalidToken }

// StaticVerifier accepts a fixed set of tokens, such as API keys.
func StaticVerifier(tokens map[string]transport.Principal) Verifier {
	// Looking up a digest takes a time that tells nothing about the tokens.
	known := make(map[[sha256.Size]byte]*transport.Principal, len(tokens))
	for token, p := range tokens {
		known[sha256.Sum256([]byte(token))] = &p
	}
	return func(_ context.Context, token string) (*transport.Principal, error) {
		if p := known[sha256.Sum256([]byte(token))]; p != nil {
			return p, nil
		}
		return nil, ErrInvalidToken
	}
}

// IntrospectionVerifier asks the issuer about each token (RFC 7662), as the
// client with the given id and secret. It accepts a token that is active and
// for the audience. A revoked token stops working within the cache's TTL.
func IntrospectionVerifier(issuer, audience, clientID, clientSecret string, opts *VerifierOptions) (Verifier, error) {
	p, err := newProvider(issuer, audience, opts)
	if err != nil {
		return nil, err
	}
	basic := base64.StdEncoding.EncodeToString([]byte(url.QueryEscape(clientID) + ":" + url.QueryEscape(clientSecret)))
	return p.verifier(func(ctx context.Context, token string) (claims map[string]any, err error) {
		header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Authorization": {"Basic " + basic}}
		form := url.Values{"token": {token}, "token_type_hint": {"access_token"}}
		err = p.fetch(ctx, func(m issuerMetadata) string { return m.IntrospectionURL }, header, form.Encode(), &claims)
		if refusal, ok := errors.AsType[*OAuthError](err); ok {
			refusal.Code, refusal.Description = redact(refusal.Code, token, clientSecret), redact(refusal.Description, token, clientSecret)
		}
		active, answered := claims["active"].(bool)
		switch kind := strings.ToLower(fmt.Sprint(claims["token_type"], claims["token_use"], claims["typ"])); {
		case err != nil || !answered:
			return nil, fmt.Errorf("introspecting at %s: %w", issuer, cmp.Or(err, errNotJSON))
		case !active || strings.Contains(kind, "refresh"):
			return nil, tokenError("the token is not an active access token")
		case claims["iss"] == nil: // who answers is proof enough
			claims["iss"] = issuer
		}
		return claims, nil
	}), nil
}
