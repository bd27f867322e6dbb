package mcptest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/mcptest"
	"github.com/towpath-mcp/towpath/server"
)

func Example() {
	t := new(exampleT) // in a test, its *testing.T
	defer t.end()

	s := server.New("greeter", "1.0.0", nil)
	server.AddTool(s, mcp.Tool{Name: "greet"}, func(context.Context, struct{}) (string, error) { return "hello", nil })

	c := mcptest.Connect(t, s, &mcptest.Options{Client: client.Options{Revision: mcp.Revision20250618}})
	text, err := client.Call[string](t.Context(), c, "greet", nil)
	fmt.Println(c.Revision(), text, err)
	// Output: 2025-06-18 hello <nil>
}

type exampleT struct {
	testing.TB
	cleanups []func()
}

func (*exampleT) Helper()                  {}
func (*exampleT) Context() context.Context { return context.Background() }
func (t *exampleT) Cleanup(f func())       { t.cleanups = append(t.cleanups, f) }

func (t *exampleT) end() {
	for _, f := range t.cleanups {
		defer f()
	}
}
