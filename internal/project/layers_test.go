// Package project tests the repository as a whole: its layers, its size and its docs.
package project

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../.."
	module = "github.com/towpath-mcp/towpath/"
)

// rows is the table in docs/architecture.md.
var rows = map[string]int{
	"jsonrpc": 1, "state": 1,
	"mcp":       2,
	"transport": 3,
	"server":    4, "client": 4, "legacy": 4, "auth": 4, "state/valkey": 4,
	"stdio": 5, "streamablehttp": 5, "ext/tasks": 5, "ext/skills": 5, "otelmcp": 5,
	"config": 6, "mcptest": 6, "state/statetest": 6,
}

type pkg struct {
	ImportPath, Name, Dir, Doc, Export string
	Imports, Deps                      []string
	GoFiles, IgnoredGoFiles            []string
}

func (p pkg) path() string { return strings.TrimPrefix(p.ImportPath, module) }

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func goList(t *testing.T, args ...string) (pkgs []pkg) {
	cmd := exec.Command("go", append([]string{"list", "-json"}, args...)...)
	cmd.Dir, cmd.Stderr = root, os.Stderr
	out, err := cmd.Output()
	require.NoError(t, err)
	for dec := json.NewDecoder(bytes.NewReader(out)); dec.More(); {
		var p pkg
		require.NoError(t, dec.Decode(&p))
		pkgs = append(pkgs, p)
	}
	return pkgs
}

func TestPackagesImportOnlyFromTheRowsAbove(t *testing.T) {
	seen := 0
	for _, p := range goList(t, "./...") {
		require.True(t, strings.HasPrefix(p.ImportPath, module), "no Go files may stand in the root")
		if isInternal(p.path()) || p.Name == "main" {
			continue
		}
		seen++
		require.Contains(t, rows, p.path())
		for _, dep := range p.Deps { // through internal packages too
			if row, public := rows[strings.TrimPrefix(dep, module)]; public {
				assert.Less(t, row, rows[p.path()], "%s imports %s", p.path(), dep)
			}
		}
	}
	assert.Len(t, rows, seen)
}

func TestWhatMustStayApart(t *testing.T) {
	for _, p := range goList(t, "./stdio", "./streamablehttp") {
		assert.NotContains(t, p.Deps, module+"server", p.path())
		assert.NotContains(t, p.Deps, module+"client", p.path())
	}
	for _, p := range goList(t, "./server", "./client", "./stdio", "./streamablehttp") {
		for _, heavy := range []string{"oauth2", "jose", "oidc", "valkey", "opentelemetry", "cobra", "yaml"} {
			assert.NotContains(t, strings.Join(p.Deps, " "), heavy, p.path())
		}
	}
}

func TestProgramsAndExtensionsUseThePublicAPI(t *testing.T) {
	for _, p := range goList(t, "./ext/...", "./otelmcp", "./cmd/...", "./examples/...", "./internal/conformance/...") {
		for _, imported := range p.Imports {
			assert.False(t, strings.HasPrefix(imported, module+"internal/"), "%s imports %s", p.path(), imported)
		}
	}
}

func TestPublicPackagesHaveADocCommentAndAnExample(t *testing.T) {
	for path := range rows {
		assert.NotEmpty(t, goList(t, "./"+path)[0].Doc, path)
		tests, err := filepath.Glob(filepath.Join(root, path, "*_test.go"))
		require.NoError(t, err)
		assert.True(t, slices.ContainsFunc(tests, func(file string) bool {
			return strings.Contains(readFile(t, file), "\nfunc Example")
		}), "%s has no Example", path)
	}
}

func TestFilesStaySmall(t *testing.T) {
	total := 0
	for _, p := range goList(t, "./...") {
		if p.Name == "main" || strings.HasPrefix(p.path(), "internal/e2e") || strings.HasPrefix(p.path(), "cmd/") {
			continue
		}
		for _, file := range append(p.GoFiles, p.IgnoredGoFiles...) {
			if !strings.HasSuffix(file, "_test.go") {
				lines := strings.Count(readFile(t, filepath.Join(p.Dir, file)), "\n")
				assert.LessOrEqual(t, lines, 600, "%s/%s", p.path(), file)
				total += lines
			}
		}
	}
	t.Logf("the library has %d lines", total)
}

func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}
