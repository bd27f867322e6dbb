package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Bounds on the text of a fault, since names come from the payload or a peer's schema.
const (
	maxName = 64
	maxPath = 16
	maxList = 100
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

// missing takes nil for a name that is required and not described.
func missing(f *field) error {
	if f == nil {
		return &fault{text: "is missing"}
	}
	return &fault{text: "is missing; expected " + f.expected()}
}

func mismatch(what string, got byte) error {
	return expected(what + ", but got " + typeNames[kindTypes[got]])
}

// either gives the faults that a value has under each of several alternatives as one.
func either(faults []error) error {
	if len(faults) < 2 {
		return cmp.Or(faults...)
	}
	var texts []string
	for _, f := range faults[:min(len(faults), maxList)] {
		texts = append(texts, f.Error())
	}
	return &fault{text: "fits no alternative: " + strings.Join(texts, "; or ")}
}

func unknown(n *node) error {
	var names []string
	for _, f := range n.fields[:min(len(n.fields), maxList)] {
		names = append(names, strconv.Quote(f.name))
	}
	return &fault{text: "is unknown; the known fields are " + cmp.Or(strings.Join(names, ", "), "none")}
}

var typeNames = map[string]string{
	"": "a value", "object": "an object", "array": "an array", "string": "a string",
	"number": "a number", "integer": "an integer", "boolean": "a boolean", "null": "null",
}

// expected words what n demands of a value, in the schema's own terms, which models know.
func (n *node) expected() string {
	var kinds, limits []string
	for _, name := range n.types() {
		kinds = append(kinds, typeNames[name])
	}
	for _, next := range slices.Concat(n.always, n.choices) {
		if n.types() == nil && n.fields == nil && len(kinds) < maxList {
			kinds = append(kinds, next.expected())
		}
	}
	for _, k := range n.keywords {
		if slices.Contains(limitKeywords, k.Name) {
			limits = append(limits, k.Name+" "+shorten(string(k.Value), maxText))
		}
	}
	text := cmp.Or(strings.Join(kinds, " or "), typeNames[""])
	if limits != nil {
		text += " (" + strings.Join(limits, ", ") + ")"
	}
	return shorten(text, maxText)
}
