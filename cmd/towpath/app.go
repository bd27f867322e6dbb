package main

import (
	"context"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/mcp"
)

// An app is one run of the command.
type app struct {
	*console
	flags
	log     *slog.Logger
	secrets secrets
	// unanswered is why a question got no answer. An old server's own failure would hide that.
	unanswered atomic.Pointer[error]

	mu       sync.Mutex
	cleanups []func()
}

// flags are those that every command has.
type flags struct {
	config   string
	headers  []string
	inputs   []string
	revision string
	timeout  time.Duration
	json     bool
	trace    bool
	quiet    bool
	clientID string
	issuer   string
	scopes   []string
}

const overview = `List, call, probe and bridge MCP servers of any revision.

A TARGET is a URL, a name from --config FILE, or a command after --:

  towpath tools http://localhost:8080/mcp
  towpath call --config .mcp.json notes add-note text=hello
  towpath call add-note text=hello -- go run ./examples/notes -stdio

Exit codes: 1 the tool failed, or probe found a problem; 2 bad usage; 3 no connection;
4 the server refused the request; 5 not authorized; 6 outcome unknown; 130 interrupted.`

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use: "towpath", Long: overview, Version: version(),
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: a.prepare,
	}
	f := root.PersistentFlags()
	f.StringVarP(&a.config, "config", "c", os.Getenv("TOWPATH_CONFIG"), "a host's mcpServers `file` (or $TOWPATH_CONFIG)")
	f.StringArrayVar(&a.inputs, "input", nil, "`id=value` for a ${input:id} of the config file")
	f.StringArrayVarP(&a.headers, "header", "H", nil, "an HTTP header to send, as `'Name: value'`")
	f.StringVar(&a.revision, "revision", "", "speak only this `revision` to the target")
	f.DurationVar(&a.timeout, "timeout", 0, "give up after this `time`, such as 30s")
	f.BoolVar(&a.json, "json", false, "print results as JSON")
	f.BoolVar(&a.trace, "trace", false, "show the wire on stderr, with secrets hidden")
	f.BoolVarP(&a.quiet, "quiet", "q", false, "hide progress, and the server's logs and stderr")
	f.StringVar(&a.clientID, "client-id", "", "a pre-registered OAuth client `id` (its secret goes in $TOWPATH_CLIENT_SECRET)")
	f.StringVar(&a.issuer, "issuer", "", "the only OAuth issuer to use, as a `URL`")
	f.StringSliceVar(&a.scopes, "scope", nil, "OAuth `scopes` to ask for besides those that the server names")
	_ = root.RegisterFlagCompletionFunc("revision", cobra.FixedCompletions(revisionNames(), cobra.ShellCompDirectiveNoFileComp)) // it exists

	root.AddCommand(
		a.toolsCommand(), a.resourcesCommand(), a.promptsCommand(), a.serversCommand(),
		a.callCommand(), a.readCommand(), a.promptCommand(), a.listenCommand(),
		a.bridgeCommand(), a.probeCommand(), a.loginCommand(), a.logoutCommand(),
	)
	return root
}

func (a *app) prepare(cmd *cobra.Command, _ []string) error {
	a.log = a.logger()
	slog.SetDefault(a.log)
	if a.revision != "" && !slices.Contains(revisionNames(), a.revision) {
		return usagef("--revision must be one of %s", join(revisionNames()))
	}
	if a.timeout > 0 {
		ctx, cancel := context.WithTimeout(cmd.Context(), a.timeout)
		a.atExit(cancel)
		cmd.SetContext(ctx)
	}
	return nil
}

// atExit has f run when the command ends, before what was registered earlier.
func (a *app) atExit(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cleanups = append(a.cleanups, f)
}

func (a *app) close() {
	a.mu.Lock()
	cleanups := a.cleanups
	a.mu.Unlock()
	for _, f := range slices.Backward(cleanups) {
		f()
	}
}

func revisionNames() (names []string) {
	for _, r := range mcp.Revisions() {
		names = append(names, string(r))
	}
	return names
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
