package mcp

import "github.com/towpath-mcp/towpath/internal/codec"

// CreateMessageParams asks the client's model for a message.
type CreateMessageParams struct {
	Messages         []SamplingMessage `json:"messages"`
	MaxTokens        int               `json:"maxTokens"`
	SystemPrompt     string            `json:"systemPrompt,omitempty"`
	ModelPreferences *ModelPreferences `json:"modelPreferences,omitempty"`
	IncludeContext   string            `json:"includeContext,omitempty"` // "none", "thisServer" or "allServers"
	Temperature      *float64          `json:"temperature,omitempty"`
	StopSequences    []string          `json:"stopSequences,omitempty"`
	Metadata         map[string]any    `json:"metadata,omitempty"`
	Tools            []Tool            `json:"tools,omitempty"`
	ToolChoice       *ToolChoice       `json:"toolChoice,omitempty"`
}

// ModelPreferences guide the client's choice of model. Priorities go from 0 to 1.
type ModelPreferences struct {
	Hints                []ModelHint `json:"hints,omitempty"`
	CostPriority         *float64    `json:"costPriority,omitempty"`
	SpeedPriority        *float64    `json:"speedPriority,omitempty"`
	IntelligencePriority *float64    `json:"intelligencePriority,omitempty"`
}

// A ModelHint is a part of a model's name.
type ModelHint struct {
	Name string `json:"name,omitempty"`
}

// ToolChoice says whether the model must use a tool.
type ToolChoice struct {
	Mode string `json:"mode,omitempty"` // "auto", "required" or "none"
}

// A SamplingMessage is one turn of a conversation with a model.
type SamplingMessage struct {
	Role    Role            `json:"role"`
	Content SamplingContent `json:"content"`
	Meta    Meta            `json:"_meta,omitempty"`
}

// CreateMessageResult is the model's message.
type CreateMessageResult struct {
	Role       Role            `json:"role"`
	Content    SamplingContent `json:"content"`
	Model      string          `json:"model"`
	StopReason string          `json:"stopReason,omitempty"`
	Meta       Meta            `json:"_meta,omitempty"`
}

// Text returns the message's text blocks, joined by newlines.
func (r *CreateMessageResult) Text() string {
	return (&CallToolResult{Content: ContentList(r.Content)}).Text()
}

// SamplingContent is the blocks of one sampling message.
type SamplingContent []Content

// MarshalJSON writes a single block bare, which every revision can read.
func (c SamplingContent) MarshalJSON() ([]byte, error) {
	if len(c) == 1 && c[0] != nil {
		return codec.Marshal(c[0])
	}
	return ContentList(c).MarshalJSON()
}

// UnmarshalJSON reads an array of blocks, or one block alone.
func (c *SamplingContent) UnmarshalJSON(data []byte) error {
	return (*ContentList)(c).UnmarshalJSON(data)
}
