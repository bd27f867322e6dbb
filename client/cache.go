package client

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// entryOverhead is what an entry counts for besides its bytes. It also bounds
// their number, and so the work of an invalidation.
const entryOverhead = 4 << 10

// A cache keeps results for as long as their hints allow. A nil one keeps nothing.
type cache struct {
	identity func(context.Context) string // nil: private results are not kept
	capacity int

	mu      sync.Mutex
	entries *simplelru.LRU[cacheKey, cacheEntry]
	size    int
	drops   uint64
}

type cacheKey struct{ method, name, params, meta string }

type cacheEntry struct {
	result   transport.Result
	identity string
	expires  time.Time
	size     int
}

// A slot is the place for a request's result, as things stood when it was sent.
type slot struct {
	key      cacheKey
	identity string
	drops    uint64
}

func newCache(opts *Options) *cache {
	if opts.CacheSize < 0 {
		return nil
	}
	c := &cache{identity: opts.CacheIdentity, capacity: opts.CacheSize}
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ cacheKey, e cacheEntry) { c.size -= e.size }) // fails only for no size
	return c
}

// slot returns nil if the result of req must not be cached.
func (c *cache) slot(ctx context.Context, req *transport.Request) *slot {
	switch req.Method {
	case mcp.MethodDiscover, mcp.MethodListTools, mcp.MethodListPrompts,
		mcp.MethodListResources, mcp.MethodListResourceTemplates, mcp.MethodReadResource:
	default:
		return nil
	}
	// A header from middleware may be a credential.
	if c == nil || len(req.SendHeader) > 0 || req.Params.Get("inputResponses") != nil || req.Params.Get("requestState") != nil {
		return nil
	}
	// Any of _meta may shape the result, but for the trace, which is new each time.
	meta := string(req.Meta.ClientCapabilities) + string(req.Meta.Extra.Without("traceparent", "tracestate").JSON())
	s := &slot{key: cacheKey{req.Method, req.Name, string(req.Params.JSON()), meta}}
	if c.identity != nil {
		s.identity = c.identity(ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.drops = c.drops
	return s
}

// get returns a fresh result, with the time that it has left as its hint.
func (c *cache) get(s *slot) (transport.Result, bool) {
	if s == nil {
		return transport.Result{}, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Get(s.key)
	e.result.Cache.TTL = time.Until(e.expires)
	return e.result, ok && e.result.Cache.TTL > 0 && (e.result.Cache.Scope == mcp.CachePublic || e.identity == s.identity)
}

func (c *cache) put(ctx context.Context, s *slot, res *transport.Result) {
	if s == nil {
		return
	}
	size := entryOverhead + len(s.key.params) + len(s.key.meta) + len(res.ServerInfo) + len(res.Meta.JSON())
	for _, m := range res.Body {
		size += len(m.Name) + len(m.Value)
	}
	// A sign-in during the request leaves it open whose result this is.
	attributable := res.Cache.Scope == mcp.CachePublic || c.identity != nil && c.identity(ctx) == s.identity

	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(s.key)
	// After a drop, the result may be from before the change that caused it.
	if !attributable || res.Type != mcp.ResultComplete || res.Cache.TTL <= 0 || size > c.capacity || c.drops != s.drops {
		return
	}
	c.entries.Add(s.key, cacheEntry{*res, s.identity, time.Now().Add(res.Cache.TTL), size})
	for c.size += size; c.size > c.capacity; {
		c.entries.RemoveOldest()
	}
}

// drop removes the results whose key matches.
func (c *cache) drop(match func(cacheKey) bool) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drops++
	for _, key := range c.entries.Keys() {
		if match(key) {
			c.entries.Remove(key)
		}
	}
}

// dropMethods removes the results of the methods that start with prefix.
func (c *cache) dropMethods(prefix string) {
	c.drop(func(k cacheKey) bool { return strings.HasPrefix(k.method, prefix) })
}

// invalidate forgets what a notification makes stale.
func (c *core) invalidate(n transport.Notification) {
	switch n.Method {
	case mcp.MethodAcknowledged: // nobody was told of the changes before it
		c.tools.outdate()
		c.cache.dropMethods("")
	case mcp.MethodToolsChanged:
		c.tools.outdate()
		c.cache.dropMethods("tools/")
	case mcp.MethodPromptsChanged:
		c.cache.dropMethods("prompts/")
	case mcp.MethodResourcesChanged:
		c.cache.dropMethods("resources/")
	case mcp.MethodResourceUpdated:
		uri, _ := n.Params.Text("uri") // may be a part of the resource that was read
		c.cache.drop(func(k cacheKey) bool { return k.method == mcp.MethodReadResource && strings.HasPrefix(uri, k.name) })
	}
}
