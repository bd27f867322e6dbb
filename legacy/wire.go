package legacy

import (
	"encoding/json"

	"github.com/towpath-mcp/towpath/mcp"
)

// Methods that only the older revisions have.
const (
	methodInitialize   = "initialize"
	methodInitialized  = "notifications/initialized"
	methodPing         = "ping"
	methodSetLevel     = "logging/setLevel"
	methodSubscribe    = "resources/subscribe"
	methodUnsubscribe  = "resources/unsubscribe"
	methodRootsChanged = "notifications/roots/list_changed"
)

// HTTP headers that only the older revisions have, spelled as keys of an http.Header.
const (
	headerSession     = "Mcp-Session-Id"
	headerLastEventID = "Last-Event-Id"
)

// codeResourceNotFound is what the older revisions say of a URI that names no resource.
const codeResourceNotFound = -32002

// newest is the last revision that begins with initialize.
const newest = mcp.Revision20251125

type initializeParams struct {
	ProtocolVersion mcp.Revision    `json:"protocolVersion"`
	Capabilities    json.RawMessage `json:"capabilities"`
	ClientInfo      json.RawMessage `json:"clientInfo"`
}

type initializeResult struct {
	ProtocolVersion mcp.Revision    `json:"protocolVersion"`
	Capabilities    json.RawMessage `json:"capabilities"`
	ServerInfo      json.RawMessage `json:"serverInfo"`
	Instructions    string          `json:"instructions,omitempty"`
}
