// Gosdk does the benchmark's work with the official Go SDK, in its fastest
// settings: stateless and with JSON replies, wherever the path allows.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/towpath-mcp/towpath/bench/peer"
	"github.com/towpath-mcp/towpath/bench/work"
)

func main() {
	peer.Main(peer.SDK{
		ServeHTTP:  serveHTTP,
		ServeStdio: func(cfg peer.Config) error { return newServer(cfg).Run(context.Background(), &mcp.StdioTransport{}) },
		Connect:    connect,
	})
}

func serveHTTP(cfg peer.Config, l net.Listener) error {
	s, mux := newServer(cfg), http.NewServeMux()
	get := func(*http.Request) *mcp.Server { return s }
	mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{Stateless: !cfg.Sessions, JSONResponse: !cfg.Streams}))
	mux.Handle("/events", mcp.NewSSEHandler(get, nil))
	return http.Serve(l, mux)
}

func text(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}

func newServer(cfg peer.Config) *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "bench", Version: "1.0.0"}, nil)
	addText(s, "echo", func(in work.Echo) string { return in.Text })
	addStructured(s, "search", "", work.Search)
	work.Fill(s, cfg.Fillers, fill64[int8], fill64[int16], fill64[int32], fill64[int64], fill64[uint8], fill64[uint16], fill64[uint32], fill64[uint64])
	if cfg.Extras {
		addPaths(s)
		addText(s, "numbers", func(in work.Numbers) string { return strconv.Itoa(len(in.Values)) })
		addText(s, "tree", func(in work.Tree) string { return strconv.Itoa(len(in.Root)) })
		addText(s, "orders", func(in work.Orders) string { return strconv.Itoa(len(in.Orders)) })
		// The generic AddTool, since the method of that name would not validate.
		mcp.AddTool(s, &mcp.Tool{Name: "raw", InputSchema: json.RawMessage(work.OrdersSchema)},
			func(context.Context, *mcp.CallToolRequest, json.RawMessage) (*mcp.CallToolResult, any, error) {
				return text("done"), nil, nil
			})
	}
	return s
}

func addText[In any](s *mcp.Server, name string, fn func(In) string) {
	mcp.AddTool(s, &mcp.Tool{Name: name},
		func(_ context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
			return text(fn(in)), nil, nil
		})
}

func addStructured[In, Out any](s *mcp.Server, name, description string, fn func(In) Out) {
	mcp.AddTool(s, &mcp.Tool{Name: name, Description: description},
		func(_ context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
			return nil, fn(in), nil
		})
}

func fill64[T any]() []func(*mcp.Server, string) {
	return slices.Concat(fill8[[0]T](), fill8[[1]T](), fill8[[2]T](), fill8[[3]T](), fill8[[4]T](), fill8[[5]T](), fill8[[6]T](), fill8[[7]T]())
}

func fill8[T any]() []func(*mcp.Server, string) {
	return []func(*mcp.Server, string){fill[[0]T], fill[[1]T], fill[[2]T], fill[[3]T], fill[[4]T], fill[[5]T], fill[[6]T], fill[[7]T]}
}

func fill[T any](s *mcp.Server, name string) {
	addStructured(s, name, work.FillerDescription, func(work.FillerIn[T]) (out work.FillerOut[T]) { return out })
}

func addPaths(s *mcp.Server) {
	add := func(name string, h mcp.ToolHandler) {
		s.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, h)
	}
	add("progress", func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		for i := range work.Reports {
			err := req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
				ProgressToken: req.Params.GetProgressToken(), Progress: float64(i + 1), Total: work.Reports, Message: "working",
			})
			if err != nil {
				return nil, err
			}
		}
		return text("done"), nil
	})
	add("ask", func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if answer, ok := req.Params.InputResponses["confirm"].(*mcp.ElicitResult); ok {
			return text(strconv.FormatBool(answer.Content["sure"] == true)), nil
		}
		question := &mcp.ElicitParams{Message: "Are you sure?", RequestedSchema: json.RawMessage(work.ConfirmSchema)}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"confirm": question}, RequestState: "asked"}, nil
	})
	add("change", func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		addText(s, "changing", func(in work.Echo) string { return in.Text })
		return text("done"), nil
	})
	blob := work.Blob()
	s.AddResource(&mcp.Resource{URI: work.BlobURI, Name: "blob"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: work.BlobURI, Blob: blob}}}, nil
	})
	s.AddPrompt(&mcp.Prompt{Name: "review", Arguments: []*mcp.PromptArgument{{Name: "code", Required: true}}},
		func(_ context.Context, req *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			content := &mcp.TextContent{Text: work.Review(req.Params.Arguments["code"])}
			return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: content}}}, nil
		})
}

type caller struct{ *mcp.ClientSession }

func connect(ctx context.Context, url string, command []string) (peer.Client, error) {
	var t mcp.Transport = &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: peer.HTTPClient()}
	if url == "" {
		t = &mcp.CommandTransport{Command: exec.Command(command[0], command[1:]...)}
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).Connect(ctx, t, nil)
	return caller{session}, err
}

func (c caller) Echo(ctx context.Context, text string) (string, error) {
	res, err := c.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: work.Echo{Text: text}})
	if err != nil {
		return "", err
	}
	if block, ok := res.Content[0].(*mcp.TextContent); ok {
		return block.Text, nil
	}
	return "", errors.New("no text")
}

func (c caller) Search(ctx context.Context, q work.Query) (int, error) {
	res, err := c.CallTool(ctx, &mcp.CallToolParams{Name: "search", Arguments: q})
	if err != nil {
		return 0, err
	}
	return work.CountRecords(res.StructuredContent), nil
}

func (c caller) List(ctx context.Context) (int, error) {
	res, err := c.ListTools(ctx, nil)
	if err != nil {
		return 0, err
	}
	return len(res.Tools), nil
}
