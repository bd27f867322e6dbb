package schema

import (
	"fmt"
	"math"
	"reflect"
	"strconv"

	"github.com/go-json-experiment/json"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// decodeText stores JSON in v.
func (n *node) decodeText(raw []byte, v reflect.Value) error {
	s := codec.Rescan(raw)
	defer s.Release()
	v.SetZero()
	return n.decode(s, v)
}

func (n *node) decode(s *codec.Scanner, v reflect.Value) error {
	kind := s.Kind()
	if kind == 'n' && (n.lax || n.jsonType == "" && v.Kind() == reflect.Pointer) {
		_, err := s.Value()
		return err
	}
	if !startsAs(n.jsonType, kind) {
		return mismatch(n.expected(), kind)
	}
	v = allocate(v)
	switch n.shape {
	case reference:
		return n.ref.decode(s, v)
	case record:
		return n.decodeRecord(s, v)
	case list:
		return n.decodeList(s, v)
	}
	raw, err := s.Value()
	if err != nil {
		return err
	}
	if err := n.store(raw, v); err != nil || n.rule == nil {
		return err
	}
	if n.shape == scalar && kind == '"' && n.rule.schema.Enum == nil {
		return n.checkValue(v.String()) // which spares unquoting it again
	}
	return n.check(raw)
}

// allocate follows pointers, and fills in those that are nil.
func allocate(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = v.Elem()
	}
	return v
}

func fieldOf(v reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		v = allocate(v).Field(i)
	}
	return v
}

// store decodes a value that has no nodes below it.
func (n *node) store(raw []byte, v reflect.Value) error {
	switch n.shape {
	case scalar:
		return n.storeScalar(raw, v)
	case anything:
		value, err := readText(raw)
		if value != nil {
			v.Set(reflect.ValueOf(plain(value)))
		}
		return err
	case supplied:
		raw, err := n.whole.conform(raw, input)
		if err != nil {
			return err
		}
		return n.inner.decodeText(raw, v)
	case quoted:
		text, _ := codec.String(raw)
		if inner := []byte(text); checkSyntax(inner, 1) != nil || codec.Kind(inner) == 'n' || n.inner.decodeText(inner, v) != nil {
			return expected("a string that holds " + n.inner.expected())
		}
		return nil
	}
	if n.jsonType == "integer" {
		if digits, whole := codec.Integer(raw); whole {
			raw = []byte(digits)
		}
	}
	if err := codec.Unmarshal(raw, v.Addr().Interface()); err != nil {
		// The cause may quote the value, so it stays out of the text.
		return &fault{text: fmt.Sprintf("expected %s that is a valid %v", n.expected(), n.goType), cause: err}
	}
	return nil
}

func (n *node) storeScalar(raw []byte, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.String:
		text, _ := codec.String(raw)
		v.SetString(text)
	case v.Kind() == reflect.Bool:
		v.SetBool(raw[0] == 't')
	case v.CanFloat():
		f, err := strconv.ParseFloat(string(raw), n.goType.Bits())
		if err != nil {
			return expected("a number that fits a " + v.Kind().String())
		}
		v.SetFloat(f)
	case !storeInteger(raw, v):
		digits, whole := codec.Integer(raw)
		if !whole {
			return expected(n.expected())
		}
		if !storeInteger([]byte(digits), v) {
			return expected(integerRange(v))
		}
	}
	return nil
}

func storeInteger(digits []byte, v reflect.Value) bool {
	if v.CanInt() {
		i, err := strconv.ParseInt(string(digits), 10, 64)
		v.SetInt(i)
		return err == nil && v.Int() == i
	}
	u, err := strconv.ParseUint(string(digits), 10, 64)
	v.SetUint(u)
	return err == nil && v.Uint() == u
}

func integerRange(v reflect.Value) string {
	unused := 64 - v.Type().Bits()
	if v.CanInt() {
		return fmt.Sprintf("an integer from %d to %d", int64(math.MinInt64)>>unused, int64(math.MaxInt64)>>unused)
	}
	return fmt.Sprintf("an integer from 0 to %d", uint64(math.MaxUint64)>>unused)
}

func (n *node) decodeList(s *codec.Scanner, v reflect.Value) error {
	fixed, count := v.Kind() == reflect.Array, 0
	err := s.Elements(func() error {
		if count == v.Len() {
			if fixed {
				return expected(n.expected())
			}
			if count == v.Cap() {
				v.Grow(max(count, 4))
			}
			v.SetLen(count + 1)
		}
		count++
		return atIndex(count-1, n.items.decode(s, v.Index(count-1)))
	})
	switch {
	case err != nil:
		return err
	case count < v.Len():
		return expected(n.expected())
	case count == 0 && !fixed:
		v.Set(reflect.MakeSlice(n.goType, 0, 0))
	}
	return n.checkLength(count)
}

func (n *node) decodeRecord(s *codec.Scanner, v reflect.Value) error {
	seen := make([]bool, 64) // on the stack
	if len(n.fields) > len(seen) {
		seen = make([]bool, len(n.fields))
	}
	if v.Kind() == reflect.Map {
		v.Set(reflect.MakeMap(n.goType))
	}
	err := s.Members(func(name []byte) error {
		f := n.byName[string(name)]
		switch {
		case f != nil && (f.required || s.Kind() != 'n'):
			seen[f.position] = true
			return atName(name, f.decode(s, fieldOf(v, f.index)))
		case f == nil && n.others != nil:
			return atName(name, n.decodeEntry(s, name, allocate(fieldOf(v, n.rest))))
		case f == nil && n.closed:
			return atName(name, unknown(n))
		}
		_, err := s.Value()
		return err
	})
	for i := 0; err == nil && i < len(n.fields); i++ {
		if f := n.fields[i]; !seen[i] && f.required {
			err = atName(f.name, missing(f))
		} else if !seen[i] {
			err = f.applyDefault(v)
		}
	}
	return err
}

// applyDefault fills in a field that is absent. Each call decodes the default
// anew, so that no two handlers share a slice or a map.
func (f *field) applyDefault(parent reflect.Value) error {
	if f.fallback != nil {
		return f.decodeText(f.fallback, fieldOf(parent, f.index))
	}
	if v, err := parent.FieldByIndexErr(f.index); err == nil && !f.pointer {
		for _, inner := range f.target().fields { // a struct is there even when absent
			if err := inner.applyDefault(v); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *node) decodeEntry(s *codec.Scanner, name []byte, m reflect.Value) error {
	t := m.Type()
	key, value := reflect.New(t.Key()), reflect.New(t.Elem()).Elem()
	if text, ok := reflect.TypeAssert[*string](key); ok {
		*text = string(name)
	} else if err := codec.Unmarshal(codec.Quote(name), key.Interface(), json.StringifyNumbers(isInteger(t.Key()))); err != nil {
		return &fault{text: fmt.Sprintf("expected a name that is a valid %v", t.Key()), cause: err}
	}
	if err := n.others.decode(s, value); err != nil {
		return err
	}
	if m.IsNil() {
		m.Set(reflect.MakeMap(t))
	}
	size := m.Len()
	if m.SetMapIndex(key.Elem(), value); m.Len() == size {
		return &fault{text: "means the same as another name"}
	}
	return nil
}
