//go:build !race

package client_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// canned is a connection that costs nothing, which leaves the client's own work.
type canned struct{ result transport.Result }

func (c *canned) Connect(context.Context, transport.Peer) (transport.Conn, error) { return c, nil }
func (c *canned) Close() error                                                    { return nil }
func (c *canned) Handle(context.Context, *transport.Request, transport.Notifier) (transport.Result, error) {
	return c.result, nil
}

func TestAllocations(t *testing.T) {
	long := strings.Repeat("x", 256<<10)
	schema := `{"type":"object","properties":{"a":{"type":"string","description":"` + long[:900] + `"}}}`
	tools := make([]string, 100)
	for i := range tools {
		tools[i] = fmt.Sprintf(`{"name":"tool%d","description":"does it","inputSchema":%s}`, i, schema)
	}
	call := func(c *client.Client) error {
		_, err := c.CallTool(context.Background(), "echo", &text{"hello"})
		return err
	}
	list := func(c *client.Client) (err error) {
		for _, err = range c.Tools(context.Background()) { //nolint:revive // fetching is the work
		}
		return err
	}
	tests := []struct {
		name, reply string
		run         func(*client.Client) error
		allocs      float64
	}{
		{"echo", `{"content":[{"type":"text","text":"hello"}]}`, call, 20},
		{"structured", `{"content":[],"structuredContent":[` + strings.Repeat(`{"a":1},`, 1000) + `0]}`, call, 20},
		{"large", `{"content":[{"type":"text","text":"` + long + `"}]}`, call, 20},
		{mcp.MethodListTools, `{"tools":[` + strings.Join(tools, ",") + `]}`, list, 260},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			reply, err := result(tt.reply)
			require.NoError(t, err)
			c := connect(t, &canned{reply}, client.Options{CacheSize: -1})
			require.NoError(t, tt.run(c))

			const runs = 20
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			assert.LessOrEqual(t, testing.AllocsPerRun(runs-1, func() { _ = tt.run(c) }), tt.allocs)
			runtime.ReadMemStats(&after)
			assert.Less(t, int(after.TotalAlloc-before.TotalAlloc)/runs, len(tt.reply)*7/4+2048, "a result is copied once")
		})
	}
}
