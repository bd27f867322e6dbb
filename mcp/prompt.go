package mcp

import (
	"errors"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// A Prompt is a template of messages that a user can pick.
type Prompt struct {
	Name        string           `json:"name"`
	Title       string           `json:"title,omitempty"`
	Description string           `json:"description,omitempty"`
	Arguments   []PromptArgument `json:"arguments,omitempty"`
	Icons       []Icon           `json:"icons,omitempty"`
	Meta        Meta             `json:"_meta,omitempty"`
}

// A PromptArgument is a string that fills in a prompt.
type PromptArgument struct {
	Name        string `json:"name"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Required    bool   `json:"required,omitempty"`
}

// GetPromptResult is a prompt, filled in.
type GetPromptResult struct {
	Description string          `json:"description,omitempty"`
	Messages    []PromptMessage `json:"messages"`
	Meta        Meta            `json:"_meta,omitempty"`
}

// TextPrompt returns a result of one message from the user.
func TextPrompt(text string) *GetPromptResult {
	return &GetPromptResult{Messages: []PromptMessage{{Role: RoleUser, Content: &TextContent{Text: text}}}}
}

// A PromptMessage is one turn of a prompt.
type PromptMessage struct {
	Role    Role    `json:"role"`
	Content Content `json:"content"`
}

// UnmarshalJSON picks the type of the content.
func (m *PromptMessage) UnmarshalJSON(data []byte) error {
	var wire SamplingMessage
	if err := codec.Unmarshal(data, &wire); err != nil {
		return err
	}
	if len(wire.Content) != 1 {
		return errors.New("a prompt message must have one content block")
	}
	*m = PromptMessage{Role: wire.Role, Content: wire.Content[0]}
	return nil
}

// CompleteParams asks for the values that an argument of a prompt, or a
// variable of a resource template, could have.
type CompleteParams struct {
	Ref      Reference        `json:"ref"`
	Argument CompleteArgument `json:"argument"`
	Context  CompleteContext  `json:"context,omitzero"`
}

// A Reference names a prompt or a resource template.
type Reference struct {
	Type  string `json:"type"`
	Name  string `json:"name,omitempty"`
	Title string `json:"title,omitempty"`
	URI   string `json:"uri,omitempty"`
}

// PromptRef refers to the prompt of that name.
func PromptRef(name string) Reference { return Reference{Type: "ref/prompt", Name: name} }

// ResourceRef refers to the resource template, or resource, with that URI.
func ResourceRef(uri string) Reference { return Reference{Type: "ref/resource", URI: uri} }

// CompleteArgument is the argument to complete, and what was typed so far.
type CompleteArgument struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// CompleteContext holds the arguments that are already settled.
type CompleteContext struct {
	Arguments map[string]string `json:"arguments,omitempty"`
}

// A Completion is up to 100 suggestions, the best first.
type Completion struct {
	Values  []string `json:"values"`
	Total   int      `json:"total,omitempty"`
	HasMore bool     `json:"hasMore,omitempty"`
}
