package main

import (
	"context"
	"encoding/json"
	"net/url"

	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/server"
)

func init() { features = append(features, addResources) }

func addResources(s *server.Server) {
	const scheme = "test://"
	add := func(name, description, mimeType string, contents *mcp.ReadResourceResult) {
		s.AddResource(mcp.Resource{URI: scheme + name, Name: name, Description: description, MIMEType: mimeType},
			func(context.Context, string) (*mcp.ReadResourceResult, error) { return contents, nil })
	}
	add("static-text", "Some text", "text/plain", mcp.TextResource("This is the content of the static text resource."))
	add("static-binary", "An image", "image/png", mcp.BlobResource(pixel))
	add("watched-resource", "Text to subscribe to", "text/plain", mcp.TextResource("Watch this."))

	s.AddResourceTemplate(
		mcp.ResourceTemplate{URITemplate: scheme + "template/{id}/data", Name: "data", Description: "Data by id", MIMEType: "application/json"},
		func(_ context.Context, _ string, vars url.Values) (*mcp.ReadResourceResult, error) {
			id := vars.Get("id")
			data, err := json.Marshal(map[string]any{"id": id, "templateTest": true, "data": "Data for ID: " + id})
			return mcp.TextResource(string(data)), err
		})
}
