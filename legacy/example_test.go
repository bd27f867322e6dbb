package legacy_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/towpath-mcp/towpath/legacy"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

func ExampleOptions() {
	h := streamablehttp.NewHandler(server.New("notes", "1.0.0", nil), &streamablehttp.Options{
		Legacy: legacy.Options{MinRevision: mcp.Revision20250618},
	})
	for _, revision := range []string{"2025-06-18", "2025-03-26"} {
		body := `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"` + revision + `"}}`
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/mcp", strings.NewReader(body)))
		fmt.Println(revision, w.Code)
	}
	// Output:
	// 2025-06-18 200
	// 2025-03-26 400
}
