package jsonrpc

import (
	"errors"
	"strconv"

	"github.com/towpath-mcp/towpath/internal/codec"
)

var errBadID = errors.New("an id must be a string or an integer")

// An ID is a string or an integer of any size. IDs can be compared and used as
// map keys; "1" and 1 differ. The zero ID is no id.
type ID struct {
	text string // canonical JSON
}

// IntID returns the ID for n.
func IntID(n int64) ID { return ID{strconv.FormatInt(n, 10)} }

// StringID returns the ID for s.
func StringID(s string) ID { return ID{string(codec.Quote(s))} }

// IsZero reports whether id is no id.
func (id ID) IsZero() bool { return id.text == "" }

// String returns id as JSON.
func (id ID) String() string {
	if id.IsZero() {
		return "null"
	}
	return id.text
}

// MarshalJSON writes the zero ID as null.
func (id ID) MarshalJSON() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalJSON reads a string or an integer, or null as the zero ID.
func (id *ID) UnmarshalJSON(data []byte) error {
	if digits, ok := codec.Integer(data); ok {
		*id = ID{digits}
	} else if s, ok := codec.String(data); ok {
		*id = StringID(s)
	} else if codec.Absent(data) {
		*id = ID{}
	} else {
		return errBadID
	}
	return nil
}
