package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// CallTool calls a tool. arguments must encode as an object, or be nil.
//
// A tool's own failure is a result with IsError set, not an error. If the call
// may have run without an answer, the error is an [*OutcomeUnknownError].
func (c *Client) CallTool(ctx context.Context, name string, arguments any) (*mcp.CallToolResult, error) {
	encoded, err := codec.Marshal(arguments)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the arguments of tool %q: %w", name, err)
	case codec.Absent(encoded):
		encoded = []byte("{}")
	case codec.Kind(encoded) != '{':
		return nil, fmt.Errorf("the arguments of tool %q must encode as a JSON object, which this %T does not", name, arguments)
	}
	var tool *toolInfo
	if c.opts.ValidateResults {
		tool = c.currentTool(ctx, name)
	}
	res, err := c.send(ctx, &transport.Request{
		ID: wanted, Method: mcp.MethodCallTool, Name: name,
		Params: jsonrpc.Object{{Name: "name", Value: codec.Quote(name)}, {Name: "arguments", Value: encoded}},
	})
	if err != nil {
		return nil, err
	}
	result, err := decodeToolResult(&res)
	if err == nil && c.checkOutput(ctx, name, tool, result) != nil {
		// The schema may be what is out of date.
		if fresh := c.findTool(ctx, name); fresh != nil {
			tool = fresh
		}
		err = c.checkOutput(ctx, name, tool, result)
	}
	if err != nil {
		return nil, invalidResult(fmt.Sprintf("tool %q", name), err)
	}
	return result, nil
}

// decodeToolResult reads the members where they lie, since they can be large.
func decodeToolResult(res *transport.Result) (*mcp.CallToolResult, error) {
	result := &mcp.CallToolResult{StructuredContent: slices.Clone(res.Body.Get("structuredContent"))}
	if err := result.Content.UnmarshalJSON(res.Body.Get("content")); err != nil {
		return nil, err
	}
	switch codec.Kind(res.Body.Get("isError")) {
	case 't':
		result.IsError = true
	case 'f', 'n', 0:
	default:
		return nil, errors.New("isError is not a boolean")
	}
	if len(res.Meta) > 0 {
		return result, res.Meta.Decode(&result.Meta)
	}
	return result, nil
}

func (c *Client) checkOutput(ctx context.Context, name string, tool *toolInfo, result *mcp.CallToolResult) error {
	if tool == nil || tool.output == nil || result.IsError {
		return nil
	}
	if result.StructuredContent == nil {
		return errors.New("the tool has an output schema, but returned no structured content")
	}
	validator, err := tool.output()
	if err != nil {
		c.opts.Logger.WarnContext(ctx, "cannot check a result against its output schema", "tool", name, "error", err)
		return nil
	}
	return validator.Validate(result.StructuredContent)
}

// Call calls a tool and decodes its structured content, or else its text, as a
// T. A string takes the text as it is. A result with IsError set is a [*ToolError].
func Call[T any](ctx context.Context, c *Client, name string, arguments any) (T, error) {
	var out, none T
	result, err := c.CallTool(ctx, name, arguments)
	if err != nil {
		return none, err
	}
	if result.IsError {
		return none, &ToolError{Tool: name, Result: result}
	}
	if text, ok := any(&out).(*string); ok && codec.Kind(result.StructuredContent) != '"' {
		*text = result.Text()
	} else if err := result.Decode(&out); err != nil {
		return none, fmt.Errorf("reading the result of tool %q as %T: %w", name, out, err)
	}
	return out, nil
}

// GetPrompt fills in a prompt. arguments may be nil.
func (c *Client) GetPrompt(ctx context.Context, name string, arguments map[string]string) (*mcp.GetPromptResult, error) {
	params := jsonrpc.Object{{Name: "name", Value: codec.Quote(name)}}
	if len(arguments) > 0 {
		params = params.With("arguments", codec.MustMarshal(arguments))
	}
	result := new(mcp.GetPromptResult)
	if err := c.Request(ctx, mcp.MethodGetPrompt, params, result); err != nil {
		return nil, err
	}
	return result, nil
}

// ReadResource reads a resource.
func (c *Client) ReadResource(ctx context.Context, uri string) (*mcp.ReadResourceResult, error) {
	res, err := c.request(ctx, mcp.MethodReadResource, jsonrpc.Object{{Name: "uri", Value: codec.Quote(uri)}}, nil)
	if err != nil {
		return nil, err
	}
	result := &mcp.ReadResourceResult{Cache: res.Cache}
	err = codec.Redecode(res.Body.Get("contents"), &result.Contents)
	if err == nil && len(res.Meta) > 0 {
		err = res.Meta.Decode(&result.Meta)
	}
	if err != nil {
		return nil, invalidResult(mcp.MethodReadResource, err)
	}
	return result, nil
}

// Complete suggests values for an argument of a prompt or a variable of a resource template.
func (c *Client) Complete(ctx context.Context, params mcp.CompleteParams) (*mcp.Completion, error) {
	var result struct {
		Completion mcp.Completion `json:"completion"`
	}
	if err := c.Request(ctx, mcp.MethodComplete, params, &result); err != nil {
		return nil, err
	}
	return &result.Completion, nil
}
