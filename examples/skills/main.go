// Skills is an MCP server that publishes the skills embedded in it, or those of a folder.
//
//	go run ./examples/skills
//	go run ./cmd/towpath read http://127.0.0.1:3000/mcp skill://release-notes/SKILL.md
package main

import (
	"context"
	"embed"
	"flag"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/towpath-mcp/towpath/ext/skills"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

//go:embed skills
var embedded embed.FS

var (
	addr = flag.String("http", "127.0.0.1:3000", "serve HTTP on this `address`, at /mcp")
	dir  = flag.String("dir", "", "serve the skills in this `folder` instead of the embedded ones")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s, err := newServer(*dir)
	if err != nil {
		return err
	}
	log.Printf("serving http://%s/mcp", *addr)
	return streamablehttp.ListenAndServe(ctx, *addr, s, nil)
}

func newServer(dir string) (*server.Server, error) {
	folder, err := fs.Sub(embedded, "skills")
	if err != nil {
		return nil, err
	}
	if dir != "" {
		folder = os.DirFS(dir)
	}
	s := server.New("handbook", "1.0.0", nil)
	return s, skills.Enable(s, folder, nil)
}
