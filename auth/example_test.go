package auth_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

func ExampleNewGuard() {
	guard, err := auth.NewGuard("https://id.example.com", "https://notes.example.com/mcp", nil)
	if err != nil {
		log.Fatal(err)
	}
	handler := streamablehttp.NewHandler(server.New("notes", "1.0.0", nil), &streamablehttp.Options{Auth: guard.Protect})

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "https://notes.example.com/mcp", nil))
	fmt.Println(w.Code, w.Header().Get("WWW-Authenticate"))
	// Output: 401 Bearer resource_metadata="https://notes.example.com/.well-known/oauth-protected-resource/mcp"
}

func ExampleNewTransport() {
	const url = "https://notes.example.com/mcp"
	dir, err := os.UserConfigDir()
	if err != nil {
		log.Fatal(err)
	}
	t, err := auth.NewTransport(url, &auth.TransportOptions{Store: auth.NewFileStore(filepath.Join(dir, "myapp", "tokens"))})
	if err != nil {
		log.Fatal(err)
	}
	defer t.Close()

	// The browser opens if the server wants a token and none is stored.
	c, err := client.Connect(context.Background(), &streamablehttp.Transport{URL: url, HTTPClient: t.Client()}, nil)
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()
	fmt.Println(c.ServerInfo().Name)
}
