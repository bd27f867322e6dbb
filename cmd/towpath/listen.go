package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/mcp"
)

// A change is one line of listen's output.
type change struct {
	Time  time.Time `json:"time"`
	Event string    `json:"event"`
	URI   string    `json:"uri,omitempty"`
}

func (a *app) listenCommand() *cobra.Command {
	var count int
	cmd := &cobra.Command{
		Use: "listen TARGET [URI...]", Short: "Print changes to the lists, and to the given resources",
		ValidArgsFunction: a.complete(completeResource),
		RunE: a.withTarget(0, many, func(ctx context.Context, t config.Server, uris []string) error {
			c, err := a.connect(ctx, t, nil)
			if err != nil {
				return err
			}
			return a.listen(ctx, c, uris, count)
		}),
	}
	cmd.Flags().IntVarP(&count, "count", "n", 0, "stop after this `number` of changes")
	return cmd
}

func (a *app) listen(outer context.Context, c *client.Client, uris []string, count int) error {
	ctx, stop := context.WithCancel(outer)
	defer stop()
	seen := 0
	show := func(event, uri string) {
		if ctx.Err() != nil {
			return
		}
		if now := time.Now(); a.json {
			_ = a.printJSON(change{now, event, uri}) // it always encodes
		} else {
			a.println(oneLine(now.Format(time.TimeOnly) + " " + event + " " + uri))
		}
		if seen++; seen == count || a.writeError() != nil {
			stop()
		}
	}
	on := func(event string) func(context.Context) { return func(context.Context) { show(event, "") } }
	sub, err := c.Listen(ctx, client.Listener{
		ToolsChanged: on("tools-changed"), PromptsChanged: on("prompts-changed"), ResourcesChanged: on("resources-changed"),
		Resources:       uris,
		ResourceUpdated: func(_ context.Context, uri string) { show("resource-updated", uri) },
		Missed:          on("missed"),
	})
	if err == nil {
		topics := topicsOf(sub.Accepted())
		for _, uri := range uris {
			if !slices.Contains(topics, uri) {
				a.notef("The server will not tell of changes to %s", uri)
			}
		}
		if len(topics) == 0 && ctx.Err() == nil {
			return &exitError{exitRefused, errors.New("the server tells of no changes")}
		}
		a.notef("Listening for changes to %s", join(topics))
		err = sub.Wait()
	} else if outer.Err() != nil {
		return err
	}
	// Ctrl-C is the usual end, and so is --timeout unless a count was awaited.
	if ctx.Err() != nil && (count == 0 || outer.Err() == nil) {
		return nil
	}
	return err
}

func topicsOf(f mcp.SubscriptionFilter) (topics []string) {
	if f.ToolsListChanged {
		topics = append(topics, "tools")
	}
	if f.PromptsListChanged {
		topics = append(topics, "prompts")
	}
	if f.ResourcesListChanged {
		topics = append(topics, "resources")
	}
	return append(topics, f.ResourceSubscriptions...)
}
