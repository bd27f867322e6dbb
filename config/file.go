package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// maxBrackets bounds the depth of hujson's recursion, which has no limit of its own.
const maxBrackets = 200_000

// A file is one call of [Load].
type file struct {
	Options
	path    string
	text    []byte
	gemini  bool // $NAME is a variable too
	answers map[string]string

	// Settings that stand beside the servers.
	inputs            []Input
	allowed, excluded []string

	offset, breaks int // how far lines have been counted
}

func (f *file) servers() (servers []Server, _ error) {
	if bytes.Count(f.text, []byte("["))+bytes.Count(f.text, []byte("{")) > maxBrackets {
		return nil, fmt.Errorf("%s: the file has more than %d brackets", f.path, maxBrackets)
	}
	if len(bytes.TrimSpace(f.text)) == 0 {
		return nil, fmt.Errorf("%s: the file is empty", f.path)
	}
	root, err := hujson.Parse(append(f.text, '\n')) // which ends a comment on the last line
	if err != nil {
		// The literal that hujson quotes may be a key.
		cause, _, quoted := strings.Cut(strings.TrimPrefix(err.Error(), "hujson: "), "invalid literal: ")
		if quoted {
			cause += `invalid literal (text goes in double quotes, with \\ for a backslash)`
		}
		return nil, fmt.Errorf("%s: %s", f.path, cause)
	}
	root.Standardize()
	project := string(jsontext.Pointer("/projects").AppendToken(filepath.ToSlash(f.WorkspaceFolder))) // in ~/.claude.json
	f.allowed = setting[string](&root, "/mcp/allowed")
	f.excluded = append(setting[string](&root, "/mcp/excluded"), setting[string](&root, project+"/disabledMcpServers")...)

	index, found := map[string]int{}, root.Find("/projects") != nil
	for _, parent := range []string{"", "/mcp", "/settings/mcp", "/customizations/vscode/mcp", project} {
		f.inputs = setting[Input](&root, parent+"/inputs")
		seen := map[string]bool{}
		for _, section := range members(root.Find(parent)) {
			if key := nameOf(section); key != "mcpServers" && key != "servers" || section.Value.Value.Kind() == 'n' {
				continue
			}
			if found = true; section.Value.Value.Kind() != '{' {
				return nil, fmt.Errorf("%s: %q must be an object of servers by name", f.at(section.Name.StartOffset), nameOf(section))
			}
			for _, m := range members(&section.Value) {
				s := f.server(m, seen[nameOf(m)])
				if i, ok := index[s.Name]; ok { // a project's entry replaces the user's
					servers[i] = s
				} else {
					index[s.Name], servers = len(servers), append(servers, s)
				}
				seen[s.Name] = true
			}
		}
	}
	if !found {
		return nil, fmt.Errorf(`%s: the file has no "mcpServers" or "servers"`, f.path)
	}
	return servers, nil
}

func (f *file) server(m hujson.ObjectMember, repeated bool) Server {
	name, data := nameOf(m), m.Value.Pack()[len(m.Value.BeforeExtra):]
	failed := func(offset int, cause error) Server {
		return Server{Name: name, Err: fmt.Errorf("%s: server %q: %w", f.at(m.Value.StartOffset+offset), name, cause)}
	}
	if repeated {
		return failed(0, errors.New("the name is given twice"))
	}
	e, v := entry{}, &variables{file: f, server: name}
	err := codec.Unmarshal(data, &e, anyCase)
	unlisted := slices.Contains(f.excluded, name) || len(f.allowed) > 0 && !slices.Contains(f.allowed, name)
	if unlisted || e.Disabled || e.Enabled != nil && !*e.Enabled {
		return failed(0, ErrDisabled)
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok { // whose own text may repeat a secret
		want := cmp.Or(kindNames[wrong.GoType.Kind()], "an object")
		return failed(int(wrong.ByteOffset), fmt.Errorf("%q must be %s", strings.TrimPrefix(string(wrong.JSONPointer), "/"), want))
	} else if err != nil {
		return failed(0, err)
	}
	s, err := e.server(v)
	if s.Name = name; v.err != nil {
		return failed(max(bytes.Index(data, []byte(v.failed)), 0), v.err)
	} else if err != nil {
		return failed(0, err)
	}
	return s
}

var (
	anyCase   = json.MatchCaseInsensitiveNames(true) // so httpUrl is httpURL
	kindNames = map[reflect.Kind]string{reflect.Slice: "an array", reflect.String: "a string", reflect.Bool: "true or false"}
)

func (f *file) at(offset int) string {
	if offset < f.offset {
		f.offset, f.breaks = 0, 0
	}
	f.offset, f.breaks = offset, f.breaks+bytes.Count(f.text[f.offset:offset], []byte("\n"))
	return fmt.Sprintf("%s:%d", f.path, 1+f.breaks)
}

// members returns nothing for what is not an object.
func members(v *hujson.Value) []hujson.ObjectMember {
	if v == nil || v.Value.Kind() != '{' {
		return nil
	}
	return v.Value.(*hujson.Object).Members
}

func nameOf(m hujson.ObjectMember) string { return m.Name.Value.(hujson.Literal).String() }

func setting[T any](root *hujson.Value, pointer string) (list []T) {
	if v := root.Find(pointer); v != nil {
		_ = codec.Unmarshal(v.Pack(), &list, anyCase) // anything else is another program's setting
	}
	return list
}
