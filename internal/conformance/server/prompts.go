package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
)

func init() { features = append(features, addPrompts) }

func addPrompts(s *server.Server) {
	s.AddPrompt(mcp.Prompt{Name: "test_simple_prompt", Description: "One line of text"},
		func(context.Context, map[string]string) (*mcp.GetPromptResult, error) {
			return mcp.TextPrompt("This is a simple prompt for testing."), nil
		})

	s.AddPrompt(mcp.Prompt{
		Name: "test_prompt_with_arguments", Description: "Text with two arguments",
		Arguments: []mcp.PromptArgument{{Name: "arg1", Required: true}, {Name: "arg2", Required: true}},
	}, func(_ context.Context, args map[string]string) (*mcp.GetPromptResult, error) {
		return mcp.TextPrompt(fmt.Sprintf("Prompt with arguments: arg1='%s', arg2='%s'", args["arg1"], args["arg2"])), nil
	}, &server.FeatureOptions{Complete: completeWord})

	s.AddPrompt(mcp.Prompt{
		Name: "test_prompt_with_embedded_resource", Description: "A resource and text",
		Arguments: []mcp.PromptArgument{{Name: "resourceUri", Required: true}},
	}, func(_ context.Context, args map[string]string) (*mcp.GetPromptResult, error) {
		return fromUser(
			embedded(args["resourceUri"], "text/plain", "Embedded resource content for testing."),
			text("Please process the embedded resource above.")), nil
	})

	s.AddPrompt(mcp.Prompt{Name: "test_prompt_with_image", Description: "An image and text"},
		func(context.Context, map[string]string) (*mcp.GetPromptResult, error) {
			return fromUser(image, text("Please analyze the image above.")), nil
		})
}

func fromUser(blocks ...mcp.Content) *mcp.GetPromptResult {
	res := new(mcp.GetPromptResult)
	for _, block := range blocks {
		res.Messages = append(res.Messages, mcp.PromptMessage{Role: mcp.RoleUser, Content: block})
	}
	return res
}

func completeWord(_ context.Context, params mcp.CompleteParams) ([]string, error) {
	return slices.DeleteFunc([]string{"paris", "park", "party", "test"}, func(word string) bool {
		return !strings.HasPrefix(word, params.Argument.Value)
	}), nil
}
