package auth

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

const maxTokenBytes = 32 << 10

// GuardOptions configures a [Guard].
type GuardOptions struct {
	// Verifier checks tokens. The default is [JWTVerifier] for the guard's
	// issuer, with its resource as the audience.
	Verifier Verifier
	// Scopes are required of every request, and are what clients ask for at
	// first. Scopes for one tool, prompt or resource are declared with it.
	Scopes []string
	// ImpliedScopes maps a scope to the narrower ones that it includes, such as
	// "admin" to "write" and "write" to "read". Principals get those too.
	ImpliedScopes map[string][]string
	// Name is how the metadata presents the server to people.
	Name string
	// Logger hears of a provider that cannot be reached and, at debug level,
	// why a token was refused. The default is [slog.Default].
	Logger *slog.Logger
}

// A Guard lets only requests with a valid access token through.
type Guard struct {
	opts         GuardOptions
	metadata     http.Handler
	metadataPath string   // unescaped; empty without an issuer
	pointer      []string // the challenge parameter that leads to the metadata, if any
}

// NewGuard returns a guard that accepts the issuer's tokens for resource, which
// is the URL by which clients reach this server. It contacts nobody until the
// first token arrives.
//
// With a Verifier that needs no authorization server, such as [StaticVerifier],
// issuer and resource may be empty. No metadata is published then.
func NewGuard(issuer, resource string, opts *GuardOptions) (*Guard, error) {
	g := &Guard{metadata: http.NotFoundHandler()}
	if opts != nil {
		g.opts = *opts
	}
	g.opts.Logger = cmp.Or(g.opts.Logger, slog.Default())
	for _, scope := range g.opts.Scopes {
		if scope == "" || strings.ContainsFunc(scope, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
			return nil, fmt.Errorf("auth: GuardOptions.Scopes: %q is not one OAuth scope", scope)
		}
	}
	if issuer == "" && g.opts.Verifier != nil {
		return g, nil
	}
	if _, err := parseSecureURL(issuer); err != nil {
		return nil, fmt.Errorf("auth: the issuer: %w", err)
	}
	u, err := parseSecureURL(resource)
	if err != nil {
		return nil, fmt.Errorf("auth: the resource: %w", err)
	}
	g.metadataPath = resourceWellKnown + strings.TrimSuffix(u.Path, "/")
	g.pointer = []string{param("resource_metadata", origin(u)+resourceWellKnown+basePath(u))}
	g.metadata = documentHandler(resourceMetadata{
		Resource: resource, Issuers: []string{issuer}, Scopes: g.opts.Scopes,
		BearerMethods: []string{"header"}, Name: g.opts.Name,
	})
	if g.opts.Verifier == nil {
		if g.opts.Verifier, err = JWTVerifier(issuer, resource, nil); err != nil {
			return nil, err
		}
	}
	return g, nil
}

// Metadata serves the protected resource metadata. A router that sends only the
// MCP endpoint through [Guard.Protect] must mount it at [Guard.MetadataPath].
func (g *Guard) Metadata() http.Handler { return g.metadata }

// MetadataPath is where clients look for the metadata, such as
// /.well-known/oauth-protected-resource/mcp.
func (g *Guard) MetadataPath() string { return cmp.Or(g.metadataPath, resourceWellKnown) }

// Protect returns a handler that serves the metadata to anyone, and passes any
// other request to next if its token is valid. There,
// [transport.PrincipalFrom] tells who is calling.
func (g *Guard) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Some clients of the 2025 revisions look only at the root.
		if path := strings.TrimSuffix(r.URL.Path, "/"); path == g.MetadataPath() || path == resourceWellKnown {
			g.metadata.ServeHTTP(w, r)
			return
		}
		if p := g.admit(w, r); p != nil {
			next.ServeHTTP(g.pointing(w), r.WithContext(transport.ContextWithPrincipal(r.Context(), p)))
		}
	})
}

// admit returns the request's principal, or answers the request and returns nil.
func (g *Guard) admit(w http.ResponseWriter, r *http.Request) *transport.Principal {
	values := r.Header["Authorization"]
	if len(values) > 1 {
		g.refuse(w, http.StatusBadRequest, "invalid_request", "more than one Authorization header")
		return nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		g.refuse(w, http.StatusUnauthorized, "", "a bearer token is required")
		return nil
	}
	token = strings.TrimLeft(token, " ")
	p, err := g.verify(r, token)
	switch {
	case errors.Is(err, ErrInvalidToken):
		g.opts.Logger.DebugContext(r.Context(), "refused a token", "reason", redact(err.Error(), token))
		// Only our own reasons are known to be fit for the caller's eyes.
		reason, _ := errors.AsType[tokenError](err)
		g.refuse(w, http.StatusUnauthorized, "invalid_token", cmp.Or(string(reason), "the token is not valid"))
	case err != nil:
		if r.Context().Err() == nil {
			g.opts.Logger.ErrorContext(r.Context(), "cannot verify tokens", "error", redact(err.Error(), token))
		}
		w.Header().Set("Retry-After", "2")
		http.Error(w, "tokens cannot be verified at the moment", http.StatusServiceUnavailable)
	case !p.HasScopes(g.opts.Scopes...):
		g.refuse(w, http.StatusForbidden, "insufficient_scope", "the token lacks a required scope")
	default:
		return p
	}
	return nil
}

// verify runs the verifier, and checks what any verifier could get wrong.
func (g *Guard) verify(r *http.Request, token string) (*transport.Principal, error) {
	if token == "" || len(token) > maxTokenBytes {
		return nil, tokenError("the token is empty or too long")
	}
	p, err := g.opts.Verifier(r.Context(), token)
	switch {
	case err != nil:
		return nil, err
	case p == nil:
		return nil, ErrInvalidToken
	case p.Subject == "" && p.ClientID == "":
		// All such callers would share each other's sessions and handles.
		return nil, errors.New("the verifier returned a principal with neither Subject nor ClientID")
	case !p.Expiry.IsZero() && !time.Now().Before(p.Expiry):
		return nil, errExpired
	}
	return g.widen(p), nil
}

// widen adds the scopes that p's own imply. The verifier may share p, so it is copied.
func (g *Guard) widen(p *transport.Principal) *transport.Principal {
	if len(g.opts.ImpliedScopes) == 0 {
		return p
	}
	wide := *p
	wide.Scopes = slices.Clip(p.Scopes)
	for i := 0; i < len(wide.Scopes); i++ {
		for _, implied := range g.opts.ImpliedScopes[wide.Scopes[i]] {
			if !slices.Contains(wide.Scopes, implied) {
				wide.Scopes = append(wide.Scopes, implied)
			}
		}
	}
	return &wide
}

// refuse sends a challenge. A request with no token gets no error code (RFC 6750, 3.1).
func (g *Guard) refuse(w http.ResponseWriter, status int, code, description string) {
	line := "Bearer"
	if code != "" {
		line = addParams(line, param("error", code), param("error_description", description))
	}
	if len(g.opts.Scopes) > 0 {
		line = addParams(line, param("scope", strings.Join(g.opts.Scopes, " ")))
	}
	w.Header().Set(headerChallenge, addParams(line, g.pointer...))
	http.Error(w, description, status)
}

// pointing wraps w so that the handler's own challenges lead to the metadata too.
func (g *Guard) pointing(w http.ResponseWriter) http.ResponseWriter {
	if _, ok := w.(http.Flusher); ok {
		return &flushingWriter{pointingWriter{w, g}}
	}
	return &pointingWriter{w, g}
}

type pointingWriter struct {
	http.ResponseWriter
	guard *Guard
}

func (w *pointingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *pointingWriter) WriteHeader(status int) {
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		lines := w.Header()[headerChallenge]
		for i, line := range lines {
			if c := parseChallenges(line); len(c) == 1 && c[0].scheme == "bearer" && c[0].params["resource_metadata"] == "" {
				lines[i] = addParams(line, w.guard.pointer...)
			}
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

// A flushingWriter keeps http.Flusher for handlers that ask for it by type.
type flushingWriter struct{ pointingWriter }

func (w *flushingWriter) Flush() { _ = w.FlushError() } // Flusher cannot report it

func (w *flushingWriter) FlushError() error {
	return http.NewResponseController(w.ResponseWriter).Flush()
}
