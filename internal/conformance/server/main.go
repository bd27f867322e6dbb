// Command server is the server that the official conformance suite tests. One
// set of handlers, written on the public API, serves every revision.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/towpath-mcp/towpath/legacy"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state/valkey"
	"github.com/towpath-mcp/towpath/stdio"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// features holds what each file of this program adds to the server, from its init.
var features []func(*server.Server)

func main() {
	addr := flag.String("http", "127.0.0.1:3000", "serve HTTP at this `address`")
	useStdio := flag.Bool("stdio", false, "serve standard input and output instead")
	redisURL := flag.String("redis", "", "share state with other replicas through Valkey or Redis at this `URL`")
	flag.Parse()
	if err := run(*addr, *useStdio, *redisURL); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, useStdio bool, redisURL string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var opts server.Options
	if redisURL != "" {
		store, err := valkey.Open(redisURL)
		if err != nil {
			return err
		}
		defer store.Close()
		opts.Store = store
	}
	s := server.New("towpath-conformance", "1.0.0", &opts)
	for _, add := range features {
		add(s)
	}
	if useStdio {
		return stdio.Serve(ctx, s, nil)
	}
	return streamablehttp.ListenAndServe(ctx, addr, s, &streamablehttp.Options{SSE: true, Legacy: legacy.Options{Polling: true}})
}
