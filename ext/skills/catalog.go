package skills

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

const pageSize = 100

// Options configure a [Catalog].
type Options struct {
	// Scopes are what a principal needs, all of them, to list or read skills.
	Scopes []string
	// TTL is for how long a client may cache entries and files. The default is 0.
	TTL time.Duration
}

// A Catalog is the skills of one server. Each of their files is a resource, and
// a skill is hidden if [server.Options.Visible] hides any of them.
type Catalog struct {
	server  *server.Server
	scopes  []string
	cache   mcp.CacheHint
	loading sync.Mutex
	current atomic.Pointer[snapshot]
}

type snapshot struct {
	entries map[string]*entry
	files   map[string]*file
	// The keys of the two, sorted, so that every replica gives the same pages.
	entryURIs, fileURIs []string
}

// Enable adds the extension to s, with no skills yet. Call it once for a
// server. opts may be nil.
func Enable(s *server.Server, opts *Options) *Catalog {
	opts = cmp.Or(opts, &Options{})
	c := &Catalog{server: s, scopes: slices.Clone(opts.Scopes), cache: mcp.CacheHint{TTL: opts.TTL, Scope: mcp.CachePrivate}}
	c.current.Store(&snapshot{})
	s.AddExtension(Extension, settings{DirectoryRead: true})
	server.AddMethod(s, methodList, c.method(c.list))
	server.AddMethod(s, methodGet, c.method(c.get))
	server.AddMethod(s, methodDirectory, c.method(c.readDirectory))
	return c
}

// Load reads the skills in fsys into memory, and serves them in place of those
// before. The folder a/b with a SKILL.md becomes skill://a/b; fsys may also be
// one skill. Names that begin with a dot are left out.
//
// The error names each broken skill by file and cause, while the others are
// served. If fsys cannot be searched, nothing changes.
func (c *Catalog) Load(fsys fs.FS) error {
	c.loading.Lock()
	defer c.loading.Unlock()
	entries, broken, err := readSkills(fsys)
	if err != nil {
		return fmt.Errorf("skills: %w", err)
	}
	next := &snapshot{entries: map[string]*entry{}, files: map[string]*file{}}
	for _, e := range entries {
		for i, f := range e.Files {
			if next.files[f.URI] == nil { // a nested skill's files come twice
				next.files[f.URI] = newFile(f, e.contents[i])
			}
		}
		main := next.files[e.URI]
		main.Name, main.Description = e.Frontmatter.Name(), e.Frontmatter.Description()
		next.entries[e.URI], e.contents = e, nil
	}
	next.entryURIs, next.fileURIs = slices.Sorted(maps.Keys(next.entries)), slices.Sorted(maps.Keys(next.files))
	for _, f := range next.files {
		f.content.Cache = c.cache
		read := func(context.Context, string) (*mcp.ReadResourceResult, error) { return f.content, nil }
		c.server.AddResource(f.Resource, read, &server.FeatureOptions{Scopes: c.scopes})
	}
	for uri := range c.current.Swap(next).files {
		if next.files[uri] == nil {
			c.server.RemoveResource(uri)
		} else {
			c.server.ResourceUpdated(uri)
		}
	}
	return errors.Join(broken...)
}

// method adds what the three methods share.
func (c *Catalog) method(answer func(context.Context, *snapshot, params) (any, error)) func(context.Context, params) (transport.Result, error) {
	return func(ctx context.Context, p params) (transport.Result, error) {
		if !server.Principal(ctx).HasScopes(c.scopes...) {
			return transport.Result{}, &transport.ScopeError{Scopes: c.scopes}
		}
		if p.Cursor != "" && !strings.HasPrefix(p.Cursor, cursorVersion) {
			return transport.Result{}, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the cursor is not one that this server gave; list again from the start")
		}
		p.Cursor = strings.TrimPrefix(p.Cursor, cursorVersion)
		body, err := answer(ctx, c.current.Load(), p)
		if err != nil {
			return transport.Result{}, err
		}
		res, err := transport.NewResult(body)
		res.Cache = c.cache
		return res, err
	}
}

// A cursor is the URI at which a page begins, so it holds across replicas and changes.
const cursorVersion = "v1."

func from(uris []string, start string) []string {
	i, _ := slices.BinarySearch(uris, start)
	return uris[i:]
}

func (c *Catalog) hidden(ctx context.Context, uri string) bool {
	return !c.server.Visible(ctx, server.Request(ctx), server.Feature{Kind: server.KindResource, Name: uri})
}

func (c *Catalog) shows(ctx context.Context, e *entry) bool {
	return e != nil && !slices.ContainsFunc(e.Files, func(f File) bool { return c.hidden(ctx, f.URI) })
}

func (c *Catalog) list(ctx context.Context, s *snapshot, p params) (any, error) {
	var page struct {
		Skills []*entry `json:"skills"`
		Next   string   `json:"nextCursor,omitempty"`
	}
	for _, uri := range from(s.entryURIs, p.Cursor) {
		if !c.shows(ctx, s.entries[uri]) {
			continue
		} else if len(page.Skills) == pageSize {
			page.Next = cursorVersion + uri
			break
		}
		page.Skills = append(page.Skills, s.entries[uri])
	}
	return page, nil
}

func (c *Catalog) get(ctx context.Context, s *snapshot, p params) (any, error) {
	if !c.shows(ctx, s.entries[p.URI]) {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "unknown skill: %.200q", p.URI)
	}
	return map[string]*entry{"skill": s.entries[p.URI]}, nil
}

// readDirectory needs no pages: a folder in a skill is as small as its manifest,
// and one above has a short line for each skill.
func (c *Catalog) readDirectory(ctx context.Context, s *snapshot, p params) (any, error) {
	var children []mcp.Resource
	for _, uri := range from(s.fileURIs, p.URI+"/") {
		rest, inside := strings.CutPrefix(uri, p.URI+"/")
		name, _, deeper := strings.Cut(rest, "/")
		if !inside || name == "" {
			break
		}
		child := s.files[uri].Resource
		if deeper {
			child = mcp.Resource{URI: p.URI + "/" + name, Name: baseName(name), MIMEType: directoryType}
		}
		if (children == nil || children[len(children)-1].URI != child.URI) && !c.hidden(ctx, uri) {
			children = append(children, child)
		}
	}
	if children == nil {
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "not a directory: %.200q", p.URI)
	}
	return map[string][]mcp.Resource{"resources": children}, nil
}
