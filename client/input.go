package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/schema"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// Answer puts input requests to the callbacks in [Options], one at a time in
// the order of their keys. Calls do that by themselves; Answer is for
// extensions whose own results carry such requests.
func (c *Client) Answer(ctx context.Context, requests map[string]mcp.InputRequest) (map[string]json.RawMessage, error) {
	answers := make(map[string]json.RawMessage, len(requests))
	for _, key := range slices.Sorted(maps.Keys(requests)) {
		var err error
		if answers[key], err = c.answer(ctx, requests[key]); err != nil {
			return nil, fmt.Errorf("input request %.100q: %w", key, err)
		}
	}
	return answers, nil
}

// answerPeer answers a server that sends its requests by itself, and tells it what we lack.
func (c *Client) answerPeer(ctx context.Context, req mcp.InputRequest) (json.RawMessage, error) {
	answer, err := c.answer(ctx, req)
	if errors.Is(err, ErrCannotAnswer) {
		code := jsonrpc.CodeInvalidParams
		if errors.Is(err, errNoCallback) {
			code = jsonrpc.CodeMethodNotFound
		}
		return nil, &jsonrpc.Error{Code: code, Message: err.Error()}
	}
	return answer, err
}

var errNoCallback = fmt.Errorf("%w: no Elicit, Sample or Roots option is set for it", ErrCannotAnswer)

func (c *Client) answer(ctx context.Context, req mcp.InputRequest) (json.RawMessage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.questions.begin()
	defer c.questions.end()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()

	var answer any
	var err error
	switch {
	case req.Method == mcp.MethodElicit && c.opts.Elicit != nil:
		answer, err = c.elicit(ctx, req.Params)
	case req.Method == mcp.MethodCreateMessage && c.opts.Sample != nil:
		answer, err = c.sample(ctx, req.Params)
	case req.Method == mcp.MethodListRoots && c.opts.Roots != nil:
		var roots []mcp.Root
		roots, err = c.opts.Roots(ctx)
		answer = mcp.ListRootsResult{Roots: roots}
	default:
		err = errNoCallback
	}
	if c.open.Err() != nil {
		return nil, ErrClosed
	}
	if err != nil {
		// A callback's own failed request says nothing of the call that it serves.
		return nil, fmt.Errorf("%.100s: %w", req.Method, afterRunning(err))
	}
	return codec.Marshal(answer)
}

func (c *Client) sample(ctx context.Context, raw []byte) (*mcp.CreateMessageResult, error) {
	var params mcp.CreateMessageParams
	if err := codec.Unmarshal(raw, &params); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotAnswer, err)
	}
	if (len(params.Tools) > 0 || params.ToolChoice != nil) && !c.opts.SampleTools {
		return nil, fmt.Errorf("%w: it offers tools, and the SampleTools option is not set", ErrCannotAnswer)
	}
	result, err := c.opts.Sample(ctx, &params)
	if err == nil && result == nil {
		err = errors.New("the Sample callback returned no result")
	}
	return result, err
}

func (c *Client) elicit(ctx context.Context, raw []byte) (*mcp.ElicitResult, error) {
	params, err := c.parseQuestion(raw)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCannotAnswer, err)
	}
	form, isForm := params.RequestedSchema, params.Mode == mcp.ElicitForm
	result, err := c.opts.Elicit(ctx, params)
	switch {
	case err != nil:
		return nil, err
	case result == nil || !slices.Contains([]mcp.ElicitAction{mcp.ElicitAccept, mcp.ElicitDecline, mcp.ElicitCancel}, result.Action):
		return nil, errors.New("the Elicit callback must return the action accept, decline or cancel")
	case result.Action != mcp.ElicitAccept || !isForm:
		return &mcp.ElicitResult{Action: result.Action}, nil // what was typed and not submitted stays here
	}
	content, err := completeForm(form, result.Content)
	if err != nil {
		return nil, fmt.Errorf("the Elicit callback's answer does not fit the form: %w", err)
	}
	return &mcp.ElicitResult{Action: mcp.ElicitAccept, Content: content}, nil
}

func (c *Client) parseQuestion(raw []byte) (*mcp.ElicitParams, error) {
	params := new(mcp.ElicitParams)
	if err := codec.Unmarshal(raw, params); err != nil {
		return nil, err
	}
	switch params.Mode {
	case "", mcp.ElicitForm:
		params.Mode, params.URL = mcp.ElicitForm, ""
		if codec.Kind(params.RequestedSchema) != '{' {
			return nil, errors.New("the form has no requestedSchema")
		}
	case mcp.ElicitURL:
		if !c.opts.ElicitURLs {
			return nil, errors.New("it asks to visit a URL, and the ElicitURLs option is not set")
		}
		// The callback is likely to hand it to the system's opener, which runs other schemes.
		if u, err := url.Parse(params.URL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			return nil, errors.New("the URL to visit is not http or https")
		}
	default:
		return nil, fmt.Errorf("unknown mode %.100q", params.Mode)
	}
	return params, nil
}

// completeForm returns the answer with the defaults of the fields that it leaves out.
func completeForm(form mcp.Schema, answer map[string]any) (map[string]any, error) {
	var fields struct {
		Properties map[string]struct {
			Default json.RawMessage `json:"default"`
		} `json:"properties"`
	}
	_ = codec.Unmarshal(form, &fields) // a form that cannot be read has no defaults
	content := make(map[string]any, len(fields.Properties))
	for name, field := range fields.Properties {
		if !codec.Absent(field.Default) {
			content[name] = field.Default
		}
	}
	for name, value := range answer {
		if value != nil {
			content[name] = value
		}
	}
	encoded, err := codec.Marshal(content)
	if err != nil {
		return nil, err
	}
	// The server checks the answer too, so a form that we cannot compile is left to it.
	if validator, err := schema.Compile(form); err == nil {
		return content, validator.Validate(encoded)
	}
	return content, nil
}
