package server_test

import (
	"context"
	"fmt"
	"log"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func Example() {
	type AddNote struct {
		Text string `json:"text" jsonschema:"the note to save"`
	}
	s := server.New("notes", "1.0.0", nil)
	server.AddTool(s, mcp.Tool{Name: "add-note", Description: "Save a note"},
		func(_ context.Context, in AddNote) (string, error) {
			return "saved: " + in.Text, nil
		})

	// A program would serve s with package stdio or streamablehttp.
	ctx := context.Background()
	c, err := client.Connect(ctx, &transport.InProcess{Handler: s}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(client.Call[string](ctx, c, "add-note", AddNote{Text: "hello"}))
	// Output: saved: hello <nil>
}

func ExampleAsk() {
	type Confirm struct {
		Sure bool `json:"sure"`
	}
	s := server.New("notes", "1.0.0", nil)
	server.AddTool(s, mcp.Tool{Name: "clear"}, func(ctx context.Context, _ struct{}) (string, error) {
		answer, err := server.Ask[Confirm](ctx, "confirm", "Delete 3 notes?")
		if err != nil {
			return "", err // the first time, this puts the question to the client
		}
		return fmt.Sprint("sure: ", answer.Sure), nil
	})

	ctx := context.Background()
	c, err := client.Connect(ctx, &transport.InProcess{Handler: s}, &client.Options{
		Elicit: func(_ context.Context, question *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			fmt.Println(question.Message)
			return &mcp.ElicitResult{Action: mcp.ElicitAccept, Content: map[string]any{"sure": true}}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(client.Call[string](ctx, c, "clear", nil))
	// Output:
	// Delete 3 notes?
	// sure: true <nil>
}
