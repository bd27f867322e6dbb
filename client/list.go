package client

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// Tools yields the server's tools, fetching pages as they are needed. An error
// is the last thing yielded. As in every list, a malformed entry is logged and
// left out; so is a tool whose x-mcp-header marks are invalid.
func (c *Client) Tools(ctx context.Context) iter.Seq2[mcp.Tool, error] {
	return func(yield func(mcp.Tool, error) bool) {
		changes := c.tools.changes.Load()
		l := list[mcp.Tool]{
			client: c, method: mcp.MethodListTools, member: "tools",
			id:    func(t *mcp.Tool) string { return t.Name },
			admit: func(t *mcp.Tool) error { return c.tools.learn(t, changes) },
		}
		l.all(ctx)(yield)
	}
}

// Prompts yields the server's prompts, as [Client.Tools] does its tools.
func (c *Client) Prompts(ctx context.Context) iter.Seq2[mcp.Prompt, error] {
	id := func(p *mcp.Prompt) string { return p.Name }
	return list[mcp.Prompt]{client: c, method: mcp.MethodListPrompts, member: "prompts", id: id}.all(ctx)
}

// Resources yields the server's resources, as [Client.Tools] does its tools.
func (c *Client) Resources(ctx context.Context) iter.Seq2[mcp.Resource, error] {
	id := func(r *mcp.Resource) string { return r.URI }
	return list[mcp.Resource]{client: c, method: mcp.MethodListResources, member: "resources", id: id}.all(ctx)
}

// ResourceTemplates yields the server's resource templates, as [Client.Tools] does its tools.
func (c *Client) ResourceTemplates(ctx context.Context) iter.Seq2[mcp.ResourceTemplate, error] {
	id := func(t *mcp.ResourceTemplate) string { return t.URITemplate }
	return list[mcp.ResourceTemplate]{client: c, method: mcp.MethodListResourceTemplates, member: "resourceTemplates", id: id}.all(ctx)
}

// List yields the entries of a paged method of an extension, which stand in the
// named member of each result. id returns what tells an entry from the others.
func List[T any](ctx context.Context, c *Client, method, member string, id func(*T) string) iter.Seq2[T, error] {
	return list[T]{client: c, method: method, member: member, id: id}.all(ctx)
}

// Collect gathers a list into a slice. With an error come the entries before it.
func Collect[T any](entries iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for entry, err := range entries {
		if err != nil {
			return all, err
		}
		all = append(all, entry)
	}
	return all, nil
}

type list[T any] struct {
	client         *Client
	method, member string
	id             func(*T) string
	admit          func(*T) error // optional
}

func (l list[T]) all(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := l.walk(ctx, yield); err != nil {
			l.client.cache.dropMethods(l.method) // a cached page may hold a cursor that has expired
			var none T
			yield(none, err)
		}
	}
}

func (l list[T]) walk(ctx context.Context, yield func(T, error) bool) error {
	var cursor *string
	opening := map[string]bool{} // the ids on the first page
	seed, followed := maphash.MakeSeed(), map[uint64]bool{}
	for range l.client.opts.MaxPages {
		entries, next, err := l.page(ctx, cursor)
		// "" is a cursor like any other, but some servers mean "the end" by it.
		// They show that by refusing it, or by starting over.
		if cursor != nil && *cursor == "" && (hasCode(err, jsonrpc.CodeInvalidParams) ||
			err == nil && l.startsOver(entries, next, opening)) {
			return nil
		}
		if err != nil {
			return err
		}
		if next != nil {
			sum := maphash.String(seed, *next)
			if followed[sum] {
				return fmt.Errorf("%w: %s repeats the cursor %.100q", ErrIncompleteList, l.method, *next)
			}
			followed[sum] = true
		}
		for i := range entries {
			if cursor == nil && next != nil {
				opening[l.id(&entries[i])] = true
			}
			if !yield(entries[i], nil) {
				return nil
			}
		}
		if cursor = next; cursor == nil {
			return nil
		}
	}
	return fmt.Errorf("%w: %s has more than %d pages (the MaxPages option)", ErrIncompleteList, l.method, l.client.opts.MaxPages)
}

func (l list[T]) startsOver(entries []T, next *string, opening map[string]bool) bool {
	if len(entries) == 0 {
		return next != nil && *next == ""
	}
	return !slices.ContainsFunc(entries, func(entry T) bool { return !opening[l.id(&entry)] })
}

func (l list[T]) page(ctx context.Context, cursor *string) (entries []T, next *string, err error) {
	req := &transport.Request{ID: wanted, Method: l.method}
	if cursor != nil {
		req.Params = jsonrpc.Object{{Name: "cursor", Value: codec.Quote(*cursor)}}
	}
	res, err := l.client.send(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	if text, ok := res.Body.Text("nextCursor"); ok {
		next = &text
	} else if !codec.Absent(res.Body.Get("nextCursor")) {
		return nil, nil, invalidResult(l.method, errors.New("nextCursor is not a string"))
	}
	if entries, err = l.decode(ctx, res.Body.Get(l.member)); err != nil {
		return nil, nil, invalidResult(l.method, fmt.Errorf("%s: %w", l.member, err))
	}
	kept := entries[:0]
	for i := range entries {
		if err := l.check(&entries[i]); err != nil {
			l.skip(ctx, &entries[i], err)
		} else {
			kept = append(kept, entries[i])
		}
	}
	return kept, next, nil
}

func (l list[T]) decode(ctx context.Context, array []byte) ([]T, error) {
	var entries []T
	if codec.Kind(array) == 'n' || codec.Redecode(array, &entries) == nil {
		return entries, nil
	}
	// One entry must not hide the others, so take them singly.
	entries = nil
	err := codec.Elements(array, func(raw []byte) error {
		var entry T
		if err := codec.Unmarshal(raw, &entry); err != nil {
			l.skip(ctx, &entry, err)
		} else {
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, err
}

func (l list[T]) check(entry *T) error {
	switch {
	case l.id(entry) == "":
		return errors.New("it has no name or URI")
	case l.admit != nil:
		return l.admit(entry)
	}
	return nil
}

func (l list[T]) skip(ctx context.Context, entry *T, why error) {
	l.client.opts.Logger.WarnContext(ctx, "leaving a malformed entry out of a list",
		"method", l.method, "entry", fmt.Sprintf("%.200s", l.id(entry)), "error", why)
}
