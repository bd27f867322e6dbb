package transport_test

import (
	"context"
	"fmt"
	"log"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

func Example() {
	greet := transport.HandlerFunc(func(context.Context, *transport.Request, transport.Notifier) (transport.Result, error) {
		return transport.NewResult(mcp.TextResult("hello"))
	})
	// The same middleware fits a server and a client's connection.
	trace := func(next transport.Handler) transport.Handler {
		return transport.HandlerFunc(func(ctx context.Context, req *transport.Request, n transport.Notifier) (transport.Result, error) {
			fmt.Println(req.Method, req.Name)
			return next.Handle(ctx, req, n)
		})
	}

	req := &transport.Request{ID: jsonrpc.IntID(1), Method: mcp.MethodCallTool, Name: "greet"}
	res, err := transport.Chain(greet, trace).Handle(context.Background(), req, transport.Discard)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(res.Body.JSON()))
	// Output:
	// tools/call greet
	// {"content":[{"type":"text","text":"hello"}]}
}
