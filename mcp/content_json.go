package mcp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// tagged puts a block's type beside its own members. T must have no methods.
type tagged[T any] struct {
	Type  string `json:"type"`
	Block *T     `json:",embed"`
}

func marshalBlock[T any](kind string, block *T) ([]byte, error) {
	if block == nil {
		return nil, errNilContent
	}
	return codec.Marshal(&tagged[T]{kind, block})
}

var errNilContent = errors.New("a content block is nil")

// MarshalJSON adds the block's type.
func (c *TextContent) MarshalJSON() ([]byte, error) {
	type block TextContent
	return marshalBlock("text", (*block)(c))
}

// MarshalJSON adds the block's type.
func (c *ImageContent) MarshalJSON() ([]byte, error) {
	type block ImageContent
	return marshalBlock("image", (*block)(c))
}

// MarshalJSON adds the block's type.
func (c *AudioContent) MarshalJSON() ([]byte, error) {
	type block AudioContent
	return marshalBlock("audio", (*block)(c))
}

// MarshalJSON adds the block's type.
func (c *ResourceLink) MarshalJSON() ([]byte, error) {
	return marshalBlock("resource_link", (*Resource)(c))
}

// MarshalJSON adds the block's type.
func (c *EmbeddedResource) MarshalJSON() ([]byte, error) {
	type block EmbeddedResource
	return marshalBlock("resource", (*block)(c))
}

// MarshalJSON adds the block's type.
func (c *ToolUseContent) MarshalJSON() ([]byte, error) {
	type block ToolUseContent
	return marshalBlock("tool_use", (*block)(c))
}

// MarshalJSON adds the block's type.
func (c *ToolResultContent) MarshalJSON() ([]byte, error) {
	type block ToolResultContent
	return marshalBlock("tool_result", (*block)(c))
}

// MarshalJSON returns the block as it was read.
func (c *UnknownContent) MarshalJSON() ([]byte, error) {
	return codec.Marshal(Schema(c.JSON)) // checks it
}

// A ContentList is a list of blocks that can be read from JSON.
type ContentList []Content

// MarshalJSON writes an array, also for a nil list.
func (l ContentList) MarshalJSON() ([]byte, error) {
	blocks := make([][]byte, len(l))
	for i, c := range l {
		if c == nil {
			return nil, errNilContent
		}
		var err error
		if blocks[i], err = c.MarshalJSON(); err != nil {
			return nil, err
		}
	}
	return codec.Array(blocks), nil
}

// UnmarshalJSON reads an array of blocks, or one block alone.
func (l *ContentList) UnmarshalJSON(data []byte) error {
	*l = nil
	add := func(raw []byte) error {
		c, err := parseBlock(raw)
		*l = append(*l, c)
		return err
	}
	switch codec.Kind(data) {
	case 'n', 0:
		return nil
	case '[':
		return codec.Elements(data, add)
	}
	return add(data)
}

var errTypeFound = errors.New("type found")

func parseBlock(raw []byte) (Content, error) {
	var kind string
	// The type nearly always comes first, so this seldom reads the payload.
	err := codec.Members(raw, func(name, value []byte) error {
		if string(name) != "type" {
			return nil
		}
		kind, _ = codec.String(value)
		return errTypeFound
	})
	if !errors.Is(err, errTypeFound) {
		return nil, errors.New(`a content block must be an object with a "type"`)
	}
	var c Content
	switch kind {
	case "text":
		c = new(TextContent)
	case "image":
		c = new(ImageContent)
	case "audio":
		c = new(AudioContent)
	case "resource_link":
		c = new(ResourceLink)
	case "resource":
		c = new(EmbeddedResource)
	case "tool_use":
		c = new(ToolUseContent)
	case "tool_result":
		c = new(ToolResultContent)
	default:
		return &UnknownContent{Type: kind, JSON: slices.Clone(raw)}, nil
	}
	if err := codec.Unmarshal(raw, c); err != nil {
		return nil, fmt.Errorf("%s content: %w", kind, err)
	}
	return c, nil
}
