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
	"fmt"
	"reflect"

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

func newType[T any](u use, override mcp.Schema) (*Type[T], error) {
	t := &Type[T]{use: u}
	var err error
	if len(override) == 0 {
		if t.plan, err = planFor(reflect.TypeFor[T](), u); err != nil {
			return nil, err
		}
		if t.schema = t.plan.schema; !t.plan.delegates {
			return t, nil
		}
	} else if t.schema, err = jsontext.AppendFormat(nil, override, jsontext.PreserveRawStrings(true)); err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	if t.given, err = Compile(t.schema); err != nil {
		return nil, err
	}
	if u == output {
		return t, nil
	}
	if t.given.root.Type != "object" {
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
		var value any
		var err error
		if raw, value, err = t.given.conform(raw, t.use); err != nil {
			return err
		}
		if m, ok := any(v).(*map[string]any); ok {
			*m, _ = plain(value).(map[string]any)
			return nil
		}
	}
	if message, ok := any(v).(*json.RawMessage); ok {
		*message = bytes.Clone(raw)
		return nil
	}
	target := reflect.ValueOf(v).Elem()
	target.SetZero()
	return t.plan.root.decodeText(raw, target)
}

// Encode returns v as JSON that fits the schema, in memory that the caller owns.
// It is for types from [Output].
func (t *Type[T]) Encode(v *T) ([]byte, error) {
	if t.given == nil {
		return t.plan.encode(v)
	}
	data, err := codec.Marshal(v)
	if err != nil {
		return nil, err
	}
	data, _, err = t.given.conform(data, output)
	return data, err
}
