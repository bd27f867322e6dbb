package auth

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/transport"
)

// signingAlgs are asymmetric only: with HMAC, a public key would pass for a secret.
var signingAlgs = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// JWTVerifier accepts JWT access tokens that the issuer signed for the audience
// and that have not expired. It follows the issuer's key rotation: a new key is
// fetched when a token needs it, and a removed one stops working within five
// minutes and the cache's TTL.
func JWTVerifier(issuer, audience string, opts *VerifierOptions) (Verifier, error) {
	p, err := newProvider(issuer, audience, opts)
	if err != nil {
		return nil, err
	}
	keys := newKeySet(p)
	config := &oidc.Config{SkipClientIDCheck: true} // provider.principal checks the audience
	for _, alg := range signingAlgs {
		config.SupportedSigningAlgs = append(config.SupportedSigningAlgs, string(alg))
	}
	return p.cached(func(ctx context.Context, token string) (*transport.Principal, error) {
		jws, err := jose.ParseSignedCompact(token, signingAlgs)
		if err != nil {
			return nil, tokenError("the token is not a JWT that is signed with an accepted algorithm")
		}
		if !mayBeAccessToken(jws.Signatures[0].Header) {
			return nil, tokenError("the token is not an access token")
		}
		payload, err := keys.verify(ctx, jws)
		if err != nil {
			return nil, err
		}
		jwt, err := oidc.NewVerifier(issuer, signedPayload(payload), config).Verify(ctx, token)
		if _, ok := errors.AsType[*oidc.TokenExpiredError](err); ok {
			return nil, errExpired
		} else if err != nil {
			return nil, fmt.Errorf("%w: %w", tokenError("the token is from another issuer, malformed or not valid yet"), err)
		}
		var claims map[string]any
		if codec.Unmarshal(payload, &claims) != nil {
			return nil, tokenError("the token's claims are malformed")
		}
		return p.principal(claims, jwt.Expiry)
	})
}

// mayBeAccessToken refuses the issuer's other JWTs, such as logout tokens. Many
// issuers do not mark access tokens as RFC 9068 asks, so a plain JWT passes.
func mayBeAccessToken(h jose.Header) bool {
	typ, _ := h.ExtraHeaders[jose.HeaderType].(string)
	typ = strings.TrimPrefix(strings.ToLower(typ), "application/")
	return typ == "" || typ == "jwt" || typ == "at+jwt"
}

// A signedPayload hands go-oidc a payload whose signature is already checked.
// That check comes first because go-oidc's errors do not tell a bad signature
// from a provider that is down.
type signedPayload []byte

func (p signedPayload) VerifySignature(context.Context, string) ([]byte, error) { return p, nil }
