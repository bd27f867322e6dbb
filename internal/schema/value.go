package schema

import (
	"math"
	"strconv"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// The validator prints each value that fails, even in a branch of anyOf that
// does not matter. These types print as nothing, which keeps that cheap.
type (
	object map[string]any
	array  []any
)

func (object) String() string { return "" }
func (array) String() string  { return "" }

// readText decodes JSON for the validator.
func readText(raw []byte) (any, error) {
	if kind := codec.Kind(raw); kind == '"' || kind == '0' {
		return readScalar(raw)
	}
	s := codec.Rescan(raw)
	defer s.Release()
	return readValue(s)
}

func readValue(s *codec.Scanner) (any, error) {
	switch s.Kind() {
	case '{':
		members := object{}
		err := s.Members(func(name []byte) (err error) {
			members[string(name)], err = readValue(s)
			return atName(name, err)
		})
		return members, err
	case '[':
		items := array{}
		err := s.Elements(func() error {
			item, err := readValue(s)
			items = append(items, item)
			return atIndex(len(items)-1, err)
		})
		return items, err
	}
	raw, err := s.Value()
	if err != nil {
		return nil, err
	}
	return readScalar(raw)
}

// readScalar gives a number as a float64, unless that would round a 64-bit integer.
func readScalar(raw []byte) (any, error) {
	switch codec.Kind(raw) {
	case '"':
		text, _ := codec.String(raw)
		return text, nil
	case 't', 'f':
		return raw[0] == 't', nil
	case 'n':
		return nil, nil
	}
	f, err := strconv.ParseFloat(string(raw), 64)
	if err != nil {
		return nil, expected("a number that fits a float64")
	}
	if math.Abs(f) > maxExact {
		digits, _ := codec.Integer(raw)
		if i, err := strconv.ParseInt(digits, 10, 64); err == nil {
			return i, nil
		}
		if u, err := strconv.ParseUint(digits, 10, 64); err == nil {
			return u, nil
		}
	}
	return f, nil
}

// plain turns a result of readValue, in place, into the types that users expect.
func plain(value any) any {
	switch v := value.(type) {
	case object:
		for name, member := range v {
			v[name] = plain(member)
		}
		return map[string]any(v)
	case array:
		for i, item := range v {
			v[i] = plain(item)
		}
		return []any(v)
	}
	return value
}

// kindOf gives the [codec.Kind] of a result of readValue.
func kindOf(value any) byte {
	switch value.(type) {
	case object:
		return '{'
	case array:
		return '['
	case string:
		return '"'
	}
	return codec.Kind(codec.MustMarshal(value))
}

// kindTypes gives the JSON type of each [codec.Kind].
var kindTypes = [256]string{'{': "object", '[': "array", '"': "string", '0': "number", 't': "boolean", 'f': "boolean", 'n': "null"}

// startsAs reports whether a value of this kind can have a JSON type.
func startsAs(jsonType string, kind byte) bool {
	return jsonType == kindTypes[kind] || jsonType == "" || jsonType == "integer" && kind == '0'
}
