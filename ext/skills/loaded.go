package skills

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// ErrMismatch means that content is not what the skill's entry describes, as
// after an update. Get the entry again, and have the user approve it again.
var ErrMismatch = errors.New("the skill differs from its entry")

// A Loaded is a skill that a host acts on. It reads only from the skill's own
// server and folder, and only what the entry listed when it was loaded.
type Loaded struct {
	// Origin must be shown to the model with all of the skill's content.
	Origin string
	// Text is the whole SKILL.md. It is untrusted input, like any text from a server.
	Text string

	source *Source
	root   string
	files  map[string]File // by path; nil if the skill is dynamic

	mu     sync.Mutex
	cached map[string]string // what was read, by path
	size   int
}

// Load reads a skill's SKILL.md, and verifies its size, digest and front matter.
// The host gets the user's approval first, for each skill, nested ones too.
func (s *Source) Load(ctx context.Context, skill *Skill) (_ *Loaded, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("loading skill %.200q from %s: %w", skill.URI, s.origin, err)
		}
	}()
	l := &Loaded{Origin: s.origin, source: s, cached: map[string]string{}}
	var size int64
	for _, f := range skill.Files {
		size += min(f.Size, maxBytes+1)
	}
	switch l.root, l.files, err = skill.index(); {
	case err != nil:
		return nil, err
	case skill.Origin != s.origin:
		return nil, fmt.Errorf("the entry came from %q", skill.Origin)
	case size > maxBytes || len(l.files) > maxFiles:
		return nil, errTooLarge
	case l.files == nil && !s.opts.AllowDynamic:
		return nil, errors.New("it is dynamic and cannot be verified (the AllowDynamic option)")
	}
	data, err := l.ReadFile(ctx, mainFile)
	if err != nil {
		return nil, err
	}
	written, err := parseFrontmatter(data)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrMismatch, mainFile, err)
	}
	var found Frontmatter // with numbers as they come from JSON
	if members, err := jsonrpc.ObjectOf(written); err != nil || members.Decode(&found) != nil || !reflect.DeepEqual(found, skill.Frontmatter) {
		return nil, fmt.Errorf("%w: the front matter is not the same", ErrMismatch)
	}
	l.Text = string(data)
	return l, nil
}

// ReadFile returns a verified file, by a path relative to the skill's folder.
// It is fetched when it is first needed, and then kept.
func (l *Loaded) ReadFile(ctx context.Context, name string) ([]byte, error) {
	name = path.Clean(name)
	want, listed := l.files[name]
	if !listed && (l.files != nil || !isLocal(name)) {
		return nil, fmt.Errorf("%w: %.200q is not one of its files", ErrMismatch, name)
	}
	l.mu.Lock()
	text, ok := l.cached[name]
	l.mu.Unlock()
	if ok {
		return []byte(text), nil
	}
	uri := cmp.Or(want.URI, l.root+"/"+escape(name))
	res, err := l.source.client.ReadResource(ctx, uri)
	if err != nil {
		return nil, err
	} else if len(res.Contents) != 1 {
		return nil, fmt.Errorf("%w: %.200q came in %d parts", ErrMismatch, name, len(res.Contents))
	}
	data := res.Contents[0].Blob
	if data == nil {
		data = []byte(res.Contents[0].Text)
	}
	if listed && describe(uri, data) != want {
		return nil, fmt.Errorf("%w: %.200q has another size or digest", ErrMismatch, name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ok := l.cached[name]; !ok {
		if l.size+len(data) > maxBytes || len(l.cached) == maxFiles { // only a dynamic skill gets here
			return nil, errTooLarge
		}
		l.cached[name], l.size = string(data), l.size+len(data)
	}
	return data, nil
}

// ReadDir returns the sorted names in a folder of the skill, "." for its own.
// Those of folders end in a slash. It asks the server only for a dynamic skill.
func (l *Loaded) ReadDir(ctx context.Context, dir string) ([]string, error) {
	if dir = path.Clean(dir); !isLocal(dir) {
		return nil, fmt.Errorf("%w: %.200q is not one of its folders", ErrMismatch, dir)
	}
	prefix := strings.TrimPrefix(dir+"/", "./")
	paths := slices.Collect(maps.Keys(l.files))
	if l.files == nil {
		var err error
		if paths, err = l.askDirectory(ctx, strings.TrimSuffix(l.root+"/"+escape(prefix), "/")); err != nil {
			return nil, err
		}
	}
	names := map[string]bool{}
	for _, p := range paths {
		if rest, ok := strings.CutPrefix(p, prefix); ok && rest != "" {
			names[strings.SplitAfterN(rest, "/", 2)[0]] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}

// askDirectory returns the paths of a folder's children, as the server has them now.
func (l *Loaded) askDirectory(ctx context.Context, uri string) (paths []string, err error) {
	if !l.source.offers.DirectoryRead {
		return nil, ErrUnsupported
	}
	for cursor, pages := "", 0; pages < maxFiles && len(paths) <= maxFiles; pages++ {
		var page struct {
			Resources []mcp.Resource `json:"resources"`
			Next      string         `json:"nextCursor"`
		}
		if err := l.source.client.Request(ctx, methodDirectory, params{uri, cursor}, &page); err != nil {
			return nil, err
		}
		for _, r := range page.Resources {
			if name, inside := within(l.root, r.URI); inside && r.MIMEType == directoryType {
				paths = append(paths, name+"/")
			} else if inside {
				paths = append(paths, name)
			}
		}
		if cursor = page.Next; cursor == "" {
			return paths, nil
		}
	}
	return nil, errTooLarge
}
