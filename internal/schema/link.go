package schema

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// A resource is the root or a subschema with a $id: what references start from.
type resource struct {
	root *subschema
	uri  *url.URL
}

type anchor struct {
	in   *subschema
	name string
}

// A linker finds what the references of one document point to.
type linker struct {
	draft7    bool
	scopes    map[*subschema]resource
	resources map[string]resource
	anchors   map[anchor]*subschema
	pointers  map[string]*subschema
	dynamic   map[string]int // how often each $dynamicAnchor is declared
}

func link(all []*subschema, draft7 bool) error {
	l := linker{draft7: draft7}
	for _, s := range all {
		if err := l.index(s); err != nil {
			return err
		}
	}
	for _, s := range all {
		if _, name, _ := strings.Cut(s.DynamicRef, "#"); l.dynamic[name] > 1 {
			return fmt.Errorf("$dynamicRef %.200q has more than one possible target", s.DynamicRef)
		}
		if s.Ref != "" && s.DynamicRef != "" {
			return fmt.Errorf("#%s has both $ref and $dynamicRef", s.pointer)
		}
		if ref := s.Ref + s.DynamicRef; ref != "" {
			var err error
			if s.ref, err = l.find(l.scopes[s], ref); err != nil {
				return fmt.Errorf("$ref %.200q %w", ref, err)
			}
			s.all, s.inPlace = append(s.all, s.ref), append(s.inPlace, s.ref)
		}
	}
	return nil
}

func (l *linker) index(s *subschema) error {
	scope := l.scopes[s.parent]
	id, fragment, _ := strings.Cut(s.id, "#")
	if s.parent == nil {
		scope.uri = &url.URL{Scheme: "schema", Path: "/"}
	}
	if s.parent == nil || id != "" && (!l.draft7 || s.Ref == "") {
		uri, err := scope.uri.Parse(id)
		if err != nil || len(uri.String()) > maxPointer {
			return fmt.Errorf("$id %.200q is not a URI of at most %d bytes", id, maxPointer)
		}
		scope = resource{s, uri}
		put(&l.resources, uri.String(), scope)
	}
	put(&l.scopes, s, scope)
	put(&l.pointers, s.pointer, s)
	for _, name := range []string{fragment, s.Anchor, s.DynamicAnchor} {
		if name != "" {
			put(&l.anchors, anchor{scope.root, name}, s)
		}
	}
	if s.DynamicAnchor != "" {
		put(&l.dynamic, s.DynamicAnchor, l.dynamic[s.DynamicAnchor]+1)
	}
	return nil
}

func (l *linker) find(scope resource, ref string) (*subschema, error) {
	document, fragment, _ := strings.Cut(ref, "#")
	if document != "" {
		uri, err := scope.uri.Parse(document)
		if err != nil {
			return nil, errors.New("is not a URI")
		}
		if scope = l.resources[uri.String()]; scope.root == nil {
			return nil, errors.New("is outside the schema, and is never fetched")
		}
	}
	fragment, err := url.PathUnescape(fragment)
	target := l.anchors[anchor{scope.root, fragment}]
	if fragment == "" || fragment[0] == '/' {
		target = l.pointers[scope.root.pointer+fragment]
	}
	if err != nil || target == nil {
		return nil, errors.New("points to no subschema")
	}
	return target, nil
}

const allKinds = `{["0tn`

// survey counts the subschemas that apply to one value through s, and notes
// which kinds of value it may accept. A cycle that consumes no part of the value
// would overflow the validator's stack.
func (s *subschema) survey() error {
	if s.applied < 0 {
		return fmt.Errorf("$ref leads from #%s back to itself", s.pointer)
	}
	if s.applied > 0 {
		return nil
	}
	s.applied = -1
	applied := 1
	for _, c := range s.inPlace {
		if err := c.survey(); err != nil {
			return err
		}
		if applied += c.applied; applied > maxSubschemas {
			return fmt.Errorf("#%s expands to more than %d subschemas", s.pointer, maxSubschemas)
		}
	}
	s.applied = applied
	for _, name := range s.types() {
		if name == "" || typeNames[name] == "" {
			return fmt.Errorf("#%s/type: %.40q is not a JSON type", s.pointer, name)
		}
	}
	s.kinds = strings.Map(func(kind rune) rune {
		if s.mayAccept(byte(kind)) {
			return kind
		}
		return -1
	}, allKinds)
	return nil
}

func (s *subschema) mayAccept(kind byte) bool {
	accepts := func(c *subschema) bool { return c.accepts(kind) }
	return (s.types() == nil || slices.ContainsFunc(s.types(), func(t string) bool { return startsAs(t, kind) })) &&
		(s.Enum == nil || slices.ContainsFunc(s.Enum, func(v any) bool { return kindOf(v) == kind })) &&
		(s.Const == nil || kindOf(*s.Const) == kind) &&
		(s.some == nil || slices.ContainsFunc(s.some, accepts)) &&
		!slices.ContainsFunc(s.all, func(c *subschema) bool { return !accepts(c) })
}

func (s *subschema) accepts(kind byte) bool {
	return strings.IndexByte(s.kinds, kind) >= 0
}

func (s *subschema) types() []string {
	if s.Type != "" {
		return []string{s.Type}
	}
	return s.Types
}

// branch returns the only alternative that may accept this kind of value, if any.
func (s *subschema) branch(kind byte) (only *subschema) {
	for _, c := range s.some {
		if c.accepts(kind) {
			if only != nil {
				return nil
			}
			only = c
		}
	}
	return only
}
