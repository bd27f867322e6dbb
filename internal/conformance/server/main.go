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

	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/stdio"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// features holds what each file of this program adds to the server, from its init.
var features []func(*server.Server)

func main() {
	addr := flag.String("http", "127.0.0.1:3000", "serve HTTP at this `address`")
	useStdio := flag.Bool("stdio", false, "serve standard input and output instead")
	flag.Parse()
	if err := run(*addr, *useStdio); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, useStdio bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	s := server.New("towpath-conformance", "1.0.0", nil)
	for _, add := range features {
		add(s)
	}
	if useStdio {
		return stdio.Serve(ctx, s, nil)
	}
	return streamablehttp.ListenAndServe(ctx, addr, s, nil)
}
