package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/mcp"
)

const callHelp = `Call a tool.

Each value is typed by the tool's schema, so text=42 stays a string and count=42
is a number. Repeat a key for an array, and use outer.inner=value for an object.
key:=JSON gives any value as it is. Images, audio and blobs are saved to files.`

func (a *app) callCommand() *cobra.Command {
	var source, key string
	u, out := &user{app: a}, &printer{app: a}
	cmd := &cobra.Command{
		Use: "call TARGET TOOL [key=value...]", Short: "Call a tool", Long: callHelp,
		ValidArgsFunction: a.complete(completeCall),
		RunE: a.withTarget(1, many, func(ctx context.Context, t config.Server, args []string) error {
			name := args[0]
			assignments, err := parseAssignments(args[1:])
			if err != nil {
				return err
			}
			arguments, err := interruptible(ctx, source, readArguments)
			if err != nil {
				return err
			}
			c, err := a.connect(ctx, t, u)
			if err != nil {
				return err
			}
			if len(assignments) > 0 {
				// A tool that is not listed may still exist; its values are then strings.
				tool, _, err := findTool(ctx, c, name)
				if err != nil {
					return fmt.Errorf("listing the tools, to type the arguments: %w", err)
				}
				for _, v := range assignments {
					if arguments, err = v.assign(arguments, parseShape(tool.InputSchema), v.key); err != nil {
						return err
					}
				}
			}
			bar := &progressBar{app: a}
			res, err := c.Using(client.CallOptions{Progress: bar.show, IdempotencyKey: key}).CallTool(ctx, name, arguments.JSON())
			bar.end()
			if unknown, ok := errors.AsType[*client.OutcomeUnknownError](err); ok && unknown.IdempotencyKey != "" {
				return fmt.Errorf("%w; if the server deduplicates the tool, --key %s asks again safely", err, unknown.IdempotencyKey)
			} else if res == nil {
				return err
			}
			// A result that breaks the tool's schema is still shown, since the tool has run.
			if err := errors.Join(err, out.toolResult(name, res)); err != nil || !res.IsError {
				return err
			}
			return &exitError{exitFailed, fmt.Errorf("the tool %q reported an error", name)}
		}),
	}
	cmd.Flags().StringVarP(&source, "args", "a", "", "the arguments as a `JSON` object, or @FILE, or - for stdin")
	cmd.Flags().StringVar(&key, "key", "", "the call's idempotency `key`, instead of a random one")
	u.addFlags(cmd)
	out.addFlags(cmd)
	return cmd
}

func findTool(ctx context.Context, c *client.Client, name string) (_ mcp.Tool, found bool, _ error) {
	for tool, err := range c.Tools(ctx) {
		if err != nil || tool.Name == name {
			return tool, err == nil, err
		}
	}
	return mcp.Tool{}, false, nil
}

// interruptible lets Ctrl-C end a read of stdin, which nothing else can. The
// process exits next, and the read with it.
func interruptible[T any](ctx context.Context, source string, read func(string) (T, error)) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read(source)
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
