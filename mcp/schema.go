package mcp

import (
	"encoding/json"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// A Schema is a JSON Schema as JSON text, such as Schema(`{"type":"object"}`).
// It stays text until it is needed, so that it passes through unchanged and a
// long list of tools is cheap to read.
type Schema []byte

// NewSchema encodes s.
func NewSchema(s *jsonschema.Schema) (Schema, error) {
	return json.Marshal(s)
}

// Parse decodes s.
func (s Schema) Parse() (*jsonschema.Schema, error) {
	parsed := new(jsonschema.Schema)
	if err := json.Unmarshal(s, parsed); err != nil {
		return nil, err
	}
	return parsed, nil
}

// MarshalJSON implements [json.Marshaler].
func (s Schema) MarshalJSON() ([]byte, error) {
	if len(s) == 0 {
		return []byte("null"), nil
	}
	return s, nil
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Schema) UnmarshalJSON(data []byte) error {
	*s = nil
	if string(data) != "null" {
		*s = slices.Clone(data)
	}
	return nil
}
