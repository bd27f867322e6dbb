package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/go-envparse"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/stdio"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// An entry is a server as hosts write it. A nil value in a map is a null.
type entry struct {
	Type, Command, Cwd, EnvFile, HTTPURL, URL, ServerURL string
	Args                                                 []scalar
	Env, Headers                                         map[string]*scalar

	Disabled                                  bool
	Enabled                                   *bool
	IncludeTools, ExcludeTools, DisabledTools []string

	// To go on without these would run the server unconfined, or as somebody else.
	SandboxEnabled bool
	HeadersHelper  string
}

// A scalar is a string, or a number or boolean as it is written.
type scalar string

func (s *scalar) UnmarshalJSON(raw []byte) error {
	if *s = scalar(raw); strings.ContainsRune("[{n", rune(raw[0])) {
		return errors.New("it is no scalar")
	} else if text, ok := codec.String(raw); ok {
		*s = scalar(text)
	}
	return nil
}

func (e *entry) server(v *variables) (s Server, err error) {
	s.IncludeTools, s.ExcludeTools = e.IncludeTools, slices.Concat(e.ExcludeTools, e.DisabledTools)
	kind := strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(e.Type))
	switch url := cmp.Or(e.HTTPURL, e.URL, e.ServerURL); {
	case e.SandboxEnabled || e.HeadersHelper != "":
		err = errors.New(`only its own host provides "sandboxEnabled" or "headersHelper"`)
	case kind == "" && e.Command != "" && url != "":
		err = errors.New(`it has both a "command" and a URL; say which with "type"`)
	case e.Command != "" && (kind == "" || kind == "stdio" || kind == "local"):
		s.Stdio, err = e.process(v)
	case url != "" && (kind == "" || kind == "http" || kind == "streamablehttp" || kind == "sse"):
		s.HTTP, err = e.remote(v, v.expand(url))
	default:
		err = errors.New(`it needs a "command" (type stdio) or a "url" (type http, streamable-http or sse)`)
	}
	return s, err
}

// remote probes even for "sse": such entries outlive their servers' move to Streamable HTTP.
func (e *entry) remote(v *variables, url string) (*streamablehttp.Transport, error) {
	if lower := strings.ToLower(url); !strings.HasPrefix(lower, "http://") && !strings.HasPrefix(lower, "https://") {
		return nil, errors.New("the URL must start with http:// or https://")
	}
	t := &streamablehttp.Transport{URL: url, Header: http.Header{}}
	for name, value := range e.Headers {
		if value != nil {
			t.Header.Add(name, v.expand(string(*value)))
		}
	}
	return t, nil
}

func (e *entry) process(v *variables) (*stdio.Transport, error) {
	t := &stdio.Transport{Command: v.expand(e.Command), Dir: v.path(e.Cwd)}
	for _, arg := range e.Args {
		t.Args = append(t.Args, v.expand(string(arg)))
	}
	if e.EnvFile != "" {
		lines, err := readText(v.path(e.EnvFile))
		env, syntax := envparse.Parse(bytes.NewReader(lines))
		if err = cmp.Or(err, syntax); err != nil {
			return nil, fmt.Errorf("envFile: %w", err)
		}
		for _, name := range slices.Sorted(maps.Keys(env)) {
			t.Env = append(t.Env, name+"="+env[name])
		}
	}
	for _, setting := range slices.Sorted(maps.Keys(e.Env)) {
		if value := e.Env[setting]; value != nil { // a name alone removes the variable
			setting += "=" + v.expand(string(*value))
		}
		t.Env = append(t.Env, setting)
	}
	return t, nil
}
