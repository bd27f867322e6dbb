package schema

import (
	"bytes"
	"errors"

	"github.com/go-json-experiment/json"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// withoutHooks spares the JSON library a look-up for each value.
var withoutHooks = json.JoinOptions(codec.Options, json.WithMarshalers(nil))

func (p *plan) encode(v any) ([]byte, error) {
	options := withoutHooks
	if p.numbers {
		options = codec.Options
	}
	data, err := json.Marshal(v, options)
	switch {
	case err != nil:
		return nil, err
	case codec.Absent(data) && p.root.jsonType != "":
		return nil, errors.New("the value is a nil pointer, but the schema demands " + typeNames[p.root.jsonType])
	case !p.rules && (!p.pointers || !bytes.Contains(data, []byte(":null"))):
		return data, nil
	}
	s := codec.Rescan(data)
	defer s.Release()
	return p.root.finish(make([]byte, 0, len(data)), s)
}

// finish copies what the encoder wrote. It checks the rules, and leaves out the
// fields that are nil pointers, since their schema has no room for null.
func (n *node) finish(b []byte, s *codec.Scanner) ([]byte, error) {
	n, kind := n.target(), s.Kind()
	switch {
	case n.shape == record && kind == '{':
		b = append(b, '{')
		err := s.Members(func(name []byte) (err error) {
			member := n.elem
			if f := n.byName[string(name)]; f != nil {
				if member = f.node; f.pointer && s.Kind() == 'n' {
					_, err = s.Value()
					return err
				}
			}
			b, err = member.finish(appendName(b, name), s)
			return atName(name, err)
		})
		return closed(b, '}', err)
	case n.shape == list && kind == '[':
		b = append(b, '[')
		count := 0
		err := s.Elements(func() (err error) {
			b, err = n.elem.finish(appendComma(b), s)
			count++
			return atIndex(count-1, err)
		})
		if err == nil {
			err = n.checkLength(count)
		}
		return closed(b, ']', err)
	}
	raw, err := s.Value()
	if err != nil || kind == 'n' && n.pointer {
		return append(b, raw...), err
	}
	if n.own != nil {
		raw, _, err = n.own.conform(raw, output)
	}
	if err == nil && n.rule != nil {
		err = n.check(raw)
	}
	return append(b, raw...), err
}

func closed(b []byte, bracket byte, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return append(b, bracket), nil
}
