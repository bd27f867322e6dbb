package auth

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// How a client proves itself at the token endpoint.
const (
	authNone  = "none"
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
	authJWT   = "private_key_jwt"
)

// A Client is an application's identity at authorization servers. The first
// that applies is used: ID, MetadataURL, dynamic registration.
type Client struct {
	// ID is a pre-registered client id, and Secret its secret, if it has one.
	ID, Secret string
	// MetadataURL is where the application publishes its [ClientMetadata]. It
	// serves as the client id at authorization servers that read such documents.
	MetadataURL string
	// Key, with ID or MetadataURL, authenticates by private_key_jwt instead of a
	// secret. It is an RSA, ECDSA or Ed25519 key. KeyID names it in the key set
	// that the authorization server knows.
	Key   crypto.Signer
	KeyID string
	// Name is shown to the user of a dynamically registered client.
	Name string
}

func (c *Client) check() error {
	switch {
	case c.Secret != "" && (c.ID == "" || c.Key != nil):
		return errors.New("Client.Secret needs Client.ID, and excludes Client.Key")
	case c.Key != nil && c.ID == "" && c.MetadataURL == "":
		return errors.New("Client.Key needs Client.ID or Client.MetadataURL")
	case c.MetadataURL != "":
		return checkClientIDURL(c.MetadataURL)
	}
	return nil
}

func checkClientIDURL(address string) error {
	if u, err := parseURL(address); err != nil || u.Scheme != "https" || basePath(u) == "" {
		return errors.New("the URL of a client's metadata must be https and have a path")
	}
	return nil
}

// ClientMetadata describes an application to authorization servers.
type ClientMetadata struct {
	// ClientID is the https URL at which this document is served.
	ClientID string `json:"client_id,omitempty"`
	Name     string `json:"client_name"`
	// RedirectURIs lists each UserSignIn.RedirectURL in use. For the default
	// one, list "http://127.0.0.1/callback".
	RedirectURIs []string `json:"redirect_uris"`
	ClientURI    string   `json:"client_uri,omitempty"`
	LogoURI      string   `json:"logo_uri,omitempty"`
	// JWKSURI publishes the public half of Client.Key, if there is one.
	JWKSURI string `json:"jwks_uri,omitempty"`
	// GrantTypes defaults to authorization_code and refresh_token.
	GrantTypes []string `json:"grant_types"`
}

// clientDocument is ClientMetadata with what follows from it (RFC 7591).
type clientDocument struct {
	ClientMetadata
	ResponseTypes   []string `json:"response_types"`
	AuthMethod      string   `json:"token_endpoint_auth_method"`
	ApplicationType string   `json:"application_type"`
}

func (m ClientMetadata) document(authMethod string) clientDocument {
	doc := clientDocument{ClientMetadata: m, AuthMethod: authMethod, ApplicationType: "web"}
	if len(m.GrantTypes) == 0 {
		doc.GrantTypes = []string{grantCode, grantRefresh}
	}
	if slices.Contains(doc.GrantTypes, grantCode) {
		doc.ResponseTypes = []string{"code"}
	}
	for _, redirect := range m.RedirectURIs {
		if u, err := parseURL(redirect); err != nil || hostZone(u.Hostname()) == zoneLoopback {
			doc.ApplicationType = "native" // loopback, or a scheme of the application's own
		}
	}
	return doc
}

// ClientMetadataHandler serves m as a Client ID Metadata Document. Mount it at
// m.ClientID, and give that URL to the application as Client.MetadataURL.
func ClientMetadataHandler(m ClientMetadata) (http.Handler, error) {
	if err := checkClientIDURL(m.ClientID); err != nil {
		return nil, fmt.Errorf("auth: ClientMetadata.ClientID: %w", err)
	}
	if m.Name == "" || len(m.RedirectURIs) == 0 {
		return nil, errors.New("auth: ClientMetadata needs a Name and RedirectURIs")
	}
	if m.JWKSURI != "" {
		return documentHandler(m.document(authJWT)), nil
	}
	return documentHandler(m.document(authNone)), nil
}

// A registration is the client id that a grant was made to. All else is set only
// for a dynamic one: the secrets of a configured client are not stored.
type registration struct {
	ID           string `json:"client_id"`
	Secret       string `json:"client_secret,omitempty"`
	SecretExpiry int64  `json:"client_secret_expires_at,omitempty"`
	AuthMethod   string `json:"token_endpoint_auth_method,omitempty"`
	RedirectURL  string `json:"redirect_uri,omitempty"`
}

func (r registration) dynamic() bool { return r.RedirectURL != "" }

// configured returns the identity that needs no registration, if there is one.
func (a *authority) configured() (registration, error) {
	switch {
	case a.client.ID != "":
		return registration{ID: a.client.ID}, nil
	case a.client.MetadataURL != "" && a.ReadsClientIDURLs:
		return registration{ID: a.client.MetadataURL}, nil
	}
	return registration{}, fmt.Errorf("%w at %.300q; register it there, and set Client.ID and TransportOptions.Issuer", ErrNotRegistered, a.Issuer)
}

// identify returns the identity under which to sign in. known is an earlier registration.
func (a *authority) identify(ctx context.Context, redirectURL string, known registration) (registration, error) {
	reg, err := a.configured()
	if err == nil || a.RegistrationURL == "" {
		return reg, err
	}
	if known.RedirectURL == redirectURL && (known.SecretExpiry == 0 || time.Now().Unix() < known.SecretExpiry) {
		return known, nil
	}
	reg, failure := a.register(ctx, redirectURL)
	if failure == nil {
		return reg, nil
	}
	if _, refused := errors.AsType[*OAuthError](failure); refused {
		failure = fmt.Errorf("%w: %w", err, failure)
	}
	return reg, errors.Join(a.guessed, fmt.Errorf("registering at %.300q: %w", a.RegistrationURL, failure))
}

// register performs dynamic client registration. It names no scopes, which would
// limit later step-ups.
func (a *authority) register(ctx context.Context, redirectURL string) (registration, error) {
	m := ClientMetadata{Name: cmp.Or(a.client.Name, "MCP client"), RedirectURIs: []string{redirectURL}}
	if len(a.GrantTypes) > 0 && !slices.Contains(a.GrantTypes, grantRefresh) {
		m.GrantTypes = []string{grantCode}
	}
	body := codec.MustMarshal(m.document(firstSupported(a.AuthMethods, authNone, authBasic, authPost)))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.RegistrationURL, bytes.NewReader(body))
	if err != nil {
		return registration{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	var reg registration
	err = doJSON(newClient(a.fence, fetchTimeout), req, &reg)
	if e, ok := errors.AsType[*statusError](err); ok {
		var refusal struct {
			Code        string `json:"error"`
			Description string `json:"error_description"`
		}
		_ = codec.Unmarshal(e.body, &refusal) // the status alone will do
		return reg, &OAuthError{Status: e.status, Code: refusal.Code, Description: refusal.Description}
	}
	if err == nil && reg.ID == "" {
		err = errNotJSON
	}
	reg.RedirectURL = redirectURL
	return reg, err
}

// firstSupported returns the first of ours that a server lists, or else our first.
func firstSupported[S ~string](listed []string, ours ...S) S {
	for _, choice := range ours {
		if slices.Contains(listed, string(choice)) {
			return choice
		}
	}
	return ours[0]
}
