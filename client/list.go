package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/dial"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// Tools yields the server's tools, fetching pages as they are needed. An error
// is the last thing yielded. As in every list, a malformed entry is logged and
// left out; so is a tool whose x-mcp-header marks are invalid.
func (c *Client) Tools(ctx context.Context) iter.Seq2[mcp.Tool, error] {
	return func(yield func(mcp.Tool, error) bool) {
		for tool, err := range List(ctx, c, mcp.MethodListTools, "tools", func(t *mcp.Tool) string { return t.Name }) {
			if err != nil {
				yield(tool, err)
			} else if unusable := c.learn(&tool); unusable != nil {
				c.skip(ctx, mcp.MethodListTools, tool.Name, unusable)
			} else if !yield(tool, nil) {
				return
			}
		}
	}
}

// Prompts yields the server's prompts, as [Client.Tools] does its tools.
func (c *Client) Prompts(ctx context.Context) iter.Seq2[mcp.Prompt, error] {
	return List(ctx, c, mcp.MethodListPrompts, "prompts", func(p *mcp.Prompt) string { return p.Name })
}

// Resources yields the server's resources, as [Client.Tools] does its tools.
func (c *Client) Resources(ctx context.Context) iter.Seq2[mcp.Resource, error] {
	return List(ctx, c, mcp.MethodListResources, "resources", func(r *mcp.Resource) string { return r.URI })
}

// ResourceTemplates yields the server's resource templates, as [Client.Tools] does its tools.
func (c *Client) ResourceTemplates(ctx context.Context) iter.Seq2[mcp.ResourceTemplate, error] {
	return List(ctx, c, mcp.MethodListResourceTemplates, "resourceTemplates", func(t *mcp.ResourceTemplate) string { return t.URITemplate })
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

// List yields the entries of a paged method of an extension, which stand in the
// named member of each result. id returns what tells an entry from the others.
func List[T any](ctx context.Context, c *Client, method, member string, id func(*T) string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		earlier := map[uint64]bool{} // pages overlap if the list changes, or starts over
		for page, err := range c.pages(ctx, method) {
			entries, malformed := decodeEntries(page.Get(member), func(entry *T, why error) { c.skip(ctx, method, id(entry), why) })
			if err = cmp.Or(err, invalidResult(method, malformed)); err != nil {
				yield(*new(T), err)
				return
			}
			for i := range entries {
				if name := id(&entries[i]); name == "" {
					c.skip(ctx, method, name, errors.New("it has no name or URI"))
				} else if !earlier[maphash.String(seed, name)] && !yield(entries[i], nil) {
					return
				}
			}
			for i := range entries {
				earlier[maphash.String(seed, id(&entries[i]))] = true
			}
		}
	}
}

// pages yields the body of each page. Any cursor leads on, also an empty one.
func (c *Client) pages(ctx context.Context, method string) iter.Seq2[jsonrpc.Object, error] {
	return func(yield func(jsonrpc.Object, error) bool) {
		var params jsonrpc.Object
		followed, restarted := map[uint64]bool{}, false
		for range c.opts.MaxPages {
			res, err := c.request(ctx, method, params)
			if params != nil && !restarted && dial.HasCode(err, jsonrpc.CodeInvalidParams) {
				c.cache.drop(method, "") // the cursor has expired, perhaps in the cache
				params, restarted = nil, true
				clear(followed)
				continue
			}
			next := res.Body.Get("nextCursor")
			if !yield(res.Body, err) || err != nil || codec.Absent(next) {
				return
			}
			sum := maphash.Bytes(seed, next)
			if followed[sum] {
				yield(nil, fmt.Errorf("%w: %s repeats the cursor %.100q", ErrIncompleteList, method, next))
				return
			}
			params, followed[sum] = jsonrpc.Object{{Name: "cursor", Value: next}}, true
		}
		yield(nil, fmt.Errorf("%w: %s has more than %d pages (the MaxPages option)", ErrIncompleteList, method, c.opts.MaxPages))
	}
}

func decodeEntries[T any](array []byte, skip func(*T, error)) (entries []T, err error) {
	if codec.Redecode(array, &entries) == nil {
		return entries, nil
	}
	// One entry must not hide the others, so take them singly.
	entries = nil
	err = codec.Elements(array, func(raw []byte) error {
		var entry T
		if err := codec.Redecode(raw, &entry); err != nil {
			skip(&entry, err)
		} else {
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, err
}

func (c *core) skip(ctx context.Context, method, entry string, why error) {
	c.opts.Logger.WarnContext(ctx, "leaving a malformed entry out of a list", "method", method, "entry", fmt.Sprintf("%.200s", entry), "error", why)
}
