package auth

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	dpopAlg     = jose.ES256
	headerNonce = "Dpop-Nonce"
)

// newDPoPKey makes the key of one grant. It is stored with the tokens, since
// the refresh token is bound to it too.
func newDPoPKey() (*jose.JSONWebKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &jose.JSONWebKey{Key: key}, err
}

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
	opts := (&jose.SignerOptions{EmbedJWK: true}).WithType("dpop+jwt")
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: dpopAlg, Key: key.Key}, opts)
	if err != nil {
		return fmt.Errorf("the DPoP key: %w", err)
	}
	proof, err := jwt.Signed(signer).Claims(claims).Serialize()
	req.Header.Set("DPoP", proof)
	return err
}
