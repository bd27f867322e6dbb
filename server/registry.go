package server

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// A FeatureKind is one of the four things that a server lists.
type FeatureKind string

// The kinds.
const (
	KindTool             FeatureKind = "tool"
	KindPrompt           FeatureKind = "prompt"
	KindResource         FeatureKind = "resource"
	KindResourceTemplate FeatureKind = "resource template"
)

// A Feature identifies a tool, prompt, resource or resource template.
type Feature struct {
	Kind FeatureKind
	// Name is the name of a tool or prompt, the URI of a resource, or the URI
	// template of a template.
	Name string
}

type entry struct {
	FeatureOptions
	name    string
	listed  json.RawMessage // as it stands in a list
	handler transport.Handler
	// match stands in for the handler of a resource template. It returns the
	// entry for one URI, or nil.
	match func(uri string) *entry
}

// A registry holds the features of one kind.
type registry struct {
	server  *Server
	kind    FeatureKind
	member  string // of the list result
	changed string // the notification

	mu      sync.RWMutex
	entries map[string]*entry
	// view is built at the first list after a change, so that adding n features takes n steps.
	view func() *view
}

// A view is a registry at one moment, sorted by name so that every replica
// gives the same pages.
type view struct {
	entries []*entry
	pages   []jsonrpc.Object // for a client that sees everything
}

func (r *registry) init(s *Server, kind FeatureKind, member, changed string) {
	r.server, r.kind, r.member, r.changed = s, kind, member, changed
	r.entries = map[string]*entry{}
	r.view = sync.OnceValue(r.buildView)
}

func (r *registry) add(e *entry, definition any) (err error) {
	if e.listed, err = codec.Marshal(definition); err != nil {
		return err
	}
	e.Scopes = slices.Clone(e.Scopes)
	r.update(func() bool {
		r.entries[e.name] = e
		return true
	})
	return nil
}

func (r *registry) remove(name string) bool {
	return r.update(func() bool {
		_, ok := r.entries[name]
		delete(r.entries, name)
		return ok
	})
}

func (r *registry) update(edit func() bool) bool {
	r.mu.Lock()
	edited := edit()
	if edited {
		r.view = sync.OnceValue(r.buildView)
	}
	r.mu.Unlock()
	if edited {
		r.server.hub.announce(change{Method: r.changed})
	}
	return edited
}

func (r *registry) get(name string) *entry {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.entries[name]
}

// find returns the entry of that name, unless it is hidden.
func (r *registry) find(ctx context.Context, req *transport.Request, name string) *entry {
	if e := r.get(name); e != nil && r.visible(ctx, req, e) {
		return e
	}
	return nil
}

func (r *registry) visible(ctx context.Context, req *transport.Request, e *entry) bool {
	return r.server.Visible(ctx, req, Feature{r.kind, e.name})
}

func (r *registry) current() *view {
	r.mu.RLock()
	view := r.view
	r.mu.RUnlock()
	return view()
}

func (r *registry) buildView() *view {
	r.mu.RLock()
	v := &view{entries: slices.Collect(maps.Values(r.entries))}
	r.mu.RUnlock()
	slices.SortFunc(v.entries, func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	for start := 0; start < len(v.entries); start += r.server.opts.PageSize {
		v.pages = append(v.pages, r.page(v.entries[start:], func(*entry) bool { return true }))
	}
	return v
}

func (r *registry) page(entries []*entry, keep func(*entry) bool) jsonrpc.Object {
	var items []json.RawMessage
	var last string
	var cursor json.RawMessage
	for _, e := range entries {
		if !keep(e) {
			continue
		}
		if len(items) == r.server.opts.PageSize {
			cursor = codec.Quote(encodeCursor(last))
			break
		}
		items, last = append(items, e.listed), e.name
	}
	page := jsonrpc.Object{{Name: r.member, Value: codec.Array(items)}}
	if cursor != nil {
		page = page.With("nextCursor", cursor)
	}
	return page
}

func (r *registry) list(ctx context.Context, req *transport.Request, _ transport.Notifier) (transport.Result, error) {
	after, err := decodeCursor(req.Params.Get("cursor"))
	if err != nil {
		return transport.Result{}, err
	}
	v, opts := r.current(), &r.server.opts
	start, found := slices.BinarySearchFunc(v.entries, after, func(e *entry, name string) int {
		return strings.Compare(e.name, name)
	})
	if found {
		start++
	}
	res := transport.Result{Cache: opts.Cache}
	if opts.Visible != nil {
		res.Cache.Scope = mcp.CachePrivate
	} else if start < len(v.entries) && start%opts.PageSize == 0 {
		res.Body = v.pages[start/opts.PageSize]
		return res, nil
	}
	res.Body = r.page(v.entries[start:], func(e *entry) bool { return r.visible(ctx, req, e) })
	return res, nil
}

// A cursor names the last feature of its page, so it holds on any replica and across changes.
const cursorVersion = "v1."

func encodeCursor(last string) string {
	return cursorVersion + base64.RawURLEncoding.EncodeToString([]byte(last))
}

func decodeCursor(raw []byte) (after string, err error) {
	cursor, isString := codec.String(raw)
	if codec.Absent(raw) || (isString && cursor == "") {
		return "", nil
	}
	encoded, ok := strings.CutPrefix(cursor, cursorVersion)
	last, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil {
		return "", invalidParams("the cursor is not one that this server gave; list again from the start")
	}
	return string(last), nil
}
