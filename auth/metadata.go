package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

const (
	resourceWellKnown = "/.well-known/oauth-protected-resource"
	oauthWellKnown    = "/.well-known/oauth-authorization-server"
	openIDWellKnown   = "/.well-known/openid-configuration"
)

// resourceMetadata describes a protected resource (RFC 9728).
type resourceMetadata struct {
	Resource      string   `json:"resource"`
	Issuers       []string `json:"authorization_servers"`
	Scopes        []string `json:"scopes_supported,omitempty"`
	BearerMethods []string `json:"bearer_methods_supported,omitempty"`
	DPoPAlgs      []string `json:"dpop_signing_alg_values_supported,omitempty"`
	DPoPRequired  bool     `json:"dpop_bound_access_tokens_required,omitempty"`
}

func (m resourceMetadata) complete() bool { return m.Resource != "" }

// issuerMetadata describes an authorization server (RFC 8414).
type issuerMetadata struct {
	Issuer            string   `json:"issuer"`
	AuthorizationURL  string   `json:"authorization_endpoint"`
	TokenURL          string   `json:"token_endpoint"`
	RegistrationURL   string   `json:"registration_endpoint"`
	IntrospectionURL  string   `json:"introspection_endpoint"`
	KeysURL           string   `json:"jwks_uri"`
	ScopesSupported   []string `json:"scopes_supported"`
	GrantTypes        []string `json:"grant_types_supported"`
	PKCEMethods       []string `json:"code_challenge_methods_supported"`
	AuthMethods       []string `json:"token_endpoint_auth_methods_supported"`
	AuthAlgs          []string `json:"token_endpoint_auth_signing_alg_values_supported"`
	DPoPAlgs          []string `json:"dpop_signing_alg_values_supported"`
	SendsIssuer       bool     `json:"authorization_response_iss_parameter_supported"`
	ReadsClientIDURLs bool     `json:"client_id_metadata_document_supported"`
}

func (m issuerMetadata) complete() bool { return m.Issuer != "" }

// errUnpublished means that a document does not exist, and not merely that it
// could not be fetched just now.
var errUnpublished = errors.New("no OAuth metadata is published")

// findDocument returns the first document that the URLs give. Its error lists them all.
func findDocument[T interface{ complete() bool }](ctx context.Context, base http.RoundTripper, urls ...string) (T, error) {
	summary, tried := errUnpublished, []error{}
	for _, address := range slices.Compact(urls) {
		var doc T
		err := fetchJSON(ctx, base, address, nil, "", &doc)
		if err == nil && doc.complete() {
			return doc, nil
		}
		err = cmp.Or(err, errNotJSON)
		if _, absent := refused(err); !absent && !errors.Is(err, errNotJSON) {
			summary = errors.New("the OAuth metadata cannot be fetched")
		}
		tried = append(tried, fmt.Errorf("%.300q: %w", address, err))
	}
	return *new(T), fmt.Errorf("%w; tried:\n%w", summary, errors.Join(tried...))
}

// discoverIssuer fetches the metadata of the authorization server at address,
// which must call itself want. The order is the specification's.
func discoverIssuer(ctx context.Context, base http.RoundTripper, address, want string) (meta issuerMetadata, err error) {
	u, err := parseSecureURL(address)
	if err != nil {
		return meta, fmt.Errorf("the issuer: %w", err)
	}
	root, path := origin(u), basePath(u)
	meta, err = findDocument[issuerMetadata](ctx, base, root+oauthWellKnown+path, root+openIDWellKnown+path, root+path+openIDWellKnown)
	if err == nil && meta.Issuer != want {
		err = issuerError(meta.Issuer, want)
	}
	return meta, err
}

// documentHandler serves a JSON document that anyone, in any origin, may read.
func documentHandler(body []byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Access-Control-Allow-Origin", "*")
		switch r.Method {
		case http.MethodGet, http.MethodHead:
			h.Set("Content-Type", "application/json")
			h.Set("Cache-Control", "max-age=300")
			_, _ = w.Write(body) // the reader has gone
		case http.MethodOptions:
			h.Set("Access-Control-Allow-Headers", "*")
			w.WriteHeader(http.StatusNoContent)
		default:
			h.Set("Allow", "GET, HEAD, OPTIONS")
			http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
		}
	})
}
