package auth_test

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/oauth2"
)

type object = map[string]any

// An issuer is a strict authorization server: it checks PKCE, and rotates refresh tokens.
// Tests set its fields only between requests.
type issuer struct {
	url      string
	metadata object
	at       string // the path of the metadata
	keys     []jose.JSONWebKey
	ttl      time.Duration
	withheld string // a scope that is never granted
	// before sees each request first, and reports whether it has answered.
	before func(http.ResponseWriter, *http.Request) bool

	mu            sync.Mutex
	grants        map[string]url.Values // by code and refresh token
	signIns       []url.Values
	tokenRequests []*http.Request
	registrations []object
}

func newIssuer(address string) *issuer {
	u, _ := url.Parse(address)
	root := u.Scheme + "://" + u.Host
	return &issuer{
		url: address, at: "/.well-known/oauth-authorization-server" + u.Path, ttl: time.Hour,
		keys: []jose.JSONWebKey{newKey("k1")}, grants: map[string]url.Values{},
		metadata: object{
			"issuer": address, "authorization_endpoint": root + "/authorize", "token_endpoint": root + "/token",
			"registration_endpoint": root + "/register", "jwks_uri": root + "/keys", "introspection_endpoint": root + "/introspect",
			"code_challenge_methods_supported": []string{"S256"}, "authorization_response_iss_parameter_supported": true,
		},
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey(id string) jose.JSONWebKey {
	return jose.JSONWebKey{Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: id, Algorithm: "ES256"}
}

func sign(key jose.JSONWebKey, typ jose.ContentType, claims object) string {
	opts := new(jose.SignerOptions).WithType(typ)
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, opts))
	return must(jwt.Signed(signer).Claims(claims).Serialize())
}

// with returns a copy of o with changes, where nil removes a member.
func with(o, changes object) object {
	o = maps.Clone(o)
	maps.Copy(o, changes)
	maps.DeleteFunc(o, func(_ string, v any) bool { return v == nil })
	return o
}

func (s *issuer) claims(changes object) object {
	return with(object{
		"iss": s.url, "aud": serverURL, "sub": "alice", "scope": "read", "exp": time.Now().Add(s.ttl).Unix(), "jti": rand.Text(),
	}, changes)
}

func (s *issuer) token(changes object) string { return sign(s.keys[0], "at+jwt", s.claims(changes)) }

func reply(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(must(json.Marshal(v)))
}

// answer makes the issuer give a fixed answer at a path.
func (s *issuer) answer(path string, status int, v any) {
	s.before = func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == path {
			reply(w, status, v)
		}
		return r.URL.Path == path
	}
}

func (s *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseForm()
	if s.before != nil && s.before(w, r) {
		return
	}
	reply(s.route(w, r))
}

func (s *issuer) route(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, int, any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r.URL.Path {
	case s.at:
		return w, http.StatusOK, s.metadata
	case "/keys":
		keys := []any{object{"kty": "of the future"}}
		for _, key := range s.keys {
			keys = append(keys, key.Public())
		}
		return w, http.StatusOK, object{"keys": keys}
	case "/register":
		var client object
		_ = json.NewDecoder(r.Body).Decode(&client)
		s.registrations = append(s.registrations, client)
		return w, http.StatusCreated, object{"client_id": fmt.Sprint("dynamic-", len(s.registrations))}
	case "/token":
		s.tokenRequests = append(s.tokenRequests, r)
		if tokens := s.redeem(r); tokens != nil {
			return w, http.StatusOK, tokens
		}
		return w, http.StatusBadRequest, object{"error": "invalid_grant"}
	}
	return w, http.StatusNotFound, nil
}

func (s *issuer) redeem(r *http.Request) object {
	form, tokens := r.PostForm, object{"token_type": "bearer", "expires_in": s.ttl.Seconds()}
	grant := form
	if once := cmp.Or(form.Get("code"), form.Get("refresh_token")); once != "" {
		grant = s.grants[once]
		delete(s.grants, once)
		proven := !form.Has("code") || form.Get("redirect_uri") == grant.Get("redirect_uri") &&
			oauth2.S256ChallengeFromVerifier(form.Get("code_verifier")) == grant.Get("code_challenge")
		if grant == nil || !proven || form.Get("resource") != grant.Get("resource") {
			return nil
		}
		refresh := "refresh-" + rand.Text()
		s.grants[refresh], tokens["refresh_token"] = grant, refresh
	}
	if r.Header.Get("DPoP") != "" {
		tokens["token_type"] = "DPoP"
	}
	granted := slices.DeleteFunc(strings.Fields(grant.Get("scope")), func(scope string) bool { return scope == s.withheld })
	tokens["scope"] = strings.Join(granted, " ")
	tokens["access_token"] = s.token(object{"aud": form.Get("resource"), "scope": tokens["scope"]})
	return tokens
}

// approve is a user who agrees at once. It is a UserSignIn.Prompt.
func (s *issuer) approve(_ context.Context, authURL string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	query, code := must(url.Parse(authURL)).Query(), "code-"+rand.Text()
	s.grants[code], s.signIns = query, append(s.signIns, query)
	return query.Get("redirect_uri") + "?" + url.Values{"code": {code}, "state": {query.Get("state")}, "iss": {s.url}}.Encode(), nil
}

// asked returns one parameter of each sign-in.
func (s *issuer) asked(name string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, query := range s.signIns {
		values = append(values, query.Get(name))
	}
	return values
}

// sent returns one parameter of each token request.
func (s *issuer) sent(name string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.tokenRequests {
		values = append(values, r.PostForm.Get(name))
	}
	return values
}
