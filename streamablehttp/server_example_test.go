package streamablehttp_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

func ExampleNewHandler() {
	s := server.New("greeter", "1.0.0", nil)
	server.AddTool(s, mcp.Tool{Name: "greet"}, func(context.Context, struct{}) (string, error) { return "hello", nil })

	mux := http.NewServeMux()
	mux.Handle("/mcp", streamablehttp.NewHandler(s, nil))
	web := httptest.NewServer(mux)
	defer web.Close()

	ctx := context.Background()
	c, err := client.Connect(ctx, &streamablehttp.Transport{URL: web.URL + "/mcp"}, nil)
	if err != nil {
		log.Print(err)
		return
	}
	defer c.Close()
	res, err := c.CallTool(ctx, "greet", nil)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(res.Text())
	// Output: hello
}
