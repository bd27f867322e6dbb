package client

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/internal/schema"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// maxKnownTools bounds the table. A tool that falls out is listed again when it matters.
const maxKnownTools = 10_000

// A toolTable holds what calling the listed tools takes. Unlike the cache, it
// never answers for the server.
type toolTable struct {
	*lru.Cache[string, *toolInfo]
	seed    maphash.Seed
	changes *atomic.Uint64 // how often the server's tools may have changed
}

type toolInfo struct {
	*toolSchemas
	repeatable bool   // running it twice does no harm
	changes    uint64 // of the table, before the tool was listed
}

// toolSchemas outlive a listing that leaves them as they were.
type toolSchemas struct {
	inputSum, outputSum uint64
	mirrored            mirror.Params
	output              func() (*schema.Validator, error) // nil without an output schema
}

func newToolTable() toolTable {
	tools, _ := lru.New[string, *toolInfo](maxKnownTools) // fails only for no size
	return toolTable{Cache: tools, seed: maphash.MakeSeed(), changes: new(atomic.Uint64)}
}

// outdate keeps what is known only as a guess at the headers, which the server checks.
func (t *toolTable) outdate() { t.changes.Add(1) }

// learn notes a listed tool, or says why it cannot be used.
func (t *toolTable) learn(tool *mcp.Tool, changes uint64) error {
	if tool.InputSchema == nil {
		tool.InputSchema = mcp.Schema(`{"type":"object"}`)
	}
	schemas, err := t.schemasOf(tool)
	if err != nil {
		t.Remove(tool.Name)
		return err
	}
	hints := tool.Annotations
	repeatable := tool.Meta[mcp.MetaDeduplicated] == true || hints != nil && (hints.ReadOnlyHint || hints.IdempotentHint)
	t.Add(tool.Name, &toolInfo{toolSchemas: schemas, repeatable: repeatable, changes: changes})
	return nil
}

// schemasOf checks only the outline of the schemas. A pattern or a dialect that
// this library cannot run is no reason to hide a tool from a model.
func (t *toolTable) schemasOf(tool *mcp.Tool) (*toolSchemas, error) {
	inputSum, outputSum := maphash.Bytes(t.seed, tool.InputSchema), maphash.Bytes(t.seed, tool.OutputSchema)
	if known, ok := t.Peek(tool.Name); ok && known.inputSum == inputSum && known.outputSum == outputSum {
		return known.toolSchemas, nil
	}
	input, err := jsonrpc.ParseObject(tool.InputSchema)
	if kind, _ := input.Text("type"); err != nil || kind != "object" && input.Get("type") != nil {
		return nil, errors.New("inputSchema does not describe an object")
	}
	if properties := input.Get("properties"); !codec.Absent(properties) && codec.Kind(properties) != '{' {
		return nil, errors.New("the properties of inputSchema are not an object")
	}
	schemas := &toolSchemas{inputSum: inputSum, outputSum: outputSum}
	if tool.OutputSchema != nil {
		if codec.Kind(tool.OutputSchema) != '{' {
			return nil, errors.New("outputSchema is not an object")
		}
		output := slices.Clone(tool.OutputSchema) // the caller owns the tool
		schemas.output = sync.OnceValues(func() (*schema.Validator, error) { return schema.Compile(output) })
	}
	schemas.mirrored, err = mirror.ParseParams(tool.InputSchema)
	return schemas, err
}

// currentTool is findTool, unless the tool was listed since the last change that the client heard of.
func (c *Client) currentTool(ctx context.Context, name string) *toolInfo {
	if info, ok := c.tools.Get(name); ok && info.changes == c.tools.changes.Load() {
		return info
	}
	return c.findTool(ctx, name)
}

// findTool lists the tools afresh, as far as the one named. It returns nil if that fails.
func (c *Client) findTool(ctx context.Context, name string) *toolInfo {
	for tool, err := range c.Using(CallOptions{Refresh: true, Meta: c.call.Meta, Timeout: c.call.Timeout}).Tools(ctx) {
		if err != nil {
			c.opts.Logger.WarnContext(ctx, "cannot look up a tool", "tool", name, "error", err)
		} else if tool.Name == name {
			info, _ := c.tools.Get(name)
			return info
		}
	}
	return nil
}
