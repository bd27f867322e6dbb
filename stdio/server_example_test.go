package stdio_test

import (
	"context"
	"log"
	"os"
	"strings"

	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/stdio"
)

func ExampleServe() {
	s := server.New("notes", "1.0.0", nil)
	if err := stdio.Serve(context.Background(), s, nil); err != nil {
		log.Fatal(err)
	}
}

func ExampleServeStream() {
	s := server.New("notes", "1.0.0", nil)
	requests := strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`)
	if err := stdio.ServeStream(context.Background(), requests, os.Stdout, s, nil); err != nil {
		log.Fatal(err)
	}
	// Output: {"jsonrpc":"2.0","id":1,"result":{}}
}
