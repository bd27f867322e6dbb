package main

import (
	"context"
	"errors"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
)

func init() { features = append(features, addContentTools, addSchemaTools) }

// none is the input of a tool with no arguments.
type none = struct{}

// The smallest files of their kinds: one red pixel, and no samples.
var (
	pixel = []byte("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x00\x01\x00\x00\x00\x01\x08\x02\x00\x00\x00\x90wS\xde" +
		"\x00\x00\x00\x0cIDATx\x9cc\xf8\xcf\xc0\x00\x00\x03\x01\x01\x00\xc9\xfe\x92\xef\x00\x00\x00\x00IEND\xaeB`\x82")
	silence = []byte("RIFF$\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00@\x1f\x00\x00@\x1f\x00\x00\x01\x00\x08\x00data\x00\x00\x00\x00")

	image = &mcp.ImageContent{Data: pixel, MIMEType: "image/png"}
)

func text(s string) mcp.Content { return &mcp.TextContent{Text: s} }

func embedded(uri, mimeType, text string) mcp.Content {
	return &mcp.EmbeddedResource{Resource: mcp.ResourceContents{URI: uri, MIMEType: mimeType, Text: text}}
}

func addContentTools(s *server.Server) {
	add := func(name, description string, content ...mcp.Content) {
		server.AddTool(s, mcp.Tool{Name: name, Description: description},
			func(context.Context, none) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{Content: content}, nil
			})
	}
	add("test_simple_text", "Return text", text("This is a simple text response for testing."))
	add("test_image_content", "Return an image", image)
	add("test_audio_content", "Return sound", &mcp.AudioContent{Data: silence, MIMEType: "audio/wav"})
	add("test_embedded_resource", "Return a resource",
		embedded("test://embedded-resource", "text/plain", "This is an embedded resource content."))
	add("test_multiple_content_types", "Return text, an image and a resource",
		text("Multiple content types test:"), image,
		embedded("test://mixed-content-resource", "application/json", `{"test":"data","value":123}`))

	addPlainTool(s, "test_error_handling", "Fail", func(context.Context) (string, error) {
		return "", errors.New("this tool always fails")
	})
	addPlainTool(s, "test_revision", "Return the client's revision", func(ctx context.Context) (string, error) {
		return string(server.Request(ctx).Meta.Revision), nil
	})
}

// contactSchema has the keywords of JSON Schema 2020-12 that must reach a client unchanged.
const contactSchema = `{
	"$schema": "https://json-schema.org/draft/2020-12/schema",
	"type": "object",
	"$defs": {
		"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": {"type": "string"}, "city": {"type": "string"}}}
	},
	"properties": {
		"name": {"type": "string"},
		"address": {"$ref": "#/$defs/address"},
		"contactMethod": {"type": "string", "enum": ["phone", "email"]},
		"phone": {"type": "string"},
		"email": {"type": "string"}
	},
	"allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
	"if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
	"then": {"required": ["phone"]},
	"else": {"required": ["email"]},
	"additionalProperties": false
}`

func addSchemaTools(s *server.Server) {
	server.AddTool(s, mcp.Tool{Name: "json_schema_2020_12_tool", Description: "Take a contact", InputSchema: mcp.Schema(contactSchema)},
		func(_ context.Context, contact map[string]any) (*mcp.CallToolResult, error) {
			return mcp.StructuredResult(contact)
		})

	type route struct {
		Region string `json:"region" header:"Region"`
	}
	server.AddTool(s, mcp.Tool{Name: "test_header_argument", Description: "Return an argument that travels in a header too"},
		func(_ context.Context, in route) (route, error) { return in, nil })
}
