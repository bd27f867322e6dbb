package config

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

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
	inputs  []Input
	answers map[string]string

	offset, breaks int // how far lines have been counted
}

func (f *file) servers() ([]Server, error) {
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
	project := find(&root, "projects", filepath.ToSlash(f.WorkspaceFolder)) // in ~/.claude.json
	allowed, excluded := names(find(&root, "mcp", "allowed")), names(find(&root, "mcp", "excluded"))
	excluded = append(excluded, names(find(project, "disabledMcpServers"))...)

	var servers []Server
	index, found := map[string]int{}, find(&root, "projects") != nil
	for _, parent := range []*hujson.Value{
		&root, find(&root, "mcp"), find(&root, "settings", "mcp"), find(&root, "customizations", "vscode", "mcp"), project,
	} {
		f.inputs = nil
		if inputs := find(parent, "inputs"); inputs != nil {
			_ = codec.Unmarshal(inputs.Pack(), &f.inputs) // an input that is needed and unread says so
		}
		here := map[string]bool{}
		for _, section := range members(parent) {
			if key := nameOf(&section); key != "mcpServers" && key != "servers" || section.Value.Value.Kind() == 'n' {
				continue
			}
			if found = true; section.Value.Value.Kind() != '{' {
				return nil, fmt.Errorf("%s: %q must be an object of servers by name", f.at(&section.Name), nameOf(&section))
			}
			for _, m := range members(&section.Value) {
				name := nameOf(&m)
				off := slices.Contains(excluded, name) || len(allowed) > 0 && !slices.Contains(allowed, name)
				s := f.server(&m, off, here[name])
				if i, ok := index[name]; ok { // a project's entry replaces the user's
					servers[i] = s
				} else {
					index[name], servers = len(servers), append(servers, s)
				}
				here[name] = true
			}
		}
	}
	if !found {
		return nil, fmt.Errorf(`%s: the file has no "mcpServers" or "servers"`, f.path)
	}
	return servers, nil
}

func (f *file) at(v *hujson.Value) string {
	if v.StartOffset < f.offset {
		f.offset, f.breaks = 0, 0
	}
	f.offset, f.breaks = v.StartOffset, f.breaks+breaks(f.text[f.offset:v.StartOffset])
	return fmt.Sprintf("%s:%d", f.path, 1+f.breaks)
}

func breaks(text []byte) int { return bytes.Count(text, []byte("\n")) }

// members returns nothing for what is not an object.
func members(v *hujson.Value) []hujson.ObjectMember {
	if v != nil {
		if o, ok := v.Value.(*hujson.Object); ok {
			return o.Members
		}
	}
	return nil
}

func nameOf(m *hujson.ObjectMember) string { return m.Name.Value.(hujson.Literal).String() }

// find follows a path of names, and returns nil if it leads nowhere.
func find(v *hujson.Value, path ...string) *hujson.Value {
	for _, name := range path {
		all := members(v)
		i := slices.IndexFunc(all, func(m hujson.ObjectMember) bool { return nameOf(&m) == name })
		if i < 0 {
			return nil
		}
		v = &all[i].Value
	}
	return v
}

func names(v *hujson.Value) (list []string) {
	if v != nil {
		_ = codec.Unmarshal(v.Pack(), &list) // anything else is another program's setting
	}
	return list
}
