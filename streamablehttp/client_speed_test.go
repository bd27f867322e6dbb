package streamablehttp_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/testkit"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// The count includes http.Client and the canned reply, but no connection.
func TestClientAllocations(t *testing.T) {
	if testkit.Race() {
		t.Skip("the race detector allocates")
	}
	id, header := 0, http.Header{"Content-Type": {"application/json"}}
	canned := dialRoundTripper(func(*http.Request) (*http.Response, error) {
		id++
		body := `{"jsonrpc":"2.0","id":` + strconv.Itoa(id) + `,"result":` + dialDiscovered + "}"
		return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: int64(len(body)), Body: io.NopCloser(strings.NewReader(body))}, nil
	})
	conn := dialConnect(t, &streamablehttp.Transport{URL: "http://127.0.0.1/mcp", HTTPClient: &http.Client{Transport: canned}})
	assert.LessOrEqual(t, testing.AllocsPerRun(200, func() { require.NoError(t, dialCall(t.Context(), conn, "x")) }), 46.0)
}
