//go:build !race

package server_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func TestAllocationsDoNotGrowWithTheTools(t *testing.T) {
	type input struct {
		Text string `json:"text"`
	}
	for _, tools := range []int{1, 500} {
		s := newServer(server.Options{})
		for i := range tools {
			server.AddTool(s, mcp.Tool{Name: "t" + strconv.Itoa(i)}, func(_ context.Context, in input) (string, error) { return in.Text, nil })
		}
		for req, most := range map[*transport.Request]float64{
			toolCall(t, "t0", `{"text":"hello"}`): 6,
			request(t, mcp.MethodListTools, "{}"): 0,
		} {
			succeed(t, s, req)
			allocs := testing.AllocsPerRun(200, func() { _, _ = s.Handle(context.Background(), req, transport.Discard) })
			assert.LessOrEqual(t, allocs, most, "%s with %d tools", req.Method, tools)
		}
	}
}
