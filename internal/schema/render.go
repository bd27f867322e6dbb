package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/towpath-mcp/towpath/internal/codec"
)

var notInRef = regexp.MustCompile(`\W+`)

// define gives a type that contains itself a place under $defs.
func (p *planner) define(n *node) {
	name, _, _ := strings.Cut(n.goType.Name(), "[")
	name = notInRef.ReplaceAllString(name, "_")
	if name == "" || slices.ContainsFunc(p.defs, func(d *node) bool { return d.defName == name }) {
		name = fmt.Sprintf("%s-%d", name, len(p.defs))
	}
	n.defName, p.defs = name, append(p.defs, n)
}

// render writes the schema of the root. It is written here because jsonschema-go
// is slow at it, and spells the empty schema as true, which some hosts refuse.
func (p *planner) render(root *node) []byte {
	b := root.appendMembers([]byte("{"), p.use)
	if len(p.defs) > 0 {
		b = append(appendName(b, "$defs"), '{')
		for _, n := range p.defs {
			b = n.appendSchema(appendName(b, n.defName), p.use)
		}
		b = append(b, '}')
	}
	return append(b, '}')
}

func (n *node) appendSchema(b []byte, u use) []byte {
	return append(n.appendMembers(append(b, '{'), u), '}')
}

func (n *node) appendMembers(b []byte, u use) []byte {
	if n.shape == reference {
		b = codec.AppendString(appendName(b, "$ref"), "#/$defs/"+n.ref.defName)
	} else if n.jsonType != "" && n.shape != supplied {
		b = codec.AppendString(appendName(b, "type"), n.jsonType)
	}
	for _, k := range n.keywords {
		b = append(appendName(b, k.Name), k.Value...)
	}
	if n.shape == list {
		return n.items.appendElement(appendName(b, "items"), u)
	}
	if n.shape != record {
		return b
	}
	var required [][]byte
	b = append(appendName(b, "properties"), '{')
	for _, f := range n.fields {
		b = f.appendSchema(appendName(b, f.name), u)
		if f.required {
			required = append(required, codec.Quote(f.name))
		}
	}
	b = append(b, '}')
	if required != nil {
		b = append(appendName(b, "required"), codec.Array(required)...)
	}
	if n.closed {
		b = append(appendName(b, "additionalProperties"), "false"...)
	} else if n.others != nil && n.others.shape != anything {
		b = n.others.appendElement(appendName(b, "additionalProperties"), u)
	}
	return b
}

// appendElement writes the schema of a list's or a map's values. Unlike a field,
// a nil element of a result cannot be left out without changing its meaning.
func (n *node) appendElement(b []byte, u use) []byte {
	if u != output || !n.pointer {
		return n.appendSchema(b, u)
	}
	return append(n.appendSchema(append(b, `{"anyOf":[`...), u), `,{"type":"null"}]}`...)
}

// appendName starts a member of the object that b ends in.
func appendName[S string | []byte](b []byte, name S) []byte {
	return append(codec.AppendString(appendComma(b), name), ':')
}

// appendComma makes room for the next item of the object or array that b ends in.
func appendComma(b []byte) []byte {
	if last := b[len(b)-1]; last == '{' || last == '[' {
		return b
	}
	return append(b, ',')
}
