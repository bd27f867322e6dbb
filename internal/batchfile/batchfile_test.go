package batchfile_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/batchfile"
)

func TestArgumentsStayText(t *testing.T) {
	assert.True(t, batchfile.Is(`C:\node\NPX.CMD`))
	assert.True(t, batchfile.Is(`C:\node\npx.cmd. .`))
	assert.False(t, batchfile.Is(`C:\node\node.exe`))
	for arg, want := range map[string]string{
		"@scope/pkg": "@scope/pkg", "a b": `"a b"`, "a&b": `"a&b"`, "": `""`, "!x!^": `"!x!^"`, `C:\a b\`: `"C:\a b\\"`,
	} {
		line, err := batchfile.CommandLine(`C:\n\npx.cmd`, []string{arg})
		require.NoError(t, err)
		assert.Equal(t, `cmd.exe /d /v:off /s /c ""C:\n\npx.cmd" `+want+`"`, line)
	}
	for _, arg := range []string{`secret"`, "%secret%", "secret\n"} {
		_, err := batchfile.CommandLine("npx.cmd", []string{arg})
		require.ErrorContains(t, err, "word 2")
		assert.NotContains(t, err.Error(), "secret")
	}
}
