package transport

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

// Names in _meta that the protocol reserves.
const (
	metaName           = "_meta"
	metaProgressToken  = "progressToken"
	metaRevision       = "io.modelcontextprotocol/protocolVersion"
	metaClientInfo     = "io.modelcontextprotocol/clientInfo"
	metaCapabilities   = "io.modelcontextprotocol/clientCapabilities"
	metaLogLevel       = "io.modelcontextprotocol/logLevel"
	metaServerInfo     = "io.modelcontextprotocol/serverInfo"
	metaSubscriptionID = "io.modelcontextprotocol/subscriptionId"
)

// latest is the revision of nearly every request, encoded once.
var latest = codec.Quote(mcp.Latest)

// A Kind is a way for messages to travel.
type Kind string

// The transports that Towpath has.
const (
	KindStdio          Kind = "stdio"
	KindStreamableHTTP Kind = "streamable-http"
	KindSSE            Kind = "sse"
	KindInProcess      Kind = "in-process"
)

// A Request is one call or notification. To pass on a changed one, copy it.
type Request struct {
	ID     jsonrpc.ID // zero for a notification
	Method string
	// Name is what the request is about, as in the Mcp-Name header: the tool,
	// the prompt, the resource's URI or the task's id. It repeats a member of Params.
	Name   string
	Params jsonrpc.Object // without _meta
	Meta   Meta

	// SendHeader holds HTTP headers for a [Conn] to send with this request.
	SendHeader http.Header

	// The rest is set by the transport that received the request, and is never sent on.

	Transport Kind
	Principal *Principal  // nil if anonymous
	Session   string      // the session id of a client of an older revision
	Header    http.Header // nil unless it came over HTTP
	// Mirrored says that the client had to repeat marked arguments in Header.
	// Otherwise it may leave them out, though those that it sends must agree.
	Mirrored bool
}

// Meta is a request's _meta: all that a client says of itself. None of it is proof.
type Meta struct {
	Revision      mcp.Revision
	ProgressToken jsonrpc.ID   // zero if no progress is wanted
	LogLevel      mcp.LogLevel // empty if no log messages are wanted
	// ClientInfo and ClientCapabilities stay encoded, since few calls need them.
	ClientInfo, ClientCapabilities json.RawMessage
	Extra                          jsonrpc.Object // all other members
}

// Client returns the client's name and version, as far as they can be read.
func (m *Meta) Client() mcp.Implementation {
	var info mcp.Implementation
	_ = codec.Unmarshal(m.ClientInfo, &info) // optional, and only for display
	return info
}

// Capabilities returns what the client declared. If that is malformed, it has declared nothing.
func (m *Meta) Capabilities() mcp.ClientCapabilities {
	var caps mcp.ClientCapabilities
	if codec.Unmarshal(m.ClientCapabilities, &caps) != nil {
		return mcp.ClientCapabilities{}
	}
	return caps
}

// Check returns an error unless m has the members that every request needs.
func (m *Meta) Check() *jsonrpc.Error {
	switch {
	case m.Revision == "":
		return badMeta(metaRevision, "is missing")
	case m.ClientCapabilities == nil:
		return badMeta(metaCapabilities, "is missing")
	}
	return nil
}

// NameParam returns the member of a method's params that is the request's
// Name, or "" if it has none.
func NameParam(method string) string {
	switch method {
	case mcp.MethodCallTool, mcp.MethodGetPrompt:
		return "name"
	case mcp.MethodReadResource:
		return "uri"
	case "tasks/get", "tasks/update", "tasks/cancel": // the one extension with a rule for Mcp-Name
		return "taskId"
	}
	return ""
}

// ParseRequest reads a request or notification from m, whose Params it takes
// over. It refuses a malformed _meta, but not a missing one: see [Meta.Check].
func ParseRequest(m *jsonrpc.Message) (*Request, *jsonrpc.Error) {
	req := &Request{ID: m.ID, Method: m.Method, Params: m.Params.Without(metaName)}
	if param := NameParam(m.Method); param != "" {
		req.Name, _ = req.Params.Text(param)
	}
	meta := m.Params.Get(metaName)
	if codec.Absent(meta) {
		return req, nil
	}
	if err := codec.Members(meta, req.Meta.set); err != nil {
		if fault, ok := errors.AsType[*jsonrpc.Error](err); ok {
			return nil, fault
		}
		return nil, jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "_meta must be an object")
	}
	return req, nil
}

func (m *Meta) set(name, value []byte) error {
	if codec.Absent(value) {
		return nil
	}
	switch string(name) {
	case metaRevision:
		if m.Revision = mcp.Latest; !bytes.Equal(value, latest) {
			text, _ := codec.String(value)
			if m.Revision = mcp.Revision(text); text == "" {
				return badMeta(metaRevision, "must be a string")
			}
		}
	case metaClientInfo:
		if m.ClientInfo = value; value[0] != '{' {
			return badMeta(metaClientInfo, "must be an object")
		}
	case metaCapabilities:
		if m.ClientCapabilities = value; value[0] != '{' {
			return badMeta(metaCapabilities, "must be an object")
		}
	case metaProgressToken:
		if m.ProgressToken.UnmarshalJSON(value) != nil {
			return badMeta(metaProgressToken, "must be a string or an integer")
		}
	case metaLogLevel:
		text, _ := codec.String(value)
		if m.LogLevel = mcp.LogLevel(text); !m.LogLevel.Valid() {
			return badMeta(metaLogLevel, "is not a log level")
		}
	default:
		m.Extra = append(m.Extra, jsonrpc.Member{Name: string(name), Value: value})
	}
	return nil
}

func badMeta(name, problem string) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "_meta[%q] %s", name, problem)
}

// Message returns r as it goes on the wire under id, which is also its
// progress token if it wants progress.
func (r *Request) Message(id jsonrpc.ID) jsonrpc.Message {
	meta := append(make(jsonrpc.Object, 0, 8),
		jsonrpc.Member{Name: metaRevision, Value: optional(r.Meta.Revision)},
		jsonrpc.Member{Name: metaClientInfo, Value: r.Meta.ClientInfo},
		jsonrpc.Member{Name: metaCapabilities, Value: r.Meta.ClientCapabilities},
		jsonrpc.Member{Name: metaLogLevel, Value: optional(r.Meta.LogLevel)})
	if !r.Meta.ProgressToken.IsZero() && !id.IsZero() {
		meta = append(meta, jsonrpc.Member{Name: metaProgressToken, Value: []byte(id.String())})
	}
	m := jsonrpc.Message{ID: id, Method: r.Method, Params: r.Params}
	if encoded := append(meta, r.Meta.Extra...).JSON(); len(encoded) > len("{}") {
		m.Params = m.Params.With(metaName, encoded)
	}
	return m
}

// optional encodes text, or returns no value if it is empty.
func optional[S ~string](text S) json.RawMessage {
	switch text {
	case "":
		return nil
	case S(mcp.Latest):
		return latest
	}
	return codec.Quote(text)
}
