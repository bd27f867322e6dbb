// Protected is an MCP server behind OAuth. So that it needs no outside service,
// it also runs a toy identity provider, which signs everyone in as "demo".
//
//	go run ./examples/protected
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

func main() {
	addr := flag.String("http", "127.0.0.1:3000", "serve on this loopback `address`, at /mcp")
	flag.Parse()
	l, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = serve(ctx, l)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, l net.Listener) error {
	resource := fmt.Sprintf("http://%s/mcp", l.Addr())
	issuer, stopIssuer, err := startToyIssuer(resource)
	if err != nil {
		return err
	}
	defer stopIssuer()

	// With a real identity provider, this is all that it takes.
	guard, err := auth.NewGuard(issuer, resource, &auth.GuardOptions{Scopes: []string{"notes:read"}})
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Serving %s\nTry: go run ./cmd/towpath call %[1]s add-note text=hello\n", resource)
	return streamablehttp.Serve(ctx, l, newServer(), &streamablehttp.Options{Auth: guard.Protect})
}

// AddNote is the input of add-note.
type AddNote struct {
	Text string `json:"text" jsonschema:"the note to save"`
}

func newServer() *server.Server {
	var mu sync.Mutex
	notes := map[string][]string{} // by principal
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	s := server.New("protected", "1.0.0", nil)

	server.AddTool(s, mcp.Tool{Name: "whoami", Description: "Tell who is signed in, and with which scopes", Annotations: readOnly},
		func(ctx context.Context, _ struct{}) (string, error) {
			who := server.Principal(ctx)
			return who.Subject + ": " + strings.Join(who.Scopes, " "), nil
		})

	server.AddTool(s, mcp.Tool{Name: "list-notes", Description: "List your notes", Annotations: readOnly},
		func(ctx context.Context, _ struct{}) (string, error) {
			mu.Lock()
			defer mu.Unlock()
			return strings.Join(notes[server.Principal(ctx).Key()], "\n"), nil
		})

	// A client whose token lacks the scope is told to ask the user for it.
	server.AddTool(s, mcp.Tool{Name: "add-note", Description: "Save a note"},
		func(ctx context.Context, in AddNote) (string, error) {
			mu.Lock()
			defer mu.Unlock()
			owner := server.Principal(ctx).Key()
			notes[owner] = append(notes[owner], in.Text)
			return "saved: " + in.Text, nil
		}, &server.ToolOptions{Scopes: []string{"notes:write"}})
	return s
}
