package schema

import (
	"bytes"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// conform gives a schema from run time the manners of an inferred one, and then
// validates. It returns the very JSON that passed, as text and as a value.
func (v *Validator) conform(raw []byte, u use) ([]byte, any, error) {
	if u == form || u == input && v.defaults || bytes.Contains(raw, []byte("null")) {
		s := codec.Rescan(raw)
		defer s.Release()
		var err error
		if raw, err = v.root.tidy(make([]byte, 0, len(raw)+len(raw)/8), s, u); err != nil {
			return nil, nil, err
		}
	}
	value, err := v.validate(raw)
	if err != nil {
		return nil, nil, err
	}
	return raw, value, nil
}

// tidy copies the next value. It drops each null that stands for an optional
// member and, except in results, adds defaults. It works on text to keep every digit.
func (s *subschema) tidy(b []byte, in *codec.Scanner, u use) ([]byte, error) {
	kind := in.Kind()
	s = s.body(kind)
	switch {
	case s != nil && kind == '{':
		return s.tidyObject(append(b, '{'), in, u)
	case s != nil && kind == '[' && s.Items != nil && s.tuple == nil && len(s.items) == 1:
		b = append(b, '[')
		err := in.Elements(func() (err error) {
			b, err = s.items[0].tidy(appendComma(b), in, u)
			return err
		})
		return closed(b, ']', err)
	}
	raw, err := in.Value()
	return append(b, raw...), err
}

func (s *subschema) tidyObject(b []byte, in *codec.Scanner, u use) ([]byte, error) {
	seen := map[*subschema]bool{}
	err := in.Members(func(name []byte) (err error) {
		c := s.properties[string(name)]
		if c == nil && u == form ||
			c != nil && in.Kind() == 'n' && !c.accepts('n') && !slices.Contains(s.Required, string(name)) {
			_, err = in.Value()
			return err
		}
		if c != nil && c.Default != nil {
			seen[c] = true
		} else if c == nil && len(s.others) == 1 && s.patterns == nil {
			c = s.others[0]
		}
		b, err = c.tidy(appendName(b, name), in, u)
		return err
	})
	for i := 0; err == nil && u != output && i < len(s.names); i++ {
		name := s.names[i]
		if c := s.properties[name]; !codec.Absent(c.Default) && !seen[c] && !slices.Contains(s.Required, name) {
			b = append(appendName(b, name), c.Default...)
		}
	}
	return closed(b, '}', err)
}

// body finds the one subschema that describes the parts of an object or an array.
// It is nil where that depends on the value.
func (s *subschema) body(kind byte) *subschema {
	if kind != '{' && kind != '[' {
		return nil
	}
	for s != nil && s.properties == nil && s.others == nil && s.items == nil && s.inPlace != nil {
		if len(s.all) == 1 {
			s = s.all[0]
		} else {
			s = s.branch(kind)
		}
	}
	return s
}
