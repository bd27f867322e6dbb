package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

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

const (
	errExpired   = tokenError("the token has expired")
	errOtherKind = tokenError("the token is not an access token")
)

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
	basic := basicCredentials(clientID, clientSecret)
	return p.verifier(func(ctx context.Context, token string) (claims map[string]any, err error) {
		header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Authorization": {"Basic " + basic}}
		form := url.Values{"token": {token}, "token_type_hint": {"access_token"}}
		err = p.fetch(ctx, func(m issuerMetadata) string { return m.IntrospectionURL }, header, form.Encode(), &claims)
		switch active, answered := claims["active"].(bool); {
		case err != nil || !answered:
			return nil, fmt.Errorf("introspecting at %s: %w", issuer, redactRefusal(cmp.Or(err, errNotJSON), basic, token, clientSecret))
		case !active:
			return nil, tokenError("the token is not active")
		case claims["iss"] == nil: // who answers is proof enough
			claims["iss"] = issuer
		}
		return claims, nil
	}), nil
}

const (
	cacheSize       = 10_000 // tokens; any more are only verified more often
	defaultCacheTTL = 30 * time.Second
	// providerTimeout is short, since a caller's request waits for the provider.
	providerTimeout = 10 * time.Second
	// clockSkew is how far the issuer's clock may be ahead.
	clockSkew = time.Minute
)

var (
	// otherKind is how Keycloak, Cognito and others mark ID and refresh tokens.
	otherKind  = regexp.MustCompile(`(?i)^(id|refresh|offline)(.token)?$`)
	userClaims = []string{"sub", "username", "user_name", "preferred_username", "email", "sid"}
)

// VerifierOptions configures [JWTVerifier] and [IntrospectionVerifier].
type VerifierOptions struct {
	// URL is the issuer's key set or introspection endpoint. By default it is read
	// from the issuer's metadata. Only here may it be plain http, as inside a cluster.
	URL string
	// Base reaches the issuer. The default is [http.DefaultTransport].
	Base http.RoundTripper
	// CacheTTL is how long a verified token is accepted without another check,
	// though never past its expiry. The default is 30 s; negative turns the cache off.
	CacheTTL time.Duration
}

// A provider is the issuer whose tokens a verifier accepts.
type provider struct {
	issuer, audience string
	opts             VerifierOptions
	discovered       atomic.Value // the endpoint, while it works
}

func newProvider(issuer, audience string, opts *VerifierOptions) (*provider, error) {
	p := &provider{issuer: issuer, audience: audience, opts: *cmp.Or(opts, &VerifierOptions{})}
	if issuer == "" || audience == "" {
		return nil, errors.New("auth: a verifier needs an issuer and an audience")
	}
	if _, err := parseSecureURL(issuer); err != nil && p.opts.URL == "" {
		return nil, fmt.Errorf("auth: the issuer: %w", err)
	}
	return p, nil
}

// fetch is fetchJSON at the configured URL, or else at the one that pick takes from the metadata.
func (p *provider) fetch(ctx context.Context, pick func(issuerMetadata) string, header http.Header, body string, v any) error {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	address, _ := p.discovered.Load().(string)
	if address = cmp.Or(p.opts.URL, address); address == "" {
		meta, err := discoverIssuer(ctx, p.opts.Base, p.issuer, p.issuer)
		if err != nil {
			return err
		}
		if address = pick(meta); originOf(address) == "" {
			return errors.New("the issuer's metadata names no https endpoint for this; set VerifierOptions.URL")
		}
	}
	err := fetchJSON(ctx, p.opts.Base, address, header, body, v)
	if _, moved := refused(err); moved {
		address = ""
	}
	p.discovered.Store(address)
	return err
}

// verifier judges the claims that read finds to be the issuer's word on a token.
// It remembers only what it accepts, so bad tokens cannot push good ones out.
func (p *provider) verifier(read func(context.Context, string) (map[string]any, error)) Verifier {
	type entry struct {
		who   *transport.Principal
		until time.Time
	}
	cache, _ := lru.New[[sha256.Size]byte, entry](cacheSize) // the size is positive
	return func(ctx context.Context, token string) (*transport.Principal, error) {
		digest, now := sha256.Sum256([]byte(token)), time.Now()
		if e, ok := cache.Get(digest); ok && now.Before(e.until) && !passed(e.who.Expiry) {
			return e.who, nil
		}
		claims, err := read(ctx, token)
		if err != nil {
			return nil, err
		}
		who, err := p.principal(claims)
		if err == nil {
			cache.Add(digest, entry{who, now.Add(cmp.Or(p.opts.CacheTTL, defaultCacheTTL))})
		}
		return who, err
	}
}

func (p *provider) principal(claims map[string]any) (*transport.Principal, error) {
	text := func(name string) string { s, _ := claims[name].(string); return s }
	who := &transport.Principal{
		Issuer: text("iss"), Subject: text("sub"), Expiry: claimTime(claims["exp"]), Claims: claims,
		ClientID: cmp.Or(text("client_id"), text("azp"), text("cid")), // RFC 9068, OpenID Connect, Okta
		Scopes:   strings.Fields(strings.Join(append(claimList(claims["scope"]), claimList(claims["scp"])...), " ")),
	}
	isOurs := func(aud string) bool { return canonical(aud) == canonical(p.audience) }
	has := func(name string) bool { return claims[name] != nil }
	switch {
	case who.Issuer != p.issuer:
		return nil, tokenError("the token is from another issuer")
	case !slices.ContainsFunc(claimList(claims["aud"]), isOurs):
		return nil, tokenError("the token is for another audience")
	case slices.ContainsFunc([]string{text("typ"), text("token_use"), text("token_type")}, otherKind.MatchString):
		return nil, errOtherKind
	case who.Subject == "" && slices.ContainsFunc(userClaims, has): // all users of a client would be one principal
		return nil, tokenError("the token is a user's, but has no sub that is a string")
	case passed(who.Expiry):
		return nil, errExpired
	case time.Until(claimTime(claims["nbf"])) > clockSkew:
		return nil, tokenError("the token is not valid yet")
	case claims["cnf"] != nil: // taking it as a bearer token would undo the binding (RFC 9449, 7.2)
		return nil, tokenError("the token is bound to a key, and this server takes only bearer tokens")
	}
	return who, nil
}

// canonical spells an audience so that the case of its host, a default port and
// a final slash make no difference. Issuers and clients differ on those.
func canonical(audience string) string {
	if u, err := parseSecureURL(audience); err == nil && u.RawQuery == "" {
		return origin(u) + basePath(u)
	}
	return audience
}

// claimTime reads a claim in seconds. For anything else it returns the zero time.
func claimTime(claim any) time.Time {
	if seconds, ok := claim.(float64); ok {
		return time.Unix(int64(min(max(seconds, 0), 1<<40)), 0)
	}
	return time.Time{}
}

// claimList reads a claim that is a string or an array of strings.
func claimList(claim any) (list []string) {
	items, _ := claim.([]any)
	for _, item := range append(slices.Clip(items), claim) {
		if s, ok := item.(string); ok {
			list = append(list, s)
		}
	}
	return list
}
