package schema

import (
	"cmp"
	"math"
	"strconv"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// sample copies the next value as a smaller one that gets the same verdict from
// a schema with no conditions, since the validator takes microseconds over each
// part. A scalar that has passed its rule gives way to a stand-in of its type,
// and then each item that repeats another of its list is left out. Below a node
// that limits its value as a whole, the copy is exact.
func (n *node) sample(b []byte, s *codec.Scanner, exact bool) ([]byte, error) {
	kind := s.Kind()
	switch exact = exact || n != nil && n.limited; {
	case n != nil && kind == '{':
		b = append(b, '{')
		err := s.Members(func(name []byte) (err error) {
			member := n.others
			if f := n.byName[string(name)]; f != nil {
				member = f.node
			}
			b, err = member.sample(appendName(b, name), s, exact)
			return atName(name, err)
		})
		return append(b, '}'), err
	case n != nil && kind == '[':
		return n.sampleItems(append(b, '['), s, exact)
	}
	raw, err := s.Value()
	if err == nil && n != nil && startsAs(n.jsonType, kind) {
		err = n.check(raw)
	}
	if exact {
		return append(b, raw...), err
	}
	return append(b, standIn(raw)...), err
}

func (n *node) sampleItems(b []byte, s *codec.Scanner, exact bool) ([]byte, error) {
	seen, count := map[string]bool{}, 0
	err := s.Elements(func() (err error) {
		end := len(b)
		b = appendComma(b)
		start := len(b)
		if b, err = n.items.sample(b, s, exact); seen[string(b[start:])] {
			b = b[:end]
		} else if !exact {
			seen[string(b[start:])] = true
		}
		count++
		return atIndex(count-1, err)
	})
	return append(b, ']'), cmp.Or(err, n.checkLength(count))
}

var standIns = [256]string{'{': "{}", '[': "[]", '"': `""`, 't': "true", 'f': "true", 'n': "null"}

func standIn(raw []byte) string {
	if kind := codec.Kind(raw); kind != '0' {
		return standIns[kind]
	}
	switch f, err := strconv.ParseFloat(string(raw), 64); {
	case err != nil:
		return string(raw) // for readScalar to refuse
	case f == math.Trunc(f):
		return "0"
	}
	return "0.5"
}
