package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/towpath-mcp/towpath/ext/tasks"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
)

func init() { features = append(features, addTasks) }

func addTasks(s *server.Server) {
	tasks.Enable(s, nil)
	asTask := &server.ToolOptions{Middleware: tasks.Optional}
	type person struct {
		Name string `json:"name"`
	}
	type consent struct {
		Confirm bool `json:"confirm"`
	}

	server.AddTool(s, mcp.Tool{Name: "greet", Description: "Greet someone, without a task"},
		func(_ context.Context, in person) (string, error) { return "Hello, " + in.Name + "!", nil })

	server.AddTool(s, mcp.Tool{Name: "slow_compute", Description: "Work for some seconds"},
		func(ctx context.Context, in struct {
			Seconds float64 `json:"seconds"`
			Label   string  `json:"label,omitempty"`
		}) (string, error) {
			select {
			case <-time.After(time.Duration(in.Seconds * float64(time.Second))):
				return "computed " + in.Label, nil
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}, asTask)

	server.AddTool(s, mcp.Tool{Name: "failing_job", Description: "Fail as a tool, in a task"},
		func(context.Context, struct{}) (string, error) { return "", errors.New("the job failed") },
		&server.ToolOptions{Middleware: tasks.Required})

	server.AddTool(s, mcp.Tool{Name: "protocol_error_job", Description: "Panic in a task"},
		func(context.Context, struct{}) (string, error) { panic("the job broke") }, asTask)

	server.AddTool(s, mcp.Tool{Name: "confirm_delete", Description: "Ask one question in a task"},
		func(ctx context.Context, in struct {
			Filename string `json:"filename"`
		}) (string, error) {
			answer, err := server.Ask[consent](ctx, "confirm", "Delete "+in.Filename+"?")
			return fmt.Sprintf("delete %s: %t", in.Filename, answer.Confirm), err
		}, asTask)

	server.AddTool(s, mcp.Tool{Name: "multi_input", Description: "Ask two questions at once in a task"},
		func(ctx context.Context, _ struct{}) (string, error) {
			type signature struct {
				person
				consent
			}
			author, err1 := server.Ask[signature](ctx, "author", "Sign as the author")
			reviewer, err2 := server.Ask[signature](ctx, "reviewer", "Sign as the reviewer")
			return "signed by " + author.Name + " and " + reviewer.Name, errors.Join(err1, err2)
		}, asTask)

	server.AddTool(s, mcp.Tool{Name: "test_tool_with_task", Description: "Ask for a name, and then become a task"},
		func(ctx context.Context, _ struct{}) (string, error) {
			user, err := server.Ask[person](ctx, "user_name", "What is your name?")
			if err != nil {
				return "", err
			}
			if err := tasks.Begin(ctx); err != nil {
				return "", err
			}
			return "Hello, " + user.Name + "!", nil
		})
}
