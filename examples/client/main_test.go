package main

import (
	"context"
	"errors"
	"log"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/mcptest"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/stdio"
)

// TestMain lets the test binary stand in for a server's command.
func TestMain(m *testing.M) {
	if !slices.Contains(os.Args, "serve-stdio") {
		os.Exit(m.Run())
	}
	if err := stdio.Serve(context.Background(), newServer(), nil); err != nil {
		log.Fatal(err)
	}
}

func newServer() *server.Server {
	type greeting struct {
		Name string `json:"name"`
	}
	s := server.New("greeter", "1", nil)
	server.AddTool(s, mcp.Tool{Name: "greet", Description: "Say \x1b[31mhello"}, func(_ context.Context, in greeting) (string, error) {
		if in.Name == "" {
			return "", errors.New("nobody to greet")
		}
		return "hello " + in.Name, nil
	})
	return s
}

func TestListsAndCalls(t *testing.T) {
	const listing = "\"greeter\" speaks 2026-07-28 and has these tools:\n  \"greet\": \"Say \\x1b[31mhello\"\n"
	for _, target := range [][]string{{mcptest.ServeHTTP(t, newServer(), nil) + "/mcp"}, {os.Args[0], "serve-stdio"}} {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out, target, "greet", `{"name":"Ada"}`))
		assert.Equal(t, listing+"greet answers \"hello Ada\"\n", out.String())
	}
}

func TestFailures(t *testing.T) {
	url := []string{mcptest.ServeHTTP(t, newServer(), nil) + "/mcp"}
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, url, "", ""))
	assert.NotContains(t, out.String(), "answers")
	assert.ErrorContains(t, run(t.Context(), &out, nil, "", ""), "usage")
	assert.ErrorContains(t, run(t.Context(), &out, []string{t.TempDir() + "/missing"}, "", ""), "connecting")
	assert.ErrorContains(t, run(t.Context(), &out, url, "greet", `{"name":""}`), "nobody to greet")
	assert.ErrorContains(t, run(t.Context(), &out, url, "greet", `{`), "arguments")
}
