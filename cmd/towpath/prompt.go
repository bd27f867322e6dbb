package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/config"
)

func (a *app) promptCommand() *cobra.Command {
	u, out := &user{app: a}, &printer{app: a}
	cmd := &cobra.Command{
		Use: "prompt TARGET PROMPT [key=value...]", Short: "Fill in a prompt",
		ValidArgsFunction: a.complete(completePrompt),
		RunE: a.withTarget(1, many, func(ctx context.Context, t config.Server, args []string) error {
			arguments, err := pairs("argument", args[1:])
			if err != nil {
				return err
			}
			c, err := a.connect(ctx, t, u)
			if err != nil {
				return err
			}
			res, err := c.GetPrompt(ctx, args[0], arguments)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(res)
			}
			for _, m := range res.Messages {
				a.write(a.bold(oneLine(string(m.Role))+":") + "\n")
				err = errors.Join(err, out.block(args[0], m.Content))
			}
			return err
		}),
	}
	u.addFlags(cmd)
	out.addFlags(cmd)
	return cmd
}
