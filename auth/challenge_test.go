package auth

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"
)

func FuzzChallenge(f *testing.F) {
	for _, seed := range []string{
		`Bearer error="insufficient_scope", scope="a b", resource_metadata="https://h/m"`,
		`Basic YQ==, DPoP algs="ES256" error=use_dpop_nonce`, `Bearer realm="\`, `=,"`, `x", scope="admin`, "\xff\\\"",
		strings.Repeat("Bearer scope=a,", 200),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c := challengeIn(http.StatusUnauthorized, http.Header{headerChallenge: {text}}); c != nil {
			assert.True(t, text == "" || c.bearer || c.dpop)
			assert.Equal(t, strings.Fields(strings.Join(c.scopes, " ")), append([]string{}, c.scopes...))
		}
		if !httpguts.ValidHeaderFieldValue(text) {
			return
		}
		// Any text that we put in a challenge stays text.
		line := bearerChallenge("error_description", text, "scope", "read")
		c := challengeIn(http.StatusUnauthorized, http.Header{headerChallenge: {line}})
		require.Equal(t, &challenge{description: text, scopes: []string{"read"}, bearer: true}, c)
	})
}
