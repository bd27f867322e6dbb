package schema

import (
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/jsonrpc"
)

// A node is one subschema, planned from a Go type or parsed from JSON.
type node struct {
	jsonType string         // empty for any, or for several
	keywords jsonrpc.Object // those that lead to no other node
	fields   []*field
	byName   map[string]*field
	others   *node // for every member that is no field
	items    *node // for every item
	ref      *node
	rule     *rule // what is checked as the value is read
	planned
	parsed
}

// planned is what a node knows of its Go type. Pointers have no node of their own.
type planned struct {
	shape   shape
	goType  reflect.Type
	pointer bool
	inner   *node      // receives a quoted or a supplied value
	whole   *Validator // of a supplied schema
	rest    []int      // the embedded map that takes the other members
	closed  bool       // other members are refused
	lax     bool       // null is the zero value
	limited bool       // it demands more than a type and names
	defName string     // under $defs, for a type that contains itself
}

// parsed is what a node knows of its document.
type parsed struct {
	schema      *jsonschema.Schema
	own         *rule // its keywords alone
	path, scope string
	always      []*node // hold for the value itself
	choices     []*node // hold for it too, one at least
	conditions  []*node // may be applied to it
	someParts   []*node // may be applied to any of its members, their names or its items
	kinds       []byte  // each codec.Kind that it may accept; see survey
	weight      int     // the steps that its keywords and patterns cost
}

// A field is one property of an object.
type field struct {
	*node
	name     string
	position int
	index    []int // in the Go struct
	required bool
	dropNull bool   // null stands for absent
	fallback []byte // the default, as JSON
}

func (n *node) addField(f *field) {
	f.position, n.fields = len(n.fields), append(n.fields, f)
	put(&n.byName, f.name, f)
}

// member returns the node for a member, or nil.
func (n *node) member(name string) *node {
	if f := n.byName[name]; f != nil {
		return f.node
	}
	return n.others
}

// set gives a keyword its value, as JSON.
func (n *node) set(keyword string, value []byte) {
	n.keywords = slices.DeleteFunc(n.keywords, func(m jsonrpc.Member) bool { return m.Name == keyword })
	n.keywords = append(n.keywords, jsonrpc.Member{Name: keyword, Value: value})
}

// survey notes which kinds of value n may accept.
func (n *node) survey() {
	if n.kinds != nil {
		return
	}
	for _, next := range slices.Concat(n.always, n.choices) {
		next.survey()
	}
	s, types := n.own.schema, n.types()
	n.kinds = slices.DeleteFunc([]byte(`{["0tfn`), func(kind byte) bool {
		return types != nil && !slices.ContainsFunc(types, func(t string) bool { return startsAs(t, kind) }) ||
			kind == 'n' && s.Enum != nil && !slices.Contains(s.Enum, nil) ||
			s.Const != nil && kind != kindOf(*s.Const) ||
			len(accepting(n.always, kind)) < len(n.always) || n.choices != nil && accepting(n.choices, kind) == nil
	})
}

func (n *node) accepts(kind byte) bool { return slices.Contains(n.kinds, kind) }

func accepting(nodes []*node, kind byte) (open []*node) {
	for _, n := range nodes {
		if n.accepts(kind) {
			open = append(open, n)
		}
	}
	return open
}

func (n *node) types() []string {
	if n.jsonType != "" {
		return []string{n.jsonType}
	} else if n.own != nil {
		return n.own.schema.Types
	}
	return nil
}

// target looks through references.
func (n *node) target() *node {
	for n.ref != nil {
		n = n.ref
	}
	return n
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
