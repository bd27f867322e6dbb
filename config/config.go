// Package config reads the files in which hosts keep their MCP servers: those of
// Claude Desktop, Claude Code, VS Code, Cursor, Gemini CLI and IBM Bob.
//
// [Load] gives a transport for each entry and starts nothing. [Connect] reaches
// many servers at once. An entry can run any command and send any variable to
// any URL, so connect only to those of a file that the user trusts.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 64 << 20

// Options say what a file's variables stand for.
type Options struct {
	// WorkspaceFolder is ${workspaceFolder}, where commands run and relative paths
	// start. The default is the project that the file belongs to, or else the
	// working directory.
	WorkspaceFolder string
	// Input gives ${input:id}. Once it has, it is not asked for that id again.
	// If it is nil, an input has the default that the file gives it.
	Input func(server string, input Input) (string, error)
}

// An Input is a value that a file leaves to the user, such as an API key.
type Input struct {
	ID, Description, Default string
	Password                 bool
}

// Load returns the servers of a file, in its order. A broken entry fails only
// itself: see [Server.Err]. opts may be nil.
func Load(path string, opts *Options) (_ []Server, err error) {
	f := &file{Options: *cmp.Or(opts, new(Options)), path: path, answers: map[string]string{}}
	if f.text, err = readText(path); err != nil {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if f.WorkspaceFolder, err = filepath.Abs(cmp.Or(f.WorkspaceFolder, projectOf(path))); err != nil {
		return nil, err
	}
	f.gemini = filepath.Base(filepath.Dir(path)) == ".gemini"
	return f.servers()
}

// projectOf returns the project that a file belongs to, or "." for a user's own file.
func projectOf(path string) string {
	dir := filepath.Dir(path)
	home, _ := os.UserHomeDir() // with none, no file is in it
	hosts := []string{".vscode", ".cursor", ".gemini", ".bob", ".devcontainer"}
	switch {
	case filepath.Base(path) == ".mcp.json" || filepath.Ext(path) == ".code-workspace":
		return dir
	case slices.Contains(hosts, filepath.Base(dir)) && filepath.Dir(dir) != home:
		return filepath.Dir(dir)
	}
	return "."
}

func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(encoding.UTF8Validator)), maxFileBytes+1))
	switch {
	case errors.Is(err, encoding.ErrInvalidUTF8):
		return nil, fmt.Errorf("%s:%d: the text is not UTF-8; save the file as that", path, 1+bytes.Count(text, []byte("\n")))
	case len(text) > maxFileBytes:
		return nil, fmt.Errorf("%s: the file is longer than %d bytes", path, maxFileBytes)
	}
	return text, err
}
