package config_test

import (
	"fmt"
	"log"

	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/stdio"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

func ExampleLoad() {
	servers, err := config.Load("testdata/mcp.json", nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range servers {
		switch t := s.Transport.(type) {
		case *stdio.Transport:
			fmt.Println(s.Name, t.Command, t.Args)
		case *streamablehttp.Transport:
			fmt.Println(s.Name, t.URL)
		default:
			fmt.Println(s.Err)
		}
	}
	// Output:
	// notes http://localhost:8080/mcp
	// files npx [-y @modelcontextprotocol/server-filesystem Zürich]
	// testdata/mcp.json:5: server "broken": "args" must be an array
}
