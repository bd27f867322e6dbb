// Command towpath lists, calls, probes and bridges MCP servers of any revision.
//
// Run "towpath help" for its commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once

	// A write to a closed pipe must fail, not kill us and orphan the server's process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	a := &app{console: newConsole()}
	err := a.command().ExecuteContext(ctx)
	a.close()
	os.Exit(a.report(ctx, err))
}
