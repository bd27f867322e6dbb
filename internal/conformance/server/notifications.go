package main

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/towpath-mcp/towpath/legacy"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
)

func init() { features = append(features, addReports, addChanges, addCancellation) }

// pause spaces a call's notifications, so that a client sees them one by one.
const pause = 50 * time.Millisecond

func addReports(s *server.Server) {
	logSteps := func(ctx context.Context) (string, error) {
		for _, message := range []string{"Tool execution started", "Tool processing data", "Tool execution completed"} {
			server.Log(ctx, mcp.LevelInfo, message)
			time.Sleep(pause)
		}
		return "logged", nil
	}
	addPlainTool(s, "test_tool_with_logging", "Log three messages", logSteps)
	addPlainTool(s, "test_logging_tool", "Log three messages", logSteps)

	addPlainTool(s, "test_tool_with_progress", "Report progress three times", func(ctx context.Context) (string, error) {
		for _, done := range []float64{0, 50, 100} {
			server.Progress(ctx, done, 100, "")
			time.Sleep(pause)
		}
		return "done", nil
	})

	addPlainTool(s, "test_reconnection", "Outlast the stream that the call began on", func(ctx context.Context) (string, error) {
		legacy.Release(ctx, pause)
		time.Sleep(2 * pause)
		return "done", nil
	})
}

func addChanges(s *server.Server) {
	changeTool := func(context.Context) (string, error) {
		edition := rand.Text()
		addPlainTool(s, "test_changing_tool", "Edition "+edition, func(context.Context) (string, error) { return edition, nil })
		return edition, nil
	}
	_, _ = changeTool(context.Background()) // so that every replica lists the same names
	addPlainTool(s, "test_trigger_tool_change", "Change the list of tools", changeTool)
	changePrompt := func(context.Context) (string, error) {
		edition := rand.Text()
		s.AddPrompt(mcp.Prompt{Name: "test_changing_prompt", Description: "Edition " + edition},
			func(context.Context, map[string]string) (*mcp.GetPromptResult, error) {
				return mcp.TextPrompt(edition), nil
			})
		return edition, nil
	}
	_, _ = changePrompt(context.Background())
	addPlainTool(s, "test_trigger_prompt_change", "Change the list of prompts", changePrompt)

	type resource struct {
		URI string `json:"uri"`
	}
	server.AddTool(s, mcp.Tool{Name: "test_trigger_resource_update", Description: "Say that a resource has changed"},
		func(_ context.Context, in resource) (string, error) {
			s.ResourceUpdated(in.URI)
			return "announced", nil
		})
}

// addCancellation lets a client see, from any replica, that its cancellation
// reached the handler. The suite has no such scenario; the peer matrix uses it.
func addCancellation(s *server.Server) {
	waits := server.NewHandles[string](s, "wait", time.Hour)
	type wait struct {
		Handle string `json:"handle"`
	}
	addPlainTool(s, "test_wait_create", "Return a handle for test_wait", func(ctx context.Context) (string, error) {
		return waits.Create(ctx, "new")
	})
	server.AddTool(s, mcp.Tool{Name: "test_wait", Description: "Report progress, then wait to be cancelled"},
		func(ctx context.Context, in wait) (string, error) {
			for step := range 3 {
				server.Progress(ctx, float64(step+1), 4, "")
			}
			<-ctx.Done()
			_, err := waits.Update(context.WithoutCancel(ctx), in.Handle, func(status *string) error {
				*status = "cancelled"
				return nil
			})
			return "", errors.Join(ctx.Err(), err)
		})
	server.AddTool(s, mcp.Tool{Name: "test_wait_status", Description: "Say whether test_wait was cancelled"},
		func(ctx context.Context, in wait) (string, error) { return waits.Get(ctx, in.Handle) })
}
