package main

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// offered gathers a list. A server that lacks the method has an empty one.
func offered[T any](entries iter.Seq2[T, error]) ([]T, error) {
	list, err := client.Collect(entries)
	if len(list) == 0 && (err == nil || errors.Is(err, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound})) {
		return []T{}, nil
	}
	return list, err
}

// printList prints what came of a list, even if err then cut it short.
func printList[T any](a *app, plural string, list []T, err error, header []string, row func(T) []string) error {
	switch {
	case err != nil && len(list) == 0:
	case a.json:
		return errors.Join(err, a.printJSON(list))
	case len(list) == 0:
		a.notef("There are no %s", plural)
	default:
		rows := make([][]string, len(list))
		for i, entry := range list {
			rows[i] = row(entry)
		}
		a.printTable(header, rows)
	}
	return err
}

func (a *app) resourcesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resources TARGET", Short: "List the resources and their templates",
		ValidArgsFunction: a.complete(nil),
		RunE: a.withTarget(0, 0, func(ctx context.Context, t config.Server, _ []string) error {
			c, err := a.connect(ctx, t, nil)
			if err != nil {
				return err
			}
			resources, err := offered(c.Resources(ctx))
			templates := []mcp.ResourceTemplate{}
			if err == nil {
				templates, err = offered(c.ResourceTemplates(ctx))
			}
			if a.json && (err == nil || len(resources) > 0) {
				return errors.Join(err, a.printJSON(map[string]any{"resources": resources, "resourceTemplates": templates}))
			}
			for _, t := range templates {
				resources = append(resources, mcp.Resource{URI: t.URITemplate, Name: t.Name, MIMEType: t.MIMEType, Description: t.Description})
			}
			return printList(a, "resources", resources, err, []string{"URI", "TYPE", "DESCRIPTION"}, func(r mcp.Resource) []string {
				return []string{r.URI, r.MIMEType, cmp.Or(r.Description, r.Title, r.Name)}
			})
		}),
	}
}

func (a *app) promptsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "prompts TARGET", Short: "List the prompts",
		ValidArgsFunction: a.complete(nil),
		RunE: a.withTarget(0, 0, func(ctx context.Context, t config.Server, _ []string) error {
			c, err := a.connect(ctx, t, nil)
			if err != nil {
				return err
			}
			prompts, err := offered(c.Prompts(ctx))
			return printList(a, "prompts", prompts, err, []string{"NAME", "ARGUMENTS", "DESCRIPTION"}, func(p mcp.Prompt) []string {
				var names []string
				for _, arg := range p.Arguments {
					names = append(names, argumentName(arg.Name, arg.Required))
				}
				return []string{p.Name, strings.Join(names, " "), cmp.Or(p.Description, p.Title)}
			})
		}),
	}
}
