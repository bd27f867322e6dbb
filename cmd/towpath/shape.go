package main

import (
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/towpath-mcp/towpath/jsonrpc"
)

// A shape is a JSON Schema, read only as far as is needed to show and to type a
// value. It keeps the order of properties, and forgives what is malformed.
type shape struct {
	jsonrpc.Object
	root jsonrpc.Object // what $ref points into
}

// A field is a property of an object.
type field struct {
	shape
	name     string
	required bool
}

// maxVariants bounds how far $ref and anyOf are followed, since they may loop.
const maxVariants = 64

func parseShape(schema []byte) shape {
	root := object(schema)
	return shape{root, root}
}

// object returns nothing for what is not an object.
func object(raw []byte) jsonrpc.Object {
	o, err := jsonrpc.ParseObject(raw)
	if err != nil {
		return nil
	}
	return o
}

// elements returns nothing for what is not an array of T.
func elements[T any](raw []byte) (list []T) {
	if json.Unmarshal(raw, &list) != nil {
		return nil
	}
	return list
}

func (s shape) child(raw []byte) shape { return shape{object(raw), s.root} }

// variants returns s and the schemas that it refers to or combines.
func (s shape) variants() []shape {
	all := []shape{s}
	for i := 0; i < len(all) && len(all) < maxVariants; i++ {
		if ref, ok := all[i].Text("$ref"); ok {
			all = append(all, s.resolve(ref))
		}
		for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
			for _, raw := range elements[json.RawMessage](all[i].Get(keyword)) {
				all = append(all, s.child(raw))
			}
		}
	}
	return all
}

// resolve follows a pointer such as "#/$defs/Node".
func (s shape) resolve(ref string) shape {
	pointer, local := strings.CutPrefix(ref, "#")
	pointer, err := url.PathUnescape(pointer)
	if !local || err != nil {
		return shape{}
	}
	target := shape{s.root, s.root}
	for _, name := range strings.Split(pointer, "/")[1:] {
		target = s.child(target.Get(strings.NewReplacer("~1", "/", "~0", "~").Replace(name)))
	}
	return target
}

// text returns the first string under a keyword.
func (s shape) text(keyword string) string {
	for _, v := range s.variants() {
		if text, ok := v.Text(keyword); ok {
			return text
		}
	}
	return ""
}

func (s shape) types() (types []string) {
	for _, v := range s.variants() {
		names := elements[string](v.Get("type"))
		if name, ok := v.Text("type"); ok {
			names = []string{name}
		} else if names == nil && v.Get("properties") != nil {
			names = []string{"object"}
		}
		for _, name := range names {
			if !slices.Contains(types, name) {
				types = append(types, name)
			}
		}
	}
	return types
}

func (s shape) takes(typeName string) bool { return slices.Contains(s.types(), typeName) }

// choices returns the values that enum and const name.
func (s shape) choices() (values []json.RawMessage) {
	for _, v := range s.variants() {
		if values = append(values, elements[json.RawMessage](v.Get("enum"))...); v.Get("const") != nil {
			values = append(values, v.Get("const"))
		}
	}
	return values
}

// first returns the first schema under a keyword, such as items.
func (s shape) first(keyword string) shape {
	for _, v := range s.variants() {
		if raw := v.Get(keyword); raw != nil {
			return s.child(raw)
		}
	}
	return shape{}
}

func (s shape) fields() (fields []field) {
	seen := map[string]bool{}
	for _, v := range s.variants() {
		required := elements[string](v.Get("required"))
		for _, m := range object(v.Get("properties")) {
			if !seen[m.Name] {
				seen[m.Name] = true
				fields = append(fields, field{s.child(m.Value), m.Name, slices.Contains(required, m.Name)})
			}
		}
	}
	return fields
}

// field returns a property, or else the shape of undeclared ones.
func (s shape) field(name string) (_ shape, declared bool) {
	for _, f := range s.fields() {
		if f.name == name {
			return f.shape, true
		}
	}
	return s.first("additionalProperties"), false
}

// needed reports whether a field must be given.
func (f field) needed() bool { return f.required && f.Get("default") == nil }

// typeName describes the values that s takes, such as "string[]" or "on|off".
func (s shape) typeName() string {
	name := s.plainTypeName()
	if items := s.first("items").plainTypeName(); name == "array" && items != "any" {
		if strings.Contains(items, "|") {
			items = "(" + items + ")"
		}
		return items + "[]"
	}
	return name
}

func (s shape) plainTypeName() string {
	var names []string
	for _, choice := range s.choices() {
		names = append(names, bare(choice))
	}
	if names == nil {
		names = s.types()
	}
	if names == nil {
		return "any"
	}
	return strings.Join(names, "|")
}

// bare returns a JSON value as one would type it: a string has no quotes.
func bare(value json.RawMessage) string {
	text := string(value)
	_ = json.Unmarshal(value, &text) // anything else stays JSON
	return text
}
