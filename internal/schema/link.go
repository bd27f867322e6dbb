package schema

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// A resource is the root or a subschema with a $id: what references start from.
type resource struct {
	root *node
	uri  *url.URL
}

// link finds what the references of one document point to.
func link(all []*node, dialect string) error {
	scopes := map[*node]resource{nil: {uri: &url.URL{Scheme: "schema", Path: "/"}}}
	resources := map[string]*node{} // by URI
	targets := map[string]*node{}   // by path, and by the path of the resource, "#" and an anchor
	dynamic := map[string]int{}     // how often each $dynamicAnchor is declared
	for _, n := range all {
		scope := scopes[n.parent]
		id, fragment, _ := strings.Cut(n.id, "#")
		if n.parent == nil || id != "" && (dialect != draft7 || n.schema.Ref == "") {
			uri, err := scope.uri.Parse(id)
			if err != nil || len(uri.String()) > maxPointer {
				return fmt.Errorf("$id %.200q is not a URI of at most %d bytes", id, maxPointer)
			}
			scope, resources[uri.String()] = resource{n, uri}, n
		}
		scopes[n], targets[n.path] = scope, n
		for _, anchor := range []string{fragment, n.schema.Anchor, n.schema.DynamicAnchor} {
			targets[scope.root.path+"#"+anchor] = n
		}
		dynamic[n.schema.DynamicAnchor]++
	}
	for _, n := range all {
		ref := cmp.Or(n.schema.DynamicRef, n.schema.Ref)
		if ref == "" {
			continue
		}
		uri, err := scopes[n].uri.Parse(ref)
		if err != nil {
			return fmt.Errorf("$ref %.200q is not a URI", ref)
		}
		_, fragment, _ := strings.Cut(ref, "#")
		fragment, _ = url.PathUnescape(fragment)
		if n.schema.DynamicRef != "" && (n.schema.Ref != "" || fragment != "" && dynamic[fragment] > 1) {
			return fmt.Errorf("$dynamicRef %.200q has more than one possible target", ref)
		} else if fragment != "" && fragment[0] != '/' {
			fragment = "#" + fragment
		}
		uri.Fragment = ""
		root := resources[uri.String()]
		if root == nil {
			return fmt.Errorf("$ref %.200q is outside the schema, and is never fetched", ref)
		} else if n.ref = targets[root.path+fragment]; n.ref == nil {
			return fmt.Errorf("$ref %.200q points to no subschema", ref)
		}
		n.edges = append(n.edges, edge{node: n.ref, reach: always})
	}
	return nil
}

// survey counts the nodes that apply to one value through n, and notes which
// kinds of value it may accept. A cycle that consumes no part of the value
// would overflow the validator's stack.
func (n *node) survey() error {
	if n.applied < 0 {
		return fmt.Errorf("$ref leads from #%s back to itself", n.path)
	} else if n.applied > 0 {
		return nil
	}
	n.applied = -1
	applied := 1
	for _, e := range n.edges {
		if !e.inPlace() {
			continue
		} else if err := e.survey(); err != nil {
			return err
		} else if applied += e.applied; applied > maxSubschemas {
			return fmt.Errorf("#%s expands to more than %d subschemas", n.path, maxSubschemas)
		}
	}
	if i := slices.IndexFunc(n.types(), func(name string) bool { return name == "" || typeNames[name] == "" }); i >= 0 {
		return fmt.Errorf("#%s/type: %.40q is not a JSON type", n.path, n.types()[i])
	}
	n.applied, n.kinds = applied, string(slices.DeleteFunc([]byte(`{["0tfn`), n.refuses))
	return nil
}

// refuses reports whether no value of this [codec.Kind] can fit.
func (n *node) refuses(kind byte) bool {
	s, types := n.schema, n.types()
	return types != nil && !slices.ContainsFunc(types, func(t string) bool { return startsAs(t, kind) }) ||
		kind == 'n' && s.Enum != nil && !slices.Contains(s.Enum, nil) ||
		s.Const != nil && kind != codec.Kind(n.keywords.Get("const")) ||
		slices.ContainsFunc(n.edges, func(e edge) bool { return e.reach == always && !e.accepts(kind) }) ||
		len(s.AnyOf)+len(s.OneOf) > 0 && !slices.ContainsFunc(n.edges, func(e edge) bool { return e.reach == alternative && e.accepts(kind) })
}

func (n *node) accepts(kind byte) bool { return strings.IndexByte(n.kinds, kind) >= 0 }

func (n *node) types() []string {
	if n.jsonType != "" {
		return []string{n.jsonType}
	} else if n.schema != nil {
		return n.schema.Types
	}
	return nil
}

// branch returns the one node that n leaves this kind of value to, if there is one.
func (n *node) branch(kind byte) (only *node) {
	for _, e := range n.edges {
		if (e.reach == always || e.reach == alternative) && e.accepts(kind) {
			if only != nil {
				return nil
			}
			only = e.node
		}
	}
	return only
}
