package schema

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
)

const (
	draft2020 = "https://json-schema.org/draft/2020-12/schema"
	draft7    = "http://json-schema.org/draft-07/schema#"
)

// dialects are named without a scheme or a final "#", on which writers differ.
var dialects = map[string]string{"json-schema.org/draft/2020-12/schema": draft2020, "json-schema.org/draft-07/schema": draft7}

// A Validator checks JSON against one schema. It is safe for concurrent use.
type Validator struct {
	dialect  string
	texts    map[string][]byte // by path
	all      []*node           // each after its parent
	nodes    map[*jsonschema.Schema]*node
	named    map[string]*node  // by path, and by scope, "#" and anchor
	scopes   map[string]string // the path of each $id
	bases    map[string]string // the reverse
	reading  int               // see maxReading
	program  int               // see maxProgram
	refs     bool
	defaults bool
	costly   bool // its work may grow faster than the value
	root     *node
	resolved *jsonschema.Resolved
}

// Compile reads a schema in the dialect 2020-12 or draft-07. It fetches nothing,
// and refuses a schema that is too large or whose references never end.
func Compile(s mcp.Schema) (*Validator, error) {
	v := &Validator{
		dialect: draft2020, texts: map[string][]byte{}, nodes: map[*jsonschema.Schema]*node{},
		named: map[string]*node{}, scopes: map[string]string{}, bases: map[string]string{},
	}
	if err := v.compile(bytes.TrimSpace(s)); err != nil {
		return nil, fmt.Errorf("invalid schema: %w", err)
	}
	return v, nil
}

func (v *Validator) compile(text []byte) (err error) {
	if err := checkSyntax(text, maxDepth); err != nil {
		return err
	} else if err := v.outline(text, "#"); err != nil {
		return err
	}
	// The dialect comes first, since another one explains any other fault.
	members, _ := jsonrpc.ParseObject(text)
	if raw := members.Get("$schema"); !codec.Absent(raw) {
		uri, _ := codec.String(raw)
		_, name, _ := strings.Cut(strings.TrimSuffix(uri, "#"), "://")
		if v.dialect = dialects[name]; v.dialect == "" {
			return fmt.Errorf("the dialect %.200s is not supported; use 2020-12 or draft-07", raw)
		}
	}
	root := new(jsonschema.Schema)
	if err := root.UnmarshalJSON(text); err != nil {
		return err
	} else if err := v.index(root, "#", "#"); err != nil {
		return err
	}
	for _, n := range v.all {
		if err := v.link(n); err != nil {
			return err
		}
		v.costly = v.costly || len(n.always)+len(n.choices)+len(n.conditions)+len(n.someParts) > 0 ||
			n.weight+len(n.fields)/bytesPerStep > stepsPerByte || strings.Count(n.path, "/") > 2*levelsPerStep
	}
	steps := budget(baseSteps * stepsPerByte)
	for _, n := range v.all {
		if !steps.spend(n, nil, 0) {
			return fmt.Errorf("%s leads back to itself, or expands to too many subschemas", n.path)
		}
		n.survey()
	}
	for _, n := range v.all {
		v.prepare(n)
	}
	v.root, root.Schema = v.all[0], v.dialect
	v.resolved, err = root.Resolve(nil)
	return err
}

// prepare completes n, once its references are known to end.
func (v *Validator) prepare(n *node) {
	for _, f := range n.fields {
		if f.dropNull = !f.accepts('n'); !codec.Absent(f.schema.Default) {
			f.fallback, v.defaults = f.schema.Default, true
		}
	}
	for _, name := range n.own.schema.Required {
		if f := n.byName[name]; f != nil {
			f.dropNull, f.fallback = false, nil
		}
	}
	// With no conditions, each value has one node. So limits can be checked as a tag's are.
	n.limited = !limitedOnlyBy(n.keywords, "required")
	if !v.costly && n.limited && (slices.Contains(scalarTypes, n.jsonType) || n.jsonType == "array" && limitedOnlyBy(n.keywords, "minItems", "maxItems")) {
		n.rule, n.limited, *n.schema = n.own, false, jsonschema.Schema{Type: n.jsonType, Items: n.schema.Items}
	}
}

func checkSyntax(text []byte, depth int) error {
	s := codec.Scan(text, depth)
	defer s.Release()
	if _, err := s.Value(); err != nil {
		return err
	}
	return s.End()
}

// Validate checks one value, which is valid JSON without duplicate names. An
// error names the field and what was expected, never a value.
func (v *Validator) Validate(raw []byte) error {
	if !v.costly {
		s := codec.Rescan(raw)
		defer s.Release()
		small, err := v.root.sample(make([]byte, 0, 256), s, false)
		if err != nil {
			return err
		} else if value, err := readText(small); err == nil && v.resolved.Validate(value) == nil {
			return nil
		} // or else only the whole value can tell where the fault lies
	}
	value, err := readText(raw)
	if err != nil {
		return err
	}
	if steps := budget(baseSteps + stepsPerByte*int64(len(raw))); v.costly && !steps.spend(v.root, value, 0) {
		return ErrTooCostly
	}
	if err := v.resolved.Validate(value); err != nil {
		return cmp.Or(v.root.explain(value), v.reword(err))
	}
	return nil
}
