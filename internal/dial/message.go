package dial

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

const defaultMaxBytes = 64 << 20

// Limits bounds what a server sends. Zero means the default.
type Limits struct{ MaxBytes, MaxDepth int }

// Bytes returns the size of the longest message.
func (l Limits) Bytes() int { return cmp.Or(max(l.MaxBytes, 0), defaultMaxBytes) }

// Parse yields the message in data, or those of a batch. With an error comes
// as much of the message as can be read.
func (l Limits) Parse(data []byte) iter.Seq2[jsonrpc.Message, error] {
	return func(yield func(jsonrpc.Message, error) bool) {
		for _, part := range split(data) {
			m, fault := jsonrpc.Parse(part, l.MaxDepth)
			var err error
			if fault != nil { // as text, or it would pass for the server's own error
				err = fmt.Errorf("%w: %s", ErrBadAnswer, fault.Message)
			}
			if !yield(m, err) {
				return
			}
		}
	}
}

const maxBatch = 10_000

func split(data []byte) [][]byte {
	if jsonrpc.IsBatch(data) {
		if parts, fault := jsonrpc.SplitBatch(data, maxBatch); fault == nil {
			return parts
		}
	}
	return [][]byte{data}
}

// Outcome returns what a response says.
func Outcome(response *jsonrpc.Message) (transport.Result, error) {
	if response.Error != nil {
		return transport.Result{}, response.Error
	}
	res, err := transport.ParseResult(response.Result)
	if err != nil {
		return res, fmt.Errorf("%w: %w", ErrBadAnswer, err)
	}
	return res, nil
}

// Cancellation returns the notification that cancels a request, or nil if it
// is one that opens a conversation: servers do not expect those to be cancelled.
func Cancellation(method string, id jsonrpc.ID) *jsonrpc.Message {
	if method == mcp.MethodDiscover || method == "initialize" {
		return nil
	}
	return &jsonrpc.Message{
		Method: mcp.MethodCancelled,
		Params: jsonrpc.Object{{Name: "requestId", Value: []byte(id.String())}},
	}
}

// CancelledID returns the id that a cancellation names, or the zero id.
func CancelledID(m *jsonrpc.Message) (id jsonrpc.ID) {
	_ = id.UnmarshalJSON(m.Params.Get("requestId")) // a malformed one names nothing
	return id
}
