// Package schema infers JSON Schemas from Go types, and holds JSON to them.
//
// A Go type is planned once. Decoding by that plan proves types, required
// fields and names in one pass, so the validator, jsonschema-go, sees only the
// values that a tag constrains. A schema given at run time goes to it whole.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/mcp"
)

// A use is what a type is planned for.
type use uint8

const (
	input use = iota
	output
	form
	checked // a validator has passed the JSON, so the type only receives it
)

const anyObject = `{"type":"object","properties":{}}`

// A Type is a Go type with its schema. It is safe for concurrent use.
type Type[T any] struct {
	use    use
	schema mcp.Schema
	plan   *plan
	given  *Validator // nil if the plan enforces the schema
}

// Input describes the arguments of a tool, which are an object. The schema is
// override, or inferred from T if that is nil.
func Input[T any](override mcp.Schema) (*Type[T], error) {
	return newType[T](input, override)
}

// Output describes a structured result. The schema is override, or inferred
// from T if that is nil.
func Output[T any](override mcp.Schema) (*Type[T], error) {
	return newType[T](output, override)
}

// Form describes the answer to a form, which is a flat object. The schema is
// override, or inferred from T if that is nil.
func Form[T any](override mcp.Schema) (*Type[T], error) {
	return newType[T](form, override)
}

func newType[T any](u use, text mcp.Schema) (t *Type[T], err error) {
	t = &Type[T]{use: u}
	if len(text) == 0 {
		if t.plan, err = planFor(reflect.TypeFor[T](), u); err != nil {
			return nil, err
		}
		if t.schema, text = t.plan.schema, t.plan.schema; !t.plan.delegates {
			return t, nil
		}
	}
	if t.schema, t.given, err = portable(text); err != nil {
		return nil, err
	} else if u == output {
		return t, nil
	} else if t.given.root.jsonType != "object" {
		return nil, errors.New(`the schema must have "type": "object"`)
	}
	if u == form {
		if err := checkForm(t.schema); err != nil {
			return nil, err
		}
	}
	if t.plan, err = planFor(reflect.TypeFor[T](), checked); err != nil {
		return nil, err
	}
	return t, nil
}

// portable compiles a schema, and returns it on one line and with {} for each
// subschema that is true. That is how jsonschema-go writes {}, and some hosts refuse it.
func portable(s mcp.Schema) (mcp.Schema, *Validator, error) {
	text := bytes.Clone(s)
	v, err := Compile(text)
	if err != nil {
		return nil, nil, err
	}
	for _, n := range v.all {
		if part := v.texts[n.path]; codec.Kind(part) == 't' && !strings.HasSuffix(n.path, "/additionalProperties") { // there, all hosts take it
			copy(part, "{  }")
		}
	}
	text, err = jsontext.AppendFormat(nil, text, jsontext.PreserveRawStrings(true))
	return text, v, err
}

// Schema returns the schema to advertise. The caller must not change it.
func (t *Type[T]) Schema() mcp.Schema { return t.schema }

// Decode fills in defaults, checks raw and stores it in v. It is for types from
// [Input] and [Form]. Raw is valid JSON without duplicate names; nothing or null
// stands for {}. An error names the field and what was expected, never a value.
func (t *Type[T]) Decode(raw []byte, v *T) error {
	if t.use == output {
		return errors.New("an output type cannot decode")
	}
	if codec.Absent(raw) {
		raw = []byte("{}")
	}
	if kind := codec.Kind(raw); kind != '{' {
		return mismatch("an object", kind)
	}
	if t.given != nil {
		var err error
		if raw, err = t.given.conform(raw, t.use); err != nil {
			return err
		}
	}
	if message, ok := any(v).(*json.RawMessage); ok {
		*message = bytes.Clone(raw)
		return nil
	}
	if m, ok := any(v).(*map[string]any); ok { // which needs no reflection
		value, err := readText(raw)
		*m, _ = plain(value).(map[string]any)
		return err
	}
	return t.plan.root.decodeText(raw, reflect.ValueOf(v).Elem())
}

// Encode returns v as JSON that fits the schema, in memory that the caller owns.
// It is for types from [Output].
func (t *Type[T]) Encode(v *T) ([]byte, error) {
	data, err := codec.Marshal(v)
	switch p := t.plan; {
	case err != nil:
		return nil, err
	case t.given != nil:
		data, err = t.given.conform(data, output)
	case codec.Absent(data) && p.root.jsonType != "":
		err = errors.New("the value is a nil pointer, but the schema demands " + typeNames[p.root.jsonType])
	case p.rules || p.pointers && bytes.Contains(data, []byte(":null")):
		data, err = p.root.tidyText(data, output)
	}
	return data, err
}
