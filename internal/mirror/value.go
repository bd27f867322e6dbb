// Package mirror repeats parts of a request's body in HTTP headers, and checks
// that the two agree, so that a gateway can trust the headers.
package mirror

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// The headers, spelled as keys of an http.Header.
const (
	Revision    = "Mcp-Protocol-Version"
	Method      = "Mcp-Method"
	Name        = "Mcp-Name"
	ParamPrefix = "Mcp-Param-"
)

const base64Open, base64Close = "=?base64?", "?="

// Encode returns text as a header value: itself if that is safe, else in base64.
func Encode(text string) string {
	if _, wrapped := unwrap(text); !wrapped && printable(text) && strings.Trim(text, " ") == text && !strings.Contains(text, "\t") {
		return text
	}
	return base64Open + base64.StdEncoding.EncodeToString([]byte(text)) + base64Close
}

// Decode undoes Encode, and reports whether the value is well formed.
func Decode(value string) (string, bool) {
	inner, wrapped := unwrap(value)
	if !wrapped {
		return value, printable(value)
	}
	text, err := base64.StdEncoding.Strict().DecodeString(inner)
	return string(text), err == nil && printable(inner) && utf8.Valid(text)
}

func unwrap(value string) (string, bool) {
	inner, ok := strings.CutPrefix(value, base64Open)
	if !ok {
		return "", false
	}
	return strings.CutSuffix(inner, base64Close)
}

func printable(text string) bool {
	for i := range len(text) {
		if c := text[i]; (c < ' ' && c != '\t') || c > '~' {
			return false
		}
	}
	return true
}

// SetStandard writes the headers that every request has.
func SetStandard(h http.Header, req *transport.Request) {
	values := []string{string(req.Meta.Revision), req.Method, Encode(req.Name)}
	h[Revision], h[Method] = values[0:1:1], values[1:2:2]
	if transport.NameParam(req.Method) != "" {
		h[Name] = values[2:]
	}
}

// CheckStandard compares Mcp-Method and Mcp-Name with the body. If req is
// Mirrored, they must be there, and MCP-Protocol-Version is compared too.
func CheckStandard(req *transport.Request) *jsonrpc.Error {
	if req.Mirrored {
		if err := check(req, Revision, string(req.Meta.Revision), false); err != nil {
			return err
		}
	}
	// With no name in the body there is nothing to repeat, and the handler says what is missing.
	err := check(req, Method, req.Method, false)
	if err != nil || transport.NameParam(req.Method) == "" || (req.Name == "" && req.Header[Name] == nil) {
		return err
	}
	return check(req, Name, req.Name, false)
}

// check compares one header with the body's value, as text or as a number.
func check(req *transport.Request, header, body string, number bool) *jsonrpc.Error {
	values := req.Header[header]
	switch {
	case len(values) == 0 && !req.Mirrored:
		return nil
	case len(values) == 0:
		return mismatch("the %s header is missing; the body has %.200q", header, body)
	case len(values) > 1:
		return mismatch("the %s header is given more than once", header)
	}
	text := values[0]
	if header != Revision && header != Method { // these two are never in base64
		var ok bool
		if text, ok = Decode(text); !ok {
			return mismatch("the %s header is neither printable ASCII nor valid base64", header)
		}
	}
	if number && json.Valid([]byte(text)) {
		digits, _ := codec.Integer([]byte(text))
		text = cmp.Or(digits, text)
	}
	if text != body {
		return mismatch("the %s header is %.200q but the body has %.200q", header, text, body)
	}
	return nil
}

func mismatch(format string, args ...any) *jsonrpc.Error {
	return jsonrpc.Errorf(mcp.CodeHeaderMismatch, "header mismatch: "+format, args...)
}
