package schema

import (
	"bytes"
	"cmp"
)

// conform gives a parsed schema the manners of a planned one, and then
// validates. It returns the very JSON that passed, as text and as a value.
func (v *Validator) conform(raw []byte, u use) (_ []byte, value any, err error) { //nolint:unparam // it misses the generic caller
	if u == form || u == input && v.defaults || bytes.Contains(raw, []byte("null")) {
		if raw, err = v.root.tidyText(raw, u); err != nil {
			return nil, nil, err
		}
	}
	value, err = v.validate(raw)
	return raw, value, err
}

func (n *node) tidyText(raw []byte, u use) (b []byte, err error) {
	err = walk(raw, func(s *pass) error {
		b, err = n.tidy(make([]byte, 0, len(raw)+len(raw)/8), s, u)
		return err
	})
	return b, err
}

// tidy copies the next value, as text to keep every digit. It drops each null that
// stands for an absent member, adds defaults except in results, and checks the
// rules of planned nodes. n may be nil.
func (n *node) tidy(b []byte, s *pass, u use) ([]byte, error) {
	kind := s.Kind()
	if n != nil && n.shape == reference {
		n = n.ref
	}
	for n != nil && n.schema != nil && u != form && n.fields == nil && n.others == nil && n.items == nil {
		n = n.branch(kind)
	}
	switch {
	case n != nil && kind == '{' && (n.fields != nil || n.others != nil || u == form):
		b, err := n.tidyMembers(append(b, '{'), s, u)
		return append(b, '}'), err
	case n != nil && kind == '[' && n.items != nil && n.tuple == 0:
		b, count := append(b, '['), 0
		err := s.Elements(func() (err error) {
			b, err = n.items.tidy(appendComma(b), s, u)
			count++
			return atIndex(count-1, err)
		})
		return append(b, ']'), cmp.Or(err, s.checkLength(n, count))
	}
	raw, err := s.Value()
	switch {
	case err != nil || n == nil || n.schema != nil || kind == 'n' && n.pointer:
	case n.shape == supplied:
		raw, _, err = n.rule.whole.conform(raw, u)
	default:
		err = s.check(n, raw)
	}
	return append(b, raw...), err
}

func (n *node) tidyMembers(b []byte, s *pass, u use) ([]byte, error) {
	seen := map[*field]bool{} // of those with a default
	err := s.Members(func(name []byte) (err error) {
		var member *node
		switch f := n.byName[string(name)]; {
		case f == nil && u == form, f != nil && f.dropNull && s.Kind() == 'n':
			_, err = s.Value()
			return err
		case f != nil:
			if member = f.node; f.fallback != nil {
				seen[f] = true
			}
		case n.schema == nil || n.schema.PatternProperties == nil:
			member = n.others
		}
		b, err = member.tidy(appendName(b, name), s, u)
		return atName(name, err)
	})
	for _, f := range n.fields {
		if f.fallback != nil && u != output && !seen[f] {
			b = append(appendName(b, f.name), f.fallback...)
		}
	}
	return b, err
}
