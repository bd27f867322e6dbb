package tasks_test

import (
	"context"
	"fmt"
	"log"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/tasks"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
	"github.com/towpath-mcp/towpath/transport"
)

func Example() {
	ctx := context.Background()
	s := server.New("reports", "1.0.0", nil)
	tasks.Enable(s, nil)
	server.AddTool(s, mcp.Tool{Name: "export"},
		func(context.Context, struct{}) (string, error) { return "exported", nil },
		&server.ToolOptions{Middleware: tasks.Optional})

	c, err := client.Connect(ctx, &transport.InProcess{Handler: s}, tasks.ClientOptions(nil))
	if err != nil {
		log.Fatal(err)
	}
	// CallTool would do both steps. Apart, another process can take the second.
	task, _, err := tasks.Start(ctx, c, "export", nil)
	if err != nil {
		log.Fatal(err)
	}
	res, err := tasks.Wait(ctx, c, task.ID)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(task.Status, res.Text(), c.Close(), s.Drain(ctx))
	// Output: working exported <nil> <nil>
}
