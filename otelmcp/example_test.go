package otelmcp_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/otelmcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func Example() {
	spans := tracetest.NewSpanRecorder()
	traced := otelmcp.Middleware(&otelmcp.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})

	s := server.New("greeter", "1.0.0", nil)
	s.Use(traced)
	server.AddTool(s, mcp.Tool{Name: "greet"}, func(context.Context, struct{}) (string, error) { return "hello", nil })

	ctx := context.Background()
	c, err := client.Connect(ctx, &transport.InProcess{Handler: s}, &client.Options{Middleware: []transport.Middleware{traced}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	_, _ = c.CallTool(ctx, "greet", nil)

	for _, span := range spans.Ended() {
		fmt.Println(span.SpanKind(), span.Name())
	}
	// Output:
	// server server/discover
	// client server/discover
	// server tools/call greet
	// client tools/call greet
}
