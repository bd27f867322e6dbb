package auth

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
)

const (
	dpopAlg     = jose.ES256
	headerNonce = "Dpop-Nonce"
)

// addProof proves that the sender of req holds key (RFC 9449, 4.2). A token
// request has no access token yet.
func addProof(req *http.Request, key *jose.JSONWebKey, nonce, accessToken string) error {
	claims := map[string]any{
		"jti": rand.Text(),
		"htm": cmp.Or(req.Method, http.MethodGet),
		"htu": origin(req.URL) + cmp.Or(req.URL.EscapedPath(), "/"),
		"iat": time.Now().Unix(),
	}
	if nonce != "" {
		claims["nonce"] = nonce
	}
	if accessToken != "" {
		digest := sha256.Sum256([]byte(accessToken))
		claims["ath"] = base64.RawURLEncoding.EncodeToString(digest[:])
	}
	proof, err := signJWT(dpopAlg, key.Key, (&jose.SignerOptions{EmbedJWK: true}).WithType("dpop+jwt"), claims)
	req.Header.Set("DPoP", proof)
	return err
}

// A provingTransport adds a DPoP proof to token requests, if it has a key.
type provingTransport struct {
	base  http.RoundTripper
	key   *jose.JSONWebKey
	nonce string
}

func (t *provingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.key != nil {
		req = req.Clone(req.Context())
		if err := addProof(req, t.key, t.nonce, ""); err != nil {
			return nil, abandon(req, err)
		}
	}
	return t.base.RoundTrip(req)
}
