package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// reference matches $NAME, or ${…} with perhaps another in its default.
var reference = regexp.MustCompile(`\$[A-Za-z_]\w*|\$\{(?:[^{}]|\{[^{}]*\})*\}`)

// expand replaces the variables in text. Their values are not expanded in turn.
func (e *entry) expand(where *hujson.Value, text string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		inner, braced := strings.CutPrefix(match[1:], "{")
		if e.err != nil || !braced && !e.gemini {
			return match
		}
		name, fallback, hasFallback := strings.Cut(strings.TrimSuffix(inner, "}"), ":-")
		value, err := e.variable(name)
		if err != nil && hasFallback {
			return e.expand(where, fallback)
		} else if err != nil {
			e.fail(where, err)
		}
		return value
	})
}

func (e *entry) variable(name string) (string, error) {
	switch name {
	case "workspaceFolder", "workspaceRoot":
		return e.WorkspaceFolder, nil
	case "workspaceFolderBasename":
		return filepath.Base(e.WorkspaceFolder), nil
	case "userHome":
		return os.UserHomeDir()
	case "pathSeparator", "/":
		return string(filepath.Separator), nil
	}
	if id, ok := strings.CutPrefix(name, "input:"); ok {
		return e.input(id)
	}
	if value, ok := e.LookupEnv(strings.TrimPrefix(name, "env:")); ok {
		return value, nil
	}
	return "", fmt.Errorf("${%s} is not set", name)
}

func (e *entry) input(id string) (value string, err error) {
	if value, ok := e.answers[id]; ok {
		return value, nil
	}
	input := Input{ID: id}
	if i := slices.IndexFunc(e.inputs, func(in Input) bool { return in.ID == id }); i >= 0 {
		input = e.inputs[i]
	}
	if value = input.Default; e.Input != nil {
		if value, err = e.Input(e.name, input); err != nil {
			return "", fmt.Errorf("${input:%s}: %w", id, err)
		}
	} else if value == "" {
		return "", fmt.Errorf("${input:%s} has no value (the Input option)", id)
	}
	e.answers[id] = value
	return value, nil
}
