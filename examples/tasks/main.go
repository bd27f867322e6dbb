// Tasks is an MCP server whose one tool takes a while, and so runs as a task.
//
//	go run ./examples/tasks
//	go run ./cmd/towpath call http://127.0.0.1:3000/mcp export pages=50
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/towpath-mcp/towpath/ext/tasks"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/state/valkey"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

var (
	addr     = flag.String("http", "127.0.0.1:3000", "serve HTTP on this `address`, at /mcp")
	redisURL = flag.String("redis", "", "share tasks with other replicas through the Valkey or Redis at this `URL`")
)

type exportArgs struct {
	Pages int `json:"pages" jsonschema:"how many pages to export"`
}

type cover struct {
	Title string `json:"title" jsonschema:"the title on the cover"`
}

// export knows nothing of tasks. For a client without them it runs inline.
func export(ctx context.Context, in exportArgs) (string, error) {
	answer, err := server.Ask[cover](ctx, "cover", "What is the report called?")
	if err != nil {
		return "", err
	}
	log.Printf("exporting %q", answer.Title)
	for page := range in.Pages {
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(100 * time.Millisecond): // stands for the work
		}
		server.Progress(ctx, float64(page+1), float64(in.Pages), fmt.Sprintf("page %d", page+1))
	}
	return fmt.Sprintf("exported %q, %d pages", answer.Title, in.Pages), nil
}

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var opts server.Options
	if *redisURL != "" {
		store, err := valkey.Open(*redisURL)
		if err != nil {
			return err
		}
		defer store.Close()
		opts.Store = store
	}
	s := server.New("reports", "1.0.0", &opts)
	tasks.Enable(s, nil)
	server.AddTool(s, mcp.Tool{Name: "export", Description: "Export a report"}, export,
		&server.ToolOptions{Middleware: tasks.Optional})

	log.Printf("serving http://%s/mcp", *addr)
	return streamablehttp.ListenAndServe(ctx, *addr, s, nil) // at a signal, it lets tasks finish
}
