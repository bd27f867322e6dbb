package schema

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// A candidate is a struct field that may yet lose its name to another.
type candidate struct {
	reflect.StructField
	name     string // empty for an embedded map, which takes all other names
	named    bool
	options  []string
	optional bool // inside an embedded pointer
}

func (p *planner) describeStruct(n *node) error {
	// The JSON library knows best which structs and json tags it refuses.
	if t := n.goType; !has[json.Unmarshaler](t) && !has[json.UnmarshalerFrom](t) && !has[encoding.TextUnmarshaler](t) {
		err := codec.Unmarshal([]byte("{}"), reflect.New(n.goType).Interface())
		if e, ok := errors.AsType[*json.SemanticError](err); ok && e.Err != nil {
			return fmt.Errorf("%v: %w", e.GoType, e.Err)
		}
	}
	all := candidates(n.goType, nil, false, nil)
	for i, c := range all {
		if !dominates(all, i) {
			continue
		}
		if err := p.field(n, c); err != nil {
			return fmt.Errorf("field %s: %w", c.Name, err)
		}
	}
	return nil
}

func (p *planner) field(parent *node, c candidate) (err error) {
	f := &field{name: c.name, index: c.Index}
	for i := 1; i <= len(c.Index) && p.use != output; i++ {
		if sf := parent.goType.FieldByIndex(c.Index[:i]); !sf.IsExported() && sf.Type.Kind() == reflect.Pointer {
			return fmt.Errorf("the embedded pointer %s is not exported, so it cannot be set", sf.Name)
		}
	}
	references := p.references
	if f.node, err = p.node(c.Type); err != nil {
		return err
	}
	if c.name == "" {
		if f.goType.Kind() != reflect.Map {
			return errors.New("only a struct or a map can be embedded")
		}
		parent.others, parent.rest, parent.closed = f.target().others, c.Index, false
		return nil
	}
	if slices.Contains(c.options, "string") {
		if f.shape != scalar {
			return errors.New(`the json option "string" is only for a plain string, number or bool`)
		}
		f.node = &node{jsonType: "string", planned: planned{shape: quoted, goType: f.goType, pointer: f.pointer, lax: f.lax, inner: f.node}}
	}
	parent.addField(f)
	if p.use == checked {
		return nil
	}
	if _, ok := c.Tag.Lookup("default"); ok && p.references > references {
		return errors.New("a type that contains itself cannot have a default")
	}
	if err := p.applyTags(f, c.Tag); err != nil {
		return err
	}
	f.dropNull, p.pointers = f.pointer, p.pointers || f.pointer
	f.required = !c.optional && !f.pointer && f.fallback == nil &&
		!slices.Contains(c.options, "omitempty") && !slices.Contains(c.options, "omitzero")
	return nil
}

// candidates lists the fields of t and of the structs that it embeds.
func candidates(t reflect.Type, index []int, optional bool, outer []reflect.Type) []candidate {
	var all []candidate
	outer = append(outer, t)
	for sf := range t.Fields() {
		tag := sf.Tag.Get("json")
		if tag == "-" || !sf.IsExported() && !sf.Anonymous {
			continue
		}
		parts := strings.Split(tag, ",")
		sf.Index = slices.Concat(index, sf.Index)
		c := candidate{sf, cmp.Or(parts[0], sf.Name), parts[0] != "", parts[1:], optional}
		if sf.Anonymous && !c.named || slices.Contains(c.options, "embed") {
			inner := sf.Type
			if inner.Kind() == reflect.Pointer {
				inner = inner.Elem()
			}
			if inner.Kind() == reflect.Struct {
				if !slices.Contains(outer, inner) {
					all = append(all, candidates(inner, sf.Index, optional || inner != sf.Type, outer)...)
				}
				continue
			}
			c.name = ""
		}
		all = append(all, c)
	}
	return all
}

// dominates applies Go's rule for one name in several embedded structs: the
// shallowest wins, then the only one named by a tag, or else none.
func dominates(all []candidate, i int) bool {
	c := &all[i]
	for j := range all {
		rival := &all[j]
		if j != i && rival.name == c.name &&
			(len(rival.Index) < len(c.Index) || len(rival.Index) == len(c.Index) && (rival.named || !c.named)) {
			return false
		}
	}
	return true
}
