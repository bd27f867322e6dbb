package schema

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// conform gives a parsed schema the manners of a planned one, and then
// validates. It returns the very JSON that passed.
func (v *Validator) conform(raw []byte, u use) (_ []byte, err error) {
	if u == form || u == input && v.defaults || bytes.Contains(raw, []byte("null")) {
		if raw, err = v.root.tidyText(raw, u); err != nil {
			return nil, err
		}
	}
	return raw, v.Validate(raw)
}

func (n *node) tidyText(raw []byte, u use) ([]byte, error) {
	s := codec.Rescan(raw)
	defer s.Release()
	return n.tidy(make([]byte, 0, len(raw)+len(raw)/8), s, u)
}

// tidy copies the next value, as text to keep every digit. It drops each null that
// stands for an absent member, adds defaults except in results, and checks the
// rules of planned nodes. n may be nil.
func (n *node) tidy(b []byte, s *codec.Scanner, u use) ([]byte, error) {
	kind := s.Kind()
	if n != nil && n.shape == reference {
		n = n.ref
	}
	for n != nil && n.schema != nil && u != form && n.fields == nil && n.others == nil && n.items == nil {
		open := accepting(slices.Concat(n.always, n.choices), kind)
		if n = nil; len(open) == 1 { // the one node that this kind of value is left to
			n = open[0]
		}
	}
	switch {
	case n != nil && kind == '{' && (n.fields != nil || n.others != nil || u == form):
		b, err := n.tidyMembers(append(b, '{'), s, u)
		return append(b, '}'), err
	case n != nil && kind == '[' && n.items != nil:
		b, count := append(b, '['), 0
		err := s.Elements(func() (err error) {
			b, err = n.items.tidy(appendComma(b), s, u)
			count++
			return atIndex(count-1, err)
		})
		return append(b, ']'), cmp.Or(err, n.checkLength(count))
	}
	raw, err := s.Value()
	switch {
	case err != nil || n == nil || n.schema != nil || kind == 'n' && n.pointer:
	case n.shape == supplied:
		raw, err = n.whole.conform(raw, u)
	default:
		err = n.check(raw)
	}
	return append(b, raw...), err
}

func (n *node) tidyMembers(b []byte, s *codec.Scanner, u use) ([]byte, error) {
	seen := map[*field]bool{} // of those with a default
	err := s.Members(func(name []byte) (err error) {
		member := n.others
		switch f := n.byName[string(name)]; {
		case f == nil && u == form, f != nil && f.dropNull && s.Kind() == 'n':
			_, err = s.Value()
			return err
		case f != nil:
			if member = f.node; f.fallback != nil {
				seen[f] = true
			}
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
