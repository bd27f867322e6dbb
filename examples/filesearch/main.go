// Filesearch is a local MCP server, over stdio, that searches the files under one directory.
//
// Install it with
//
//	go install github.com/towpath-mcp/towpath/examples/filesearch@latest
//
// and add it to a host's mcpServers file:
//
//	{"mcpServers": {"filesearch": {"command": "filesearch", "args": ["-root", "/path/to/project"]}}}
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/stdio"
)

func main() {
	dir := flag.String("root", ".", "the `directory` to search; nothing outside it is read")
	flag.Parse()
	if err := run(*dir); err != nil {
		log.Fatal(err)
	}
}

func run(dir string) error {
	// An os.Root refuses every path and link that leads out of it.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return stdio.Serve(ctx, newServer(root), nil)
}

func newServer(root *os.Root) *server.Server {
	s := server.New("filesearch", "1.0.0", nil)
	server.AddTool(s, mcp.Tool{
		Name:        "search",
		Description: "Find the lines that contain some text, in the files under the root",
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)},
	}, func(ctx context.Context, in Query) (Hits, error) {
		return search(ctx, root.FS(), in)
	})
	return s
}
