package main

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

func connect(t *testing.T) *client.Client {
	outside := t.TempDir()
	dir := filepath.Join(outside, "root")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "sub"), 0o700))
	for name, text := range map[string]string{
		"../secret.txt": "needle",
		"a.txt":         "hay\r\nNeedle\r\nneedle",
		"binary":        "needle\x00",
		"sub/utf16.txt": "\xff\xfen\x00e\x00e\x00d\x00l\x00e\x00",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	if err := os.Symlink(outside, filepath.Join(dir, "link")); err != nil {
		t.Skipf("no symbolic links here: %v", err)
	}
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	c, err := client.Connect(t.Context(), &transport.InProcess{Handler: newServer(root)}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestSearch(t *testing.T) {
	c := connect(t)
	var searched []string
	watched := c.Using(client.CallOptions{Progress: func(_ context.Context, p mcp.Progress) { searched = append(searched, p.Message) }})
	hits, err := client.Call[Hits](t.Context(), watched, "search", map[string]any{"query": "needle"})
	require.NoError(t, err)
	assert.Equal(t, Hits{Hits: []Hit{{"a.txt", 3, "needle"}, {"sub/utf16.txt", 1, "needle"}}}, hits)
	assert.Equal(t, []string{"a.txt", "binary", "sub/utf16.txt"}, searched)

	hits, err = client.Call[Hits](t.Context(), c, "search", Query{Query: "needle", IgnoreCase: true, Limit: 1})
	require.NoError(t, err)
	assert.Equal(t, Hits{Hits: []Hit{{"a.txt", 2, "Needle"}}, Truncated: true}, hits)
}

func TestNothingOutsideTheRootIsRead(t *testing.T) {
	c := connect(t)
	for _, dir := range []string{"..", "sub/../..", "/", "link"} {
		_, err := client.Call[Hits](t.Context(), c, "search", Query{Query: "needle", Dir: dir, Limit: 10})
		assert.ErrorAs(t, err, new(*client.ToolError), dir)
	}
}

func TestCancellingStopsTheSearch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	reports := 0
	c := connect(t).Using(client.CallOptions{Progress: func(context.Context, mcp.Progress) { reports++; cancel() }})
	_, err := c.CallTool(ctx, "search", map[string]any{"query": "needle"})
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 1, reports)
}
