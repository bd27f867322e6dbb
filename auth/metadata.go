package auth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/towpath-mcp/towpath/internal/codec"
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
	Name          string   `json:"resource_name,omitempty"`
	DPoPAlgs      []string `json:"dpop_signing_alg_values_supported,omitempty"`
	DPoPRequired  bool     `json:"dpop_bound_access_tokens_required,omitempty"`
}

func (m *resourceMetadata) complete() bool { return m.Resource != "" }

// issuerMetadata describes an authorization server (RFC 8414).
type issuerMetadata struct {
	Issuer            string   `json:"issuer"`
	AuthorizationURL  string   `json:"authorization_endpoint"`
	TokenURL          string   `json:"token_endpoint"`
	RegistrationURL   string   `json:"registration_endpoint"`
	IntrospectionURL  string   `json:"introspection_endpoint"`
	KeysURL           string   `json:"jwks_uri"`
	Scopes            []string `json:"scopes_supported"`
	GrantTypes        []string `json:"grant_types_supported"`
	PKCEMethods       []string `json:"code_challenge_methods_supported"`
	AuthMethods       []string `json:"token_endpoint_auth_methods_supported"`
	AuthAlgs          []string `json:"token_endpoint_auth_signing_alg_values_supported"`
	DPoPAlgs          []string `json:"dpop_signing_alg_values_supported"`
	SendsIssuer       bool     `json:"authorization_response_iss_parameter_supported"`
	ReadsClientIDURLs bool     `json:"client_id_metadata_document_supported"`
}

func (m *issuerMetadata) complete() bool { return m.Issuer != "" }

// findDocument returns the first document that the URLs give.
func findDocument[T any, P interface {
	*T
	complete() bool
}](ctx context.Context, client *http.Client, urls []string) (P, error) {
	var failure DiscoveryError
	for _, address := range urls {
		doc := P(new(T))
		err := getJSON(ctx, client, address, doc)
		if err == nil && doc.complete() {
			return doc, nil
		}
		if err == nil {
			err = errNotJSON
		}
		failure.Tried, failure.Errs = append(failure.Tried, address), append(failure.Errs, err)
	}
	return nil, &failure
}

// unpublished returns err as a DiscoveryError if it says that the document
// does not exist, and not merely that it could not be fetched just now.
func unpublished(err error) (*DiscoveryError, bool) {
	failure, ok := errors.AsType[*DiscoveryError](err)
	if !ok {
		return nil, false
	}
	for _, err := range failure.Errs {
		e, ok := errors.AsType[*statusError](err)
		gone := ok && e.status < 500 && e.status != http.StatusTooManyRequests && e.status != http.StatusRequestTimeout
		if !gone && !errors.Is(err, errNotJSON) {
			return nil, false
		}
	}
	return failure, true
}

// issuerMetadataURLs lists where an issuer's metadata may be, in the specification's order.
func issuerMetadataURLs(issuer *url.URL) []string {
	root, path := origin(issuer), basePath(issuer)
	urls := []string{root + oauthWellKnown + path, root + openIDWellKnown + path}
	if path != "" {
		urls = append(urls, root+path+openIDWellKnown)
	}
	return urls
}

// discoverIssuer fetches the metadata of the authorization server at address,
// which must call itself want.
func discoverIssuer(ctx context.Context, client *http.Client, address, want string) (*issuerMetadata, error) {
	u, err := parseSecureURL(address)
	if err != nil {
		return nil, fmt.Errorf("the issuer: %w", err)
	}
	meta, err := findDocument[issuerMetadata](ctx, client, issuerMetadataURLs(u))
	if err != nil {
		return nil, err
	}
	if meta.Issuer != want {
		return nil, &IssuerError{Want: want, Got: meta.Issuer}
	}
	return meta, nil
}

// documentHandler serves a JSON document that anyone, in any origin, may read.
func documentHandler(doc any) http.Handler {
	body := codec.MustMarshal(doc)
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
