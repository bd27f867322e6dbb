package schema

import (
	"reflect"
	"regexp"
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
	others   *node // for members that are no field
	items    *node
	ref      *node
	rule     *rule // what is checked apart from the rest
	planned
	parsed
}

// planned is what a node knows of its Go type. Pointers have no node of their own.
type planned struct {
	shape   shape
	goType  reflect.Type
	pointer bool
	inner   *node  // receives a quoted or a supplied value
	rest    []int  // the embedded map that takes the other members
	closed  bool   // other members are refused
	lax     bool   // null is the zero value
	limited bool   // a tag demands more than the Go type proves
	defName string // under $defs, for a type that contains itself
}

// parsed is what a node knows of its document.
type parsed struct {
	schema  *jsonschema.Schema
	path    string // a JSON Pointer
	parent  *node
	id      string // its own $id
	edges   []edge
	certain bool   // it holds for its part of every value, and for no other
	bounded bool   // it or a node below it has a rule
	tuple   int    // how many items have a schema of their own
	weight  int    // the steps that its own keywords cost
	applied int    // how many nodes apply to one value through it; -1 while counting
	kinds   string // each codec.Kind that it may accept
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

// set gives a keyword its value, as JSON.
func (n *node) set(keyword string, value []byte) {
	n.keywords = slices.DeleteFunc(n.keywords, func(m jsonrpc.Member) bool { return m.Name == keyword })
	n.keywords = append(n.keywords, jsonrpc.Member{Name: keyword, Value: value})
}

// target looks through references.
func (n *node) target() *node {
	for n.ref != nil {
		n = n.ref
	}
	return n
}

// An edge leads to a parsed node, and says which parts of a value it applies to.
type edge struct {
	*node
	keyword, key string
	reach        reach
	index        int
	pattern      *regexp.Regexp
}

type reach uint8

const (
	nowhere reach = iota
	always        // the value itself, as for the next two
	alternative
	conditional
	oneMember
	matchingMembers
	otherMembers
	memberNames
	oneItem
	otherItems
	allItems
)

var reaches = map[string]reach{
	"allOf": always, "anyOf": alternative, "oneOf": alternative,
	"not": conditional, "if": conditional, "then": conditional, "else": conditional,
	"dependentSchemas": conditional, "dependencies": conditional,
	"properties": oneMember, "patternProperties": matchingMembers, "propertyNames": memberNames,
	"additionalProperties": otherMembers, "unevaluatedProperties": otherMembers,
	"items": otherItems, "prefixItems": otherItems, "additionalItems": otherItems, "unevaluatedItems": otherItems,
	"contains": allItems,
}

func (e *edge) inPlace() bool { return always <= e.reach && e.reach <= conditional }

// follow calls f, until that fails, with each part of value that the validator
// may hold to e, which is an edge of n. It places the failure in that part.
func (n *node) follow(e *edge, value any, f func(part any) error) (err error) {
	members, _ := value.(object)
	items, _ := value.(array)
	switch e.reach {
	case always, alternative, conditional:
		return f(value)
	case oneMember:
		if member, ok := members[e.key]; ok {
			return atName(e.key, f(member))
		}
	case matchingMembers, otherMembers, memberNames:
		for name, member := range members {
			if e.reach == memberNames {
				err = f(name)
			} else if e.pattern != nil && e.pattern.MatchString(name) || e.pattern == nil && !n.names(name) {
				err = f(member)
			}
			if err != nil {
				return atName(name, err)
			}
		}
	case oneItem, otherItems, allItems:
		for i := e.index; err == nil && i < len(items) && (e.reach != oneItem || i == e.index); i++ {
			if e.reach != otherItems || i >= n.tuple {
				err = atIndex(i, f(items[i]))
			}
		}
	}
	return err
}

// names reports whether a property or a pattern of n takes the member.
func (n *node) names(member string) bool {
	return n.byName[member] != nil || n.schema.PatternProperties != nil &&
		slices.ContainsFunc(n.edges, func(e edge) bool { return e.pattern != nil && e.pattern.MatchString(member) })
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
