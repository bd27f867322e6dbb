package mcp

// Content is one block of a result or message: a [*TextContent],
// [*ImageContent], [*AudioContent], [*ResourceLink] or [*EmbeddedResource]; in
// sampling also a [*ToolUseContent] or [*ToolResultContent]. A block of any
// other type is read as an [*UnknownContent].
type Content interface {
	MarshalJSON() ([]byte, error)
	isContent()
}

// A Role is a side of a conversation.
type Role string

// The roles.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
)

// Annotations tell a client how to use or show something.
type Annotations struct {
	Audience     []Role   `json:"audience,omitempty"`
	Priority     *float64 `json:"priority,omitempty"`     // from 0 to 1
	LastModified string   `json:"lastModified,omitempty"` // ISO 8601
}

// TextContent is text.
type TextContent struct {
	Text        string       `json:"text"`
	Annotations *Annotations `json:"annotations,omitempty"`
	Meta        Meta         `json:"_meta,omitempty"`
}

// ImageContent is an image. Data holds its bytes, not base64.
type ImageContent struct {
	Data        []byte       `json:"data"`
	MIMEType    string       `json:"mimeType"`
	Annotations *Annotations `json:"annotations,omitempty"`
	Meta        Meta         `json:"_meta,omitempty"`
}

// AudioContent is sound. Data holds its bytes, not base64.
type AudioContent struct {
	Data        []byte       `json:"data"`
	MIMEType    string       `json:"mimeType"`
	Annotations *Annotations `json:"annotations,omitempty"`
	Meta        Meta         `json:"_meta,omitempty"`
}

// A ResourceLink points to a resource that the client can read.
type ResourceLink Resource

// An EmbeddedResource carries the contents of a resource.
type EmbeddedResource struct {
	Resource    ResourceContents `json:"resource"`
	Annotations *Annotations     `json:"annotations,omitempty"`
	Meta        Meta             `json:"_meta,omitempty"`
}

// ToolUseContent is a model's wish to call a tool, in sampling.
type ToolUseContent struct {
	ID    string         `json:"id"`
	Name  string         `json:"name"`
	Input map[string]any `json:"input"`
	Meta  Meta           `json:"_meta,omitempty"`
}

// ToolResultContent answers a [ToolUseContent].
type ToolResultContent struct {
	ToolUseID string `json:"toolUseId"`
	CallToolResult
}

// UnknownContent keeps a block of a type that this package does not know.
type UnknownContent struct {
	Type string
	JSON []byte // the whole block
}

func (*TextContent) isContent()       {}
func (*ImageContent) isContent()      {}
func (*AudioContent) isContent()      {}
func (*ResourceLink) isContent()      {}
func (*EmbeddedResource) isContent()  {}
func (*ToolUseContent) isContent()    {}
func (*ToolResultContent) isContent() {}
func (*UnknownContent) isContent()    {}
