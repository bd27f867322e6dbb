package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
)

func (a *app) readCommand() *cobra.Command {
	u, out := &user{app: a}, &printer{app: a}
	cmd := &cobra.Command{
		Use: "read TARGET URI", Short: "Read a resource",
		Long:              "Read a resource. Redirected to a file, or with --raw, it is written byte for byte.",
		ValidArgsFunction: a.complete(completeResource),
	}
	cmd.RunE = a.withTarget(1, 1, func(ctx context.Context, t config.Server, args []string) error {
		c, err := a.connect(ctx, t, u)
		if err != nil {
			return err
		}
		bar := &progressBar{app: a}
		res, err := c.Using(client.CallOptions{Progress: bar.show}).ReadResource(ctx, args[0])
		bar.end()
		switch {
		case err != nil:
			return err
		case a.json:
			return a.printJSON(res)
		case a.raw && len(res.Contents) == 1 && !cmd.Flags().Changed("output-dir"):
			a.write(res.Contents[0].Text + string(res.Contents[0].Blob))
			return nil
		}
		for _, contents := range res.Contents {
			err = errors.Join(err, out.resource(contents))
		}
		return err
	})
	u.addFlags(cmd)
	out.addFlags(cmd)
	return cmd
}
