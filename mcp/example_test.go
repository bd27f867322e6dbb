package mcp_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/towpath-mcp/towpath/mcp"
)

func Example() {
	var result mcp.CallToolResult
	err := json.Unmarshal([]byte(`{"content":[
		{"type":"text","text":"a chart"},
		{"type":"image","data":"iVBORw==","mimeType":"image/png"}]}`), &result)
	if err != nil {
		log.Fatal(err)
	}
	for _, block := range result.Content {
		switch block := block.(type) {
		case *mcp.TextContent:
			fmt.Println(block.Text)
		case *mcp.ImageContent:
			fmt.Println(block.MIMEType, len(block.Data), "bytes")
		}
	}
	// Output:
	// a chart
	// image/png 4 bytes
}
