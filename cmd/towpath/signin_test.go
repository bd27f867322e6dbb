package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProtectedExample(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	url := sh.start("protected", "-http", "127.0.0.1:0").stderr.await(servedURL)
	const hint = `run "towpath login"`

	assert.NotContains(t, sh.fails(exitUnauthorized, hint, "call", url, "whoami").stderr, "Sign in at", "no terminal, no browser")
	sh.fails(exitUnauthorized, "401", "tools", url, "-H", "Authorization: Bearer forged")
	probed := sh.fails(exitUnauthorized, hint, "probe", url).stdout
	assert.Regexp(t, `auth +required: HTTP 401.*resource_metadata`, probed)
	assert.NotContains(t, probed, "cannot sign in")

	sh.ok("login", url)
	assert.Equal(t, "demo: notes:read\n", sh.ok("call", url, "whoami"))
	assert.Regexp(t, `streamable-http +2026-07-28`, sh.ok("probe", url))
	sh.fails(exitUnauthorized, hint, "call", url, "add-note", "text=a")
	sh.ok("login", url, "--scope", "notes:write")
	assert.Equal(t, "saved: a\n", sh.ok("call", url, "add-note", "text=a"))
	assert.Equal(t, "a\n", sh.ok("call", "list-notes", "--", bin("towpath"), "bridge", url))
	assert.NotContains(t, sh.run("call", url, "whoami", "--trace").stderr, "eyJ", "the start of any JWT")

	sh.ok("logout", url)
	sh.fails(exitUnauthorized, hint, "call", url, "whoami")
}
