package jsonrpc_test

import (
	"fmt"
	"log"

	"github.com/towpath-mcp/towpath/jsonrpc"
)

func Example() {
	req, fault := jsonrpc.Parse([]byte(`{"jsonrpc":"2.0","id":"a","method":"echo","params":{"text":"hi"}}`), 0)
	if fault != nil {
		log.Fatal(fault)
	}
	res := jsonrpc.Message{ID: req.ID, Result: jsonrpc.Object{{Name: "echo", Value: req.Params.Get("text")}}}
	fmt.Println(string(res.Append(nil)))
	// Output: {"jsonrpc":"2.0","id":"a","result":{"echo":"hi"}}
}
