package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// variables expands those of one server, and keeps the first that has no value.
type variables struct {
	*file
	server, failed string
	err            error
}

// reference matches $NAME, or ${…} with perhaps another in its default.
var reference = regexp.MustCompile(`\$[A-Za-z_]\w*|\$\{(?:[^{}]|\{[^{}]*\})*\}`)

// expand replaces the variables in text. Their values are not expanded in turn.
func (v *variables) expand(text string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		inner, braced := strings.CutPrefix(match[1:], "{")
		if v.err != nil || !braced && !v.gemini {
			return match
		}
		name, fallback, hasFallback := strings.Cut(strings.TrimSuffix(inner, "}"), ":-")
		value, err := v.value(name)
		if err != nil && hasFallback {
			return v.expand(fallback)
		}
		v.failed, v.err = match, err
		return value
	})
}

// path expands a path and makes it absolute.
func (v *variables) path(text string) string {
	if rest, ok := strings.CutPrefix(text+"/", "~/"); ok {
		text = "${userHome}/" + rest
	}
	if text = v.expand(text); filepath.IsAbs(text) {
		return filepath.Clean(text)
	}
	return filepath.Join(v.WorkspaceFolder, text)
}

func (v *variables) value(name string) (string, error) {
	switch name {
	case "workspaceFolder", "workspaceRoot":
		return v.WorkspaceFolder, nil
	case "workspaceFolderBasename":
		return filepath.Base(v.WorkspaceFolder), nil
	case "userHome":
		return os.UserHomeDir()
	case "pathSeparator", "/":
		return string(filepath.Separator), nil
	}
	if id, ok := strings.CutPrefix(name, "input:"); ok {
		return v.input(id)
	}
	if value, ok := os.LookupEnv(strings.TrimPrefix(name, "env:")); ok {
		return value, nil
	}
	return "", fmt.Errorf("${%s} is not set", name)
}

func (v *variables) input(id string) (value string, err error) {
	if value, ok := v.answers[id]; ok {
		return value, nil
	}
	input := Input{ID: id}
	if i := slices.IndexFunc(v.inputs, func(in Input) bool { return in.ID == id }); i >= 0 {
		input = v.inputs[i]
	}
	if value = input.Default; v.Input != nil {
		if value, err = v.Input(v.server, input); err != nil {
			return "", fmt.Errorf("${input:%s}: %w", id, err)
		}
	} else if value == "" {
		return "", fmt.Errorf("${input:%s} has no value (the Input option)", id)
	}
	v.answers[id] = value
	return value, nil
}
