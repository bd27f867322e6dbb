package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/towpath-mcp/towpath/transport"
)

const (
	defaultCacheSize = 4096
	defaultCacheTTL  = 30 * time.Second
	// providerTimeout is short, since a caller's request waits for the provider.
	providerTimeout = 10 * time.Second
)

// A Verifier tells whom an access token stands for. It must refuse tokens that
// were not issued for this server, and give each principal a Subject or a
// ClientID. An error that wraps [ErrInvalidToken] becomes a 401. Any other error
// means that the token could not be judged, and becomes a 503.
type Verifier func(ctx context.Context, token string) (*transport.Principal, error)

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

// VerifierOptions configures [JWTVerifier] and [IntrospectionVerifier].
type VerifierOptions struct {
	// URL is the issuer's key set or introspection endpoint. By default it is
	// read from the issuer's metadata.
	URL string
	// Base reaches the issuer. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// CacheTTL is how long a verified token is accepted without another check,
	// though never past its expiry. The default is 30 s; negative turns the cache off.
	CacheTTL time.Duration
	// CacheSize is how many verified tokens are remembered. The default is 4096.
	CacheSize int
}

// A provider is the issuer whose tokens a verifier accepts.
type provider struct {
	issuer   string
	audience string
	opts     VerifierOptions
	client   *http.Client
}

func newProvider(issuer, audience string, opts *VerifierOptions) (*provider, error) {
	p := &provider{issuer: issuer, audience: audience}
	if opts != nil {
		p.opts = *opts
	}
	p.client = newClient(p.opts.Base, providerTimeout)
	if issuer == "" || audience == "" {
		return nil, errors.New("auth: a verifier needs an issuer and an audience")
	}
	if p.opts.URL != "" {
		// The operator's own word, so plain http inside a cluster is allowed.
		if _, err := parseURL(p.opts.URL); err != nil {
			return nil, fmt.Errorf("auth: VerifierOptions.URL: %w", err)
		}
	} else if _, err := parseSecureURL(issuer); err != nil {
		return nil, fmt.Errorf("auth: the issuer: %w", err)
	}
	return p, nil
}

// endpoint returns the configured URL, or else the one that pick takes from the metadata.
func (p *provider) endpoint(ctx context.Context, pick func(*issuerMetadata) string) (string, error) {
	if p.opts.URL != "" {
		return p.opts.URL, nil
	}
	meta, err := discoverIssuer(ctx, p.client, p.issuer, p.issuer)
	if err != nil {
		return "", err
	}
	if _, err := parseSecureURL(pick(meta)); err != nil {
		return "", fmt.Errorf("the issuer's metadata has no usable endpoint; set VerifierOptions.URL: %w", err)
	}
	return pick(meta), nil
}

// principal reads the claims of a token that is known to be the issuer's.
func (p *provider) principal(claims map[string]any, expiry time.Time) (*transport.Principal, error) {
	// Issuers and clients differ on the slash after a bare host.
	isOurs := func(aud string) bool { return strings.TrimSuffix(aud, "/") == strings.TrimSuffix(p.audience, "/") }
	if !slices.ContainsFunc(claimList(claims["aud"]), isOurs) {
		return nil, tokenError("the token is for another audience")
	}
	if claims["cnf"] != nil {
		// Taking it as a bearer token would undo the binding (RFC 9449, 7.2).
		return nil, tokenError("the token is bound to a key, and this server takes only bearer tokens")
	}
	text := func(name string) string { s, _ := claims[name].(string); return s }
	who := &transport.Principal{
		Issuer:   p.issuer,
		Subject:  text("sub"),
		ClientID: cmp.Or(text("client_id"), text("azp"), text("cid")), // RFC 9068, OpenID Connect, Okta
		Expiry:   expiry,
		Claims:   claims,
	}
	for _, scopes := range append(claimList(claims["scope"]), claimList(claims["scp"])...) {
		who.Scopes = append(who.Scopes, strings.Fields(scopes)...)
	}
	if who.Subject == "" && who.ClientID == "" {
		return nil, tokenError("the token names neither a subject nor a client")
	}
	return who, nil
}

// claimList reads a claim that is a string or an array of strings.
func claimList(claim any) []string {
	items, ok := claim.([]any)
	if !ok {
		items = []any{claim}
	}
	var list []string
	for _, item := range items {
		if s, ok := item.(string); ok {
			list = append(list, s)
		}
	}
	return list
}

// cached remembers what verify accepted. Refusals are not kept, so bad tokens
// cannot push good ones out.
func (p *provider) cached(verify Verifier) (Verifier, error) {
	ttl := cmp.Or(p.opts.CacheTTL, defaultCacheTTL)
	if ttl < 0 {
		return verify, nil
	}
	type entry struct {
		who   *transport.Principal
		until time.Time
	}
	cache, err := lru.New[[sha256.Size]byte, entry](cmp.Or(p.opts.CacheSize, defaultCacheSize))
	if err != nil {
		return nil, fmt.Errorf("auth: VerifierOptions.CacheSize: %w", err)
	}
	return func(ctx context.Context, token string) (*transport.Principal, error) {
		digest, now := sha256.Sum256([]byte(token)), time.Now()
		if e, ok := cache.Get(digest); ok && now.Before(e.until) {
			return e.who, nil
		}
		who, err := verify(ctx, token)
		if err != nil {
			return nil, err
		}
		until := now.Add(ttl)
		if !who.Expiry.IsZero() && who.Expiry.Before(until) {
			until = who.Expiry
		}
		cache.Add(digest, entry{who, until})
		return who, nil
	}, nil
}
