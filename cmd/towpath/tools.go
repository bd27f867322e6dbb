package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/mcp"
)

// deepestField is how far into nested objects a tool's arguments are shown.
const deepestField = 3

func (a *app) toolsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "tools TARGET [TOOL]", Short: "List the tools, or show one with its arguments",
		ValidArgsFunction: a.complete(completeTool),
		RunE: a.withTarget(0, 1, func(ctx context.Context, t config.Server, args []string) error {
			c, err := a.connect(ctx, t, nil)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				tools, err := offered(c.Tools(ctx))
				return printList(a, "tools", tools, err, []string{"NAME", "ARGUMENTS", "DESCRIPTION"}, toolRow)
			}
			tool, found, err := findTool(ctx, c, args[0])
			switch {
			case err != nil:
				return err
			case !found:
				return &exitError{exitRefused, fmt.Errorf("the server lists no tool %q", args[0])}
			case a.json:
				return a.printJSON(tool)
			}
			a.printTool(tool)
			return nil
		}),
	}
}

func toolRow(tool mcp.Tool) []string {
	var names []string
	for _, f := range parseShape(tool.InputSchema).fields() {
		names = append(names, argumentName(f.name, f.needed()))
	}
	return []string{tool.Name, shorten(strings.Join(names, " "), 32), cmp.Or(tool.Description, tool.Title)}
}

func argumentName(name string, required bool) string {
	if required {
		return name
	}
	return "[" + name + "]"
}

func (a *app) printTool(tool mcp.Tool) {
	title := a.bold(oneLine(tool.Name))
	if hints := tool.Annotations; hints != nil && hints.ReadOnlyHint {
		title += " (read-only)"
	} else if hints != nil && hints.IdempotentHint {
		title += " (idempotent)"
	}
	a.write(title + "\n")
	if tool.Description != "" {
		a.println(tool.Description)
	}
	a.printFields("ARGUMENT", tool.InputSchema)
	a.printFields("RESULT", tool.OutputSchema)
}

func (a *app) printFields(heading string, schema mcp.Schema) {
	var rows [][]string
	var walk func(prefix string, s shape, depth int)
	walk = func(prefix string, s shape, depth int) {
		for _, f := range s.fields() {
			about := cmp.Or(f.text("description"), f.text("title"))
			if value := f.Get("default"); value != nil {
				about += " (default " + string(value) + ")"
			}
			rows = append(rows, []string{argumentName(prefix+f.name, f.needed()), f.typeName(), about})
			if depth < deepestField && len(rows) < 1000 { // $ref can make a small schema vast
				walk(prefix+f.name+".", f.shape, depth+1)
				walk(prefix+f.name+"[].", f.first("items"), depth+1)
			}
		}
	}
	if walk("", parseShape(schema), 1); len(rows) > 0 {
		a.write("\n")
		a.printTable([]string{heading, "TYPE", "DESCRIPTION"}, rows)
	}
}
