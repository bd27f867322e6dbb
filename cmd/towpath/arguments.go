package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/towpath-mcp/towpath/jsonrpc"
)

const maxArgumentBytes = 64 << 20

// readArguments returns the object that --args gives: JSON, @FILE, or - for stdin.
func readArguments(source string) (jsonrpc.Object, error) {
	var r io.Reader = strings.NewReader(source)
	name := "--args"
	if path, ok := strings.CutPrefix(source, "@"); source == "" {
		return nil, nil
	} else if source == "-" || source == "@-" {
		r, name = os.Stdin, "stdin"
	} else if ok {
		f, err := os.Open(path)
		if err != nil {
			return nil, usagef("--args: %w", err)
		}
		defer f.Close()
		r, name = f, path
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(encoding.UTF8Validator)), maxArgumentBytes+1))
	if err != nil {
		return nil, usagef("%s: %w", name, err)
	}
	if len(text) > maxArgumentBytes {
		return nil, usagef("%s: the arguments are longer than %d bytes", name, maxArgumentBytes)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		return nil, usagef("%s:%d: not JSON: %w", name, 1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), syntax)
	}
	if text = bytes.TrimSpace(text); text[0] != '{' {
		return nil, usagef("%s: the arguments must be one JSON object", name)
	}
	arguments, err := jsonrpc.ParseObject(text)
	if err != nil {
		return nil, usagef("%s: %w", name, err)
	}
	return arguments, nil
}

// An assignment is all that the command line says of one key.
type assignment struct {
	key   string
	texts []string
	raw   bool // key:=JSON
}

func parseAssignments(args []string) ([]*assignment, error) {
	var all []*assignment
	byKey := map[string]*assignment{}
	for _, arg := range args {
		key, text, ok := strings.Cut(arg, "=")
		key, raw := strings.CutSuffix(key, ":")
		switch earlier := byKey[key]; {
		case strings.HasPrefix(arg, "{"):
			return nil, usagef("give a JSON object with --args")
		case !ok || key == "":
			return nil, usagef("%q is not of the form key=value or key:=JSON", shorten(arg, 40))
		case !utf8.ValidString(arg):
			return nil, usagef("argument %q: the text is not UTF-8", key)
		case raw && !json.Valid([]byte(text)):
			return nil, usagef("argument %q: what follows := is not JSON", key)
		case earlier == nil:
			byKey[key] = &assignment{key, []string{text}, raw}
			all = append(all, byKey[key])
		case raw || earlier.raw:
			return nil, usagef("argument %q: it is given twice", key)
		default:
			earlier.texts = append(earlier.texts, text)
		}
	}
	return all, nil
}

// assign returns into with a value set. A key such as "filter.tag" that is no
// property itself leads into the object "filter".
func (v *assignment) assign(into jsonrpc.Object, s shape, key string) (jsonrpc.Object, error) {
	target, declared := s.field(key)
	if outer, inner, nested := strings.Cut(key, "."); nested && !declared {
		if parent, _ := s.field(outer); parent.takes("object") {
			changed, err := v.assign(object(into.Get(outer)), parent, inner)
			return into.With(outer, changed.JSON()), err
		}
	}
	if v.raw {
		return into.With(key, json.RawMessage(strings.TrimSpace(v.texts[0]))), nil
	}
	value, err := target.convertAll(v.texts)
	if err != nil {
		return nil, &exitError{exitUsage, fmt.Errorf("argument %q: %w", v.key, err)}
	}
	return into.With(key, value), nil
}
