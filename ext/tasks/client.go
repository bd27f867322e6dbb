package tasks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// ClientOptions returns a copy of base, which may be nil, with the extension
// added. CallTool then waits for a task as [Wait] does, and cancels it when its
// context ends. The functions of this package need such a client.
func ClientOptions(base *client.Options) *client.Options {
	opts := *cmp.Or(base, &client.Options{})
	declared := mcp.Extensions{Extension: json.RawMessage("{}")}
	maps.Copy(declared, opts.Extensions)
	opts.Extensions = declared
	opts.SafeMethods = slices.Concat(opts.SafeMethods, []string{methodGet, methodUpdate, methodCancel})
	// Outermost, so that other middleware sees the requests as they are sent.
	wait := waiting(cmp.Or(opts.MaxInputRounds, transport.DefaultMaxInputRounds))
	opts.Middleware = slices.Concat([]transport.Middleware{wait}, opts.Middleware)
	return &opts
}

// Start calls a tool and does not wait. It returns the task, or else the result
// of a call that the server answered without one.
func Start(ctx context.Context, c *client.Client, tool string, arguments any) (*Task, *mcp.CallToolResult, error) {
	task := new(Task)
	res, err := c.CallTool(context.WithValue(ctx, apartKey{}, task), tool, arguments)
	if err == nil && task.ID != "" {
		return task, nil, nil
	}
	return nil, res, err
}

// Wait returns the result of a task, which any process may have started as the
// same principal. It puts the task's questions to the client's callbacks, and
// its progress to [client.CallOptions]. When ctx ends, the task goes on.
func Wait(ctx context.Context, c *client.Client, id string) (result *mcp.CallToolResult, err error) {
	err = c.Request(context.WithValue(ctx, apartKey{}, &Task{ID: id}), methodGet, params{ID: id}, &result)
	return result, err
}

// Get returns the present state of a task.
func Get(ctx context.Context, c *client.Client, id string) (*Task, error) {
	var members jsonrpc.Object
	if err := c.Request(ctx, methodGet, params{ID: id}, &members); err != nil {
		return nil, err
	}
	task := new(Task)
	return task, task.parse(transport.Result{Body: members})
}

// Update answers some or all of a task's InputRequests; see [client.Client.Answer].
func Update(ctx context.Context, c *client.Client, id string, answers map[string]json.RawMessage) error {
	return c.Request(ctx, methodUpdate, params{id, answers}, nil)
}

// Cancel asks the server to stop a task, which may still complete.
func Cancel(ctx context.Context, c *client.Client, id string) error {
	return c.Request(ctx, methodCancel, params{ID: id}, nil)
}

// Listen calls changed with each new state of the tasks, as far as the server
// sends them. A Towpath server begins with the present state, also after a gap.
func Listen(ctx context.Context, c *client.Client, ids []string, changed func(context.Context, *Task)) (*client.Subscription, error) {
	members, _ := jsonrpc.ObjectOf(filter{ids}) // strings always encode
	return c.Listen(ctx, client.Listener{Filter: members, Notification: func(ctx context.Context, n transport.Notification) {
		if t := new(Task); n.Method == methodStatus && t.parse(transport.Result{Body: n.Params, Meta: n.Meta}) == nil {
			changed(ctx, t)
		}
	}})
}

func (t *Task) parse(res transport.Result) error {
	err := res.Decode(t)
	if err != nil { // ISO 8601 is wider than what Go reads, and a time is not worth a result
		res.Body = res.Body.Without("createdAt", "lastUpdatedAt")
		err = res.Decode(t)
	}
	if err == nil && (t.ID == "" || !t.Status.Final() && t.Status != Working && t.Status != InputRequired) {
		err = errors.New("it lacks a taskId or a known status")
	}
	if err != nil {
		return fmt.Errorf("%w for a task: %w", client.ErrInvalidResult, err)
	}
	if t.Error != nil {
		t.Error = t.Error.AsRemote()
	}
	return nil
}
