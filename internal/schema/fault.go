package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// Bounds on the text of a fault, since names come from the payload or a peer's schema.
const (
	maxName = 64
	maxPath = 16
	maxList = 30
	maxText = 1500
)

// A fault says where a value breaks its schema, for a model to correct itself.
type fault struct {
	path  []string // innermost first
	text  string
	cause error
}

func (f *fault) Error() string {
	path := slices.Clone(f.path)
	slices.Reverse(path)
	if len(path) > maxPath {
		path = slices.Replace(path, maxPath/2, len(path)-maxPath/2, ".…")
	}
	if len(path) == 0 {
		return shorten(f.text, maxText)
	}
	return fmt.Sprintf("field %q: %s", strings.TrimPrefix(strings.Join(path, ""), "."), shorten(f.text, maxText))
}

func (f *fault) Unwrap() error { return f.cause }

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// atName places err, which may be nil, inside a member.
func atName[S string | []byte](name S, err error) error {
	if err == nil {
		return nil
	}
	return within("."+shorten(string(name), maxName), err)
}

// atIndex places err, which may be nil, inside an item.
func atIndex(i int, err error) error {
	if err == nil {
		return nil
	}
	return within("["+strconv.Itoa(i)+"]", err)
}

func within(segment string, err error) error {
	if f, ok := errors.AsType[*fault](err); ok {
		f.path = append(f.path, segment)
	}
	return err
}

func expected(what string) error { return &fault{text: "expected " + what} }

func missing(what string) error { return &fault{text: "is missing; expected " + what} }

func mismatch(what string, got byte) error {
	return expected(what + ", but got " + typeNames[kindType(got)])
}

func unknown(s *subschema) error {
	return &fault{text: "is unknown; the known fields are " + cmp.Or(listOf(s.names), "none")}
}

var typeNames = map[string]string{
	"": "a value", "object": "an object", "array": "an array", "string": "a string",
	"number": "a number", "integer": "an integer", "boolean": "a boolean", "null": "null",
}

// outline parses the schema of n, so that both kinds of schema are worded alike.
func (n *node) outline() *subschema {
	p := parser{s: codec.Rescan(n.target().appendSchema(nil, input))}
	defer p.s.Release()
	_, _ = p.schema(nil, "") // what lies past a limit is only left out of the wording
	return p.all[0]
}

func (n *node) expected() string { return n.outline().expected() }

// expected words what s demands of a value itself, leaving out its parts.
func (s *subschema) expected() string {
	switch {
	case s == nil:
		return typeNames[""]
	case s.Const != nil:
		return listOf([]any{*s.Const})
	case s.Enum != nil:
		return "one of " + listOf(s.Enum)
	}
	var kinds []string
	for _, name := range s.types() {
		kinds = append(kinds, typeNames[name])
	}
	if kinds == nil && len(s.all) > 0 {
		kinds = []string{s.all[0].expected()}
	} else if kinds == nil || s.some != nil && s.properties == nil {
		kinds = nil
		for _, c := range s.some[:min(len(s.some), maxList)] {
			kinds = append(kinds, c.expected())
		}
	}
	limits := slices.Concat(
		limit("at least %v", s.Minimum), limit("at most %v", s.Maximum),
		limit("above %v", s.ExclusiveMinimum), limit("below %v", s.ExclusiveMaximum),
		limit("a multiple of %v", s.MultipleOf),
		limit("at least %v characters", s.MinLength), limit("at most %v characters", s.MaxLength),
		limit("at least %v items", s.MinItems), limit("at most %v items", s.MaxItems),
		limit("at least %v fields", s.MinProperties), limit("at most %v fields", s.MaxProperties),
		note("pattern ", s.Pattern), note("format ", s.Format), note("encoding ", s.ContentEncoding),
		note("required fields ", listOf(s.Required)))
	if s.UniqueItems {
		limits = append(limits, "no item twice")
	}
	text := cmp.Or(strings.Join(kinds, " or "), typeNames[""])
	if len(limits) > 0 {
		text += " (" + strings.Join(limits, ", ") + ")"
	}
	return shorten(text, maxText)
}

func limit[N int | float64](format string, n *N) []string {
	if n == nil {
		return nil
	}
	return []string{fmt.Sprintf(format, string(codec.MustMarshal(*n)))}
}

func note(label, text string) []string {
	if text == "" {
		return nil
	}
	return []string{label + shorten(text, maxText)}
}

func listOf[V any](values []V) string {
	var texts []string
	for _, v := range values[:min(len(values), maxList)] {
		texts = append(texts, shorten(string(codec.MustMarshal(v)), maxName))
	}
	if len(values) > maxList {
		texts = append(texts, "…")
	}
	return strings.Join(texts, ", ")
}
