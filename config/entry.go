package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-envparse"
	"github.com/tailscale/hujson"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/stdio"
	"github.com/towpath-mcp/towpath/streamablehttp"
	"github.com/towpath-mcp/towpath/transport"
)

// An entry is a server being read. It keeps its first fault, and where that is.
type entry struct {
	*file
	name  string
	value *hujson.Value
	err   error
}

func (f *file) server(m *hujson.ObjectMember, off, repeated bool) Server {
	e := &entry{file: f, name: nameOf(m), value: &m.Value}
	if repeated {
		e.fail(&m.Name, errors.New("the name is given twice"))
	}
	if e.distinct(e.value); off || e.is("disabled", true) || e.is("enabled", false) {
		e.fail(&m.Name, ErrDisabled)
	}
	if t := e.transport(); e.err == nil {
		return Server{Name: e.name, Transport: t}
	}
	return Server{Name: e.name, Err: e.err}
}

func (e *entry) fail(where *hujson.Value, cause error) {
	if e.err == nil {
		e.err = fmt.Errorf("%s: server %q: %w", e.at(cmp.Or(where, e.value)), e.name, cause)
	}
}

func (e *entry) transport() transport.Transport {
	kind := strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(e.text("type")))
	command, url := e.text("command"), e.text("httpUrl", "httpURL", "url", "serverUrl")
	switch {
	case kind == "" && command != "" && url != "":
		e.fail(nil, errors.New(`it has both a "command" and a URL; say which with "type"`))
	case command != "" && (kind == "" || kind == "stdio" || kind == "local"):
		return e.process(command)
	case url != "" && (kind == "" || kind == "http" || kind == "streamablehttp" || kind == "sse"):
		if scheme, _, _ := strings.Cut(strings.ToLower(url), "://"); scheme != "http" && scheme != "https" {
			e.fail(nil, errors.New("the URL must start with http:// or https://"))
		}
		// Even "sse" is probed: such entries outlive their servers' move to Streamable HTTP.
		t := &streamablehttp.Transport{URL: url, Header: http.Header{}}
		for _, m := range e.pairs("headers") {
			if m.Value.Value.Kind() != 'n' {
				t.Header.Add(nameOf(&m), e.scalar(&m.Value, "headers"))
			}
		}
		return t
	}
	e.fail(find(e.value, "type"), errors.New(`it needs a "command" (type stdio) or a "url" (type http, streamable-http or sse)`))
	return nil
}

func (e *entry) process(command string) *stdio.Transport {
	if e.is("sandboxEnabled", true) {
		e.fail(find(e.value, "sandboxEnabled"), errors.New("it asks for a sandbox, which only its own host provides"))
	}
	t := &stdio.Transport{Command: command, Dir: e.resolve(e.text("cwd"))}
	if args := e.field("args", '[', "an array"); args != nil {
		for _, arg := range args.Value.(*hujson.Array).Elements {
			t.Args = append(t.Args, e.scalar(&arg, "args"))
		}
	}
	if path := e.text("envFile"); path != "" {
		text, err := readText(e.resolve(path))
		env, syntax := envparse.Parse(bytes.NewReader(text))
		if err = cmp.Or(err, syntax); err != nil {
			e.fail(find(e.value, "envFile"), fmt.Errorf("envFile: %w", err))
		}
		for _, name := range slices.Sorted(maps.Keys(env)) {
			t.Env = append(t.Env, name+"="+env[name])
		}
	}
	for _, m := range e.pairs("env") {
		setting := nameOf(&m) // which alone removes the variable
		if m.Value.Value.Kind() != 'n' {
			setting += "=" + e.scalar(&m.Value, "env")
		}
		t.Env = append(t.Env, setting)
	}
	return t
}

func (e *entry) resolve(path string) string {
	if rest, ok := strings.CutPrefix(path+"/", "~/"); ok {
		return filepath.Join(e.expand(nil, "${userHome}"), rest)
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(e.WorkspaceFolder, path)
}

// field returns a member, or nil if it is absent, null or of another kind.
func (e *entry) field(name string, kind hujson.Kind, want string) *hujson.Value {
	v := find(e.value, name)
	if v != nil && v.Value.Kind() == kind {
		return v
	}
	if v != nil && v.Value.Kind() != 'n' {
		e.fail(v, fmt.Errorf("%q must be %s", name, want))
	}
	return nil
}

func (e *entry) pairs(name string) []hujson.ObjectMember {
	return e.distinct(e.field(name, '{', "an object"))
}

// distinct returns an object's members. Of two with one name, readers differ on which counts.
func (e *entry) distinct(object *hujson.Value) []hujson.ObjectMember {
	seen := map[string]bool{}
	for _, m := range members(object) {
		if seen[nameOf(&m)] {
			e.fail(&m.Name, fmt.Errorf("%q is given twice", nameOf(&m)))
		}
		seen[nameOf(&m)] = true
	}
	return members(object)
}

// is reports whether a switch is there and has that setting.
func (e *entry) is(name string, setting bool) bool {
	value, err := strconv.ParseBool(cmp.Or(e.text(name), strconv.FormatBool(!setting)))
	if err != nil {
		e.fail(find(e.value, name), fmt.Errorf("%q must be true or false", name))
	}
	return value == setting
}

// text returns the first of the named members that is there, expanded.
func (e *entry) text(names ...string) string {
	for _, name := range names {
		if v := find(e.value, name); v != nil && v.Value.Kind() != 'n' {
			return e.scalar(v, name)
		}
	}
	return ""
}

// scalar takes a number or a boolean as it is written.
func (e *entry) scalar(v *hujson.Value, field string) string {
	literal, ok := v.Value.(hujson.Literal)
	if !ok || literal.Kind() == 'n' {
		e.fail(v, fmt.Errorf("a string is wanted in %q", field))
	}
	if text, ok := codec.String(literal); ok {
		return e.expand(v, text)
	}
	return string(literal)
}
