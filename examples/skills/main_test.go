package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/skills"
	"github.com/towpath-mcp/towpath/transport"
)

func TestServesItsSkill(t *testing.T) {
	for _, dir := range []string{"", "skills", "skills/release-notes"} {
		s, err := newServer(dir)
		require.NoError(t, err)
		c, err := client.Connect(t.Context(), &transport.InProcess{Handler: s}, nil)
		require.NoError(t, err)
		defer c.Close()
		source, err := skills.From(c, "handbook")
		require.NoError(t, err)
		skill, err := source.Get(t.Context(), "skill://release-notes/SKILL.md")
		require.NoError(t, err)
		loaded, err := source.Load(t.Context(), skill)
		require.NoError(t, err)
		template, err := loaded.ReadFile(t.Context(), "templates/notes.md")
		require.NoError(t, err)
		assert.Contains(t, string(template), "## Fixed")
	}
}
