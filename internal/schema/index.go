package schema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

// fieldKeywords gives the keyword of each field of a [jsonschema.Schema], or "" if it says nothing of which values pass.
var fieldKeywords = func() (keywords []string) {
	special := map[string]string{
		"Type": "type", "Items": "items", "ItemsArray": "items", "DependencySchemas": "dependencies",
		"Title": "", "Description": "", "Deprecated": "", "ReadOnly": "", "WriteOnly": "", "Examples": "",
	}
	for f := range reflect.TypeFor[jsonschema.Schema]().Fields() {
		keyword, ok := special[f.Name]
		if !ok {
			keyword, _, _ = strings.Cut(f.Tag.Get("json"), ",")
		}
		keywords = append(keywords, keyword)
	}
	return keywords
}()

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// index makes a node for s and for each subschema. The path is a JSON Pointer
// after a "#", and scope is the path of the nearest schema with a $id.
func (v *Validator) index(s *jsonschema.Schema, path, scope string) (err error) {
	if s == nil || codec.Absent(v.texts[path]) {
		return fmt.Errorf("%s: expected a schema", path)
	}
	id, anchor, _ := strings.Cut(s.ID, "#")
	if id != "" && (s.Ref == "" || v.dialect != draft7) {
		v.bases[path] = v.absolute(scope, id)
		scope, v.scopes[v.bases[path]] = path, path
	}
	n := &node{jsonType: s.Type, parsed: parsed{schema: s, path: path, scope: scope}}
	v.named[path], v.named[scope+"#"+cmp.Or(s.Anchor, s.DynamicAnchor, anchor)] = n, n
	v.all, v.nodes[s], s.ID = append(v.all, n), n, "" // see link
	if codec.Kind(v.texts[path]) == 'f' {
		n.own, n.kinds, s.Not.Comment = newRule(s, nil), []byte{}, "anything" // if empty, it is searched anew for each object
		return nil
	}
	members, _ := jsonrpc.ParseObject(v.texts[path])
	if err := v.vet(n, members); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	own := *s
	for i, keyword := range fieldKeywords {
		value := reflect.ValueOf(&own).Elem().Field(i)
		if value.IsZero() {
			continue
		}
		below := map[string]*jsonschema.Schema{}
		switch held := value.Addr().Interface().(type) {
		case **jsonschema.Schema:
			below[""] = *held
		case *[]*jsonschema.Schema:
			for i, s := range *held {
				below["/"+strconv.Itoa(i)] = s
			}
		case *map[string]*jsonschema.Schema:
			for key, s := range *held {
				below["/"+pointerEscapes.Replace(key)] = s
			}
		default:
			continue
		}
		value.SetZero()
		for _, step := range slices.Sorted(maps.Keys(below)) {
			if err := v.index(below[step], path+"/"+keyword+step, scope); err != nil {
				return err
			}
		}
	}
	own.Ref, own.Schema = "", v.dialect
	n.own = newRule(&own, n.keywords)
	return nil
}

// maxURI bounds a $id that others are resolved against.
const maxURI = 2048

// absolute resolves a reference against the $id of a scope, if both are URIs.
func (v *Validator) absolute(scope, ref string) string {
	if base, err := url.Parse(shorten(v.bases[scope], maxURI)); err == nil {
		if uri, err := base.Parse(ref); err == nil {
			return uri.String()
		}
	}
	return ref
}

// vet refuses what jsonschema-go would pass over, and restores what it misreads.
func (v *Validator) vet(n *node, members jsonrpc.Object) error {
	s := n.schema
	switch {
	case s.DynamicRef != "":
		return errors.New("$dynamicRef is not supported")
	case s.ItemsArray != nil && v.dialect != draft7:
		return errors.New(`in 2020-12 a list of items is called "prefixItems"`)
	case len(s.Types) > len(typeNames) || slices.ContainsFunc(n.types(), func(name string) bool { return typeNames[name] == "" }):
		return fmt.Errorf("%.80q is not a JSON type", strings.Join(n.types(), ", "))
	}
	for _, m := range members {
		if slices.ContainsFunc(fieldKeywords, func(k string) bool { return k != m.Name && strings.EqualFold(k, m.Name) }) {
			return fmt.Errorf("%q would be taken for the keyword that differs in case", m.Name)
		} else if m.Name == "type" || m.Name == "required" || slices.Contains(limitKeywords, m.Name) {
			n.keywords, n.weight = append(n.keywords, m), n.weight+len(m.Value)/bytesPerStep
		}
	}
	if text := members.Get("const"); text != nil && s.Const != nil { // it has rounded the integers
		*s.Const, _ = readText(text)
	}
	if text := members.Get("enum"); text != nil {
		exact, _ := readText(text)
		s.Enum, _ = exact.(array)
	}
	s.Pattern = escapes.ReplaceAllStringFunc(s.Pattern, respell)
	return v.chargePatterns(n, append(slices.Collect(maps.Keys(s.PatternProperties)), s.Pattern))
}

var escapes = regexp.MustCompile(`\\(u[[:xdigit:]]{4}|\\)`)

// respell turns JavaScript's \u4e00 into Go's \x{4e00}.
func respell(escape string) string {
	if escape == `\\` {
		return escape
	}
	return `\x{` + escape[2:] + `}`
}

// link joins n to the nodes of its subschemas, and to the one that its $ref names.
func (v *Validator) link(n *node) error {
	s := n.schema
	nodes := func(list []*jsonschema.Schema, more ...*jsonschema.Schema) (found []*node) {
		for _, s := range slices.Concat(list, more) {
			if n := v.nodes[s]; n != nil {
				found = append(found, n)
			}
		}
		return found
	}
	values := func(m map[string]*jsonschema.Schema) []*jsonschema.Schema { return slices.Collect(maps.Values(m)) }
	n.always, n.choices = nodes(s.AllOf), nodes(s.AnyOf, s.OneOf...)
	n.conditions = nodes(append(values(s.DependentSchemas), values(s.DependencySchemas)...), s.Not, s.If, s.Then, s.Else)
	if s.UniqueItems {
		n.conditions = append(n.conditions, everything)
	}
	n.someParts = nodes(slices.Concat(values(s.PatternProperties), s.PrefixItems, s.ItemsArray),
		s.PropertyNames, s.UnevaluatedProperties, s.AdditionalItems, s.UnevaluatedItems, s.Contains)
	if n.others = v.nodes[s.AdditionalProperties]; s.PatternProperties != nil {
		n.others, n.someParts = nil, append(n.someParts, nodes(nil, s.AdditionalProperties)...)
	}
	if n.items = v.nodes[s.Items]; s.PrefixItems != nil {
		n.items, n.someParts = nil, append(n.someParts, nodes(nil, s.Items)...)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		n.addField(&field{node: v.nodes[s.Properties[name]], name: name})
	}
	if s.Ref == "" {
		return nil
	} else if v.dialect == draft7 { // there, $ref hides all that stands beside it
		*n = node{parsed: parsed{schema: s, own: newRule(&jsonschema.Schema{}, nil), path: n.path, scope: n.scope}}
	}
	id, fragment, _ := strings.Cut(s.Ref, "#")
	scope, known := v.scopes[v.absolute(n.scope, id)]
	if id == "" {
		scope, known = n.scope, true
	}
	if fragment, _ = url.PathUnescape(fragment); fragment != "" && fragment[0] != '/' {
		fragment = "#" + fragment
	}
	if n.ref = v.named[scope+fragment]; n.ref == nil || !known {
		return fmt.Errorf("$ref %.200q names no subschema of this document, and others are never fetched", s.Ref)
	}
	// As a plain pointer, it cannot lead the validator to another node than the one that is charged for.
	s.Ref = "#" + url.PathEscape(n.ref.path[1:])
	n.always, v.refs = append(n.always, n.ref), true
	return nil
}
