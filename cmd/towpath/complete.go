package main

import (
	"context"
	"iter"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
)

const completionTimeout = 2 * time.Second

// A completer suggests the next argument, given those that follow the target.
type completer func(ctx context.Context, c *client.Client, args []string) []string

// complete completes the target from the config file, and the rest from the
// server. The Tab key starts no command and no sign-in.
func (a *app) complete(rest completer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		a.interactive, a.trace, a.log = false, false, slog.New(slog.DiscardHandler)
		directive := cobra.ShellCompDirectiveNoFileComp
		var matches []string
		for _, word := range a.candidates(ctx, args, rest) {
			if strings.HasPrefix(word, typed) && word == oneLine(word) && !strings.ContainsAny(word, shellSyntax) {
				if matches = append(matches, word); strings.HasSuffix(word, "=") {
					directive |= cobra.ShellCompDirectiveNoSpace
				}
			}
		}
		return matches, directive
	}
}

// shellSyntax is what a server's word must not put on the user's command line.
const shellSyntax = " `$;&|<>()'\"\\!*{}"

// candidates returns nothing where anything fails: completion has no place for errors.
func (a *app) candidates(ctx context.Context, args []string, rest completer) (words []string) {
	if len(args) == 0 {
		servers, _ := a.loadConfig(ctx, "")
		for _, s := range servers {
			words = append(words, s.Name)
		}
		return words
	}
	t, _ := a.named(ctx, args[0])
	if t.HTTP == nil || rest == nil || a.addHeaders(t) != nil {
		return nil
	}
	c, err := a.connect(ctx, t, nil)
	if err != nil {
		return nil
	}
	return rest(ctx, c, args[1:])
}

func namesOf[T any](entries iter.Seq2[T, error], name func(T) string) (names []string) {
	for entry, err := range entries {
		if err == nil {
			names = append(names, name(entry))
		}
	}
	return names
}

func completeTool(ctx context.Context, c *client.Client, args []string) []string {
	if len(args) > 0 {
		return nil
	}
	return namesOf(c.Tools(ctx), func(t mcp.Tool) string { return t.Name })
}

func completeCall(ctx context.Context, c *client.Client, args []string) (keys []string) {
	if len(args) == 0 {
		return completeTool(ctx, c, nil)
	}
	tool, _, _ := findTool(ctx, c, args[0])
	for _, f := range parseShape(tool.InputSchema).fields() {
		keys = append(keys, f.name+"=")
	}
	return keys
}

func completeResource(ctx context.Context, c *client.Client, _ []string) []string {
	return namesOf(c.Resources(ctx), func(r mcp.Resource) string { return r.URI })
}

func completePrompt(ctx context.Context, c *client.Client, args []string) (words []string) {
	prompts, _ := client.Collect(c.Prompts(ctx))
	for _, prompt := range prompts {
		if len(args) == 0 {
			words = append(words, prompt.Name)
		} else if prompt.Name == args[0] {
			for _, arg := range prompt.Arguments {
				words = append(words, arg.Name+"=")
			}
		}
	}
	return words
}
