package stdio_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/testkit"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/stdio"
	"github.com/towpath-mcp/towpath/transport"
)

// The count includes the scripted server.
func TestClientAllocations(t *testing.T) {
	if testkit.Race() {
		t.Skip("the race detector allocates")
	}
	conn := dialScripted(t, stdio.StreamTransport{}, transport.Peer{}, func(_ jsonrpc.Message, say func(string), _ io.Closer) { say(dialOK) })
	assert.LessOrEqual(t, testing.AllocsPerRun(200, func() {
		_, err := dialCall(t.Context(), conn, "x")
		require.NoError(t, err)
	}), 22.0)
}
