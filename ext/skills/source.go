package skills

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

// ErrUnsupported means that a server did not declare the extension, or the part of it that is needed.
var ErrUnsupported = errors.New("the server does not offer this part of the skills extension")

// SourceOptions configure a [Source].
type SourceOptions struct {
	// AllowDynamic loads skills that have no manifest, whose content cannot be verified.
	AllowDynamic bool
}

// A Source is the skills of one server, as a host sees them.
type Source struct {
	client *client.Client
	origin string
	opts   SourceOptions
	offers settings
}

// From returns the skills of c's server. origin is the host's own label for that
// server, never the name that it claims. It sends nothing. opts may be nil.
func From(c *client.Client, origin string, opts *SourceOptions) (*Source, error) {
	declared, ok := c.Capabilities().Extensions[Extension]
	if origin == "" {
		return nil, errors.New("skills: a source needs an origin")
	} else if !ok {
		return nil, ErrUnsupported
	}
	// Files are cached by their digest. The client's cache could only make them stale.
	s := &Source{client: c.Using(client.CallOptions{Refresh: true, Reissue: true}), origin: origin, opts: *cmp.Or(opts, &SourceOptions{})}
	members, _ := jsonrpc.ParseObject(declared) // what cannot be read is not offered
	_ = members.Decode(&s.offers)
	return s, nil
}

// A Skill is a server's entry for one skill. Origin and URI together identify it.
type Skill struct {
	Origin      string
	URI         string // of its SKILL.md
	Frontmatter Frontmatter
	Files       []File // nil if the skill is dynamic
}

// Fingerprint is what a stored approval must be bound to: it changes with the
// origin and with any file. It is "" for a dynamic skill, which no approval covers.
func (s *Skill) Fingerprint() string {
	if s.Files == nil {
		return ""
	}
	files := slices.SortedFunc(slices.Values(s.Files), func(a, b File) int { return strings.Compare(a.URI, b.URI) })
	text := fmt.Appendf(nil, "%q %q", s.Origin, s.URI)
	for _, f := range files {
		text = fmt.Appendf(text, " %q %q", f.URI, f.Digest)
	}
	return fmt.Sprintf("v1:%x", sha256.Sum256(text))
}

// List yields the skills that the server lists, which need not be all that it
// has. An invalid entry is logged and left out. No file is read.
func (s *Source) List(ctx context.Context) iter.Seq2[*Skill, error] {
	return func(yield func(*Skill, error) bool) {
		for e, err := range client.List(ctx, s.client, methodList, "skills", func(e *received) string { return e.URI }) {
			if e.Origin = s.origin; err != nil {
				yield(nil, err)
			} else if !yield((*Skill)(&e), nil) {
				return
			}
		}
	}
}

// Get returns the present entry of the skill whose SKILL.md has that URI.
func (s *Source) Get(ctx context.Context, uri string) (*Skill, error) {
	var result struct {
		Skill received `json:"skill"`
	}
	if err := s.client.Request(ctx, methodGet, params{URI: uri}, &result); err != nil {
		return nil, err
	} else if result.Skill.URI != uri || uri == "" {
		return nil, fmt.Errorf("%w of %s: it is not about %.200q", client.ErrInvalidResult, methodGet, uri)
	}
	result.Skill.Origin = s.origin
	return (*Skill)(&result.Skill), nil
}

// received is a Skill that is checked as it is decoded.
type received Skill

func (r *received) UnmarshalJSON(data []byte) error {
	var members jsonrpc.Object
	if err := members.UnmarshalJSON(data); err != nil {
		return err
	}
	var manifest json.RawMessage
	var kind string
	if kind, _ = members.Text("resources"); kind != "dynamic" {
		manifest = members.Get("resources")
	}
	var e entry
	err := members.With("resources", manifest).Decode(&e)
	if *r = (received{URI: e.URI, Frontmatter: e.Frontmatter, Files: e.Files}); err != nil {
		return err
	} else if e.Files == nil && kind != "dynamic" {
		return errors.New(`resources must be a list of files, or "dynamic"`)
	}
	_, _, err = (*Skill)(r).index()
	return err
}

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// index checks the entry. It returns the URI of its folder, and its files by their paths in that.
func (s *Skill) index() (root string, files map[string]File, err error) {
	root, ok := strings.CutSuffix(s.URI, "/"+mainFile)
	if !ok {
		return "", nil, errors.New("the URI must end in /" + mainFile)
	}
	if err := s.Frontmatter.check(path.Base(root)); err != nil || s.Files == nil {
		return root, nil, err
	}
	files = map[string]File{}
	for _, f := range s.Files {
		name, inside := within(root, f.URI)
		if _, twice := files[name]; twice || !inside {
			return "", nil, fmt.Errorf("%.200q is listed twice, or is outside the skill's folder", f.URI)
		} else if f.Size < 0 || !digestPattern.MatchString(f.Digest) {
			return "", nil, fmt.Errorf("%.200q has a malformed size or digest", f.URI)
		}
		files[name] = f
	}
	if files[mainFile].URI != s.URI {
		return "", nil, errors.New("the manifest lacks " + mainFile)
	}
	return root, files, nil
}

// within returns the path of uri in the folder root, if it stays inside that on every system.
func within(root, uri string) (name string, ok bool) {
	name, ok = strings.CutPrefix(uri, root+"/")
	if decoded, err := url.PathUnescape(name); err == nil {
		name = decoded
	}
	return name, ok && isLocal(name) && name != "."
}

func isLocal(name string) bool { return fs.ValidPath(name) && !strings.ContainsAny(name, "\\\x00") }
