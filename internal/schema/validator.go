package schema

import (
	"bytes"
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
	parser
	root     *node
	rule     *rule
	dialect  string
	refs     bool
	defaults bool
	costly   bool // its work may grow faster than the value
}

// Compile reads a schema in the dialect 2020-12 or draft-07. It fetches nothing,
// and refuses a schema that is too large or whose references never end.
func Compile(s mcp.Schema) (*Validator, error) {
	v := &Validator{dialect: draft2020}
	if err := v.compile(s); err != nil {
		return nil, fmt.Errorf("invalid schema: %w", err)
	}
	return v, nil
}

func (v *Validator) compile(text []byte) (err error) {
	if err := checkSyntax(text); err != nil {
		return err
	}
	// The dialect comes first, since another one explains any other fault.
	members, _ := jsonrpc.ParseObject(text)
	if uri, _ := codec.String(members.Get("$schema")); uri != "" {
		_, name, _ := strings.Cut(strings.TrimSuffix(uri, "#"), "://")
		if v.dialect = dialects[name]; v.dialect == "" {
			return fmt.Errorf("the dialect %.200q is not supported; use 2020-12 or draft-07", uri)
		}
	}
	v.s = codec.Rescan(text)
	defer v.s.Release()
	if v.root, err = v.node(nil, ""); err != nil {
		return err
	}
	v.refs = slices.ContainsFunc(v.all, func(n *node) bool { return n.schema.Ref+n.schema.DynamicRef != "" })
	if v.refs {
		err = link(v.all, v.dialect)
	}
	for i := 0; err == nil && i < len(v.all); i++ {
		if n := v.all[i]; n.schema.ItemsArray != nil && v.dialect != draft7 { // which jsonschema-go would ignore
			return fmt.Errorf(`#%s/items: in 2020-12 a list of schemas is called "prefixItems"`, n.path)
		}
		err = v.all[i].survey()
	}
	if err != nil {
		return err
	}
	for _, n := range v.all {
		v.prepare(n)
	}
	v.rule = newRule(v.root.schema)
	return nil
}

// prepare completes n, and leaves jsonschema-go only references by $id and nothing to refuse.
func (v *Validator) prepare(n *node) {
	s := n.schema
	s.Schema, s.Anchor, s.DynamicAnchor, s.DynamicRef = v.dialect, "", "", ""
	if n.ref != nil {
		s.Ref = v.idOf(n.ref)
	}
	if s.Defs != nil && s.Definitions != nil { // it takes only one of the two
		s.Defs["\xff"], s.Definitions = &jsonschema.Schema{Defs: s.Definitions}, nil // a name that JSON cannot spell
	}
	for _, f := range n.fields {
		if f.dropNull = !f.accepts('n'); !codec.Absent(f.schema.Default) {
			f.fallback, v.defaults = f.schema.Default, true
		}
	}
	for _, name := range s.Required {
		if f := n.byName[name]; f != nil {
			f.required, f.dropNull, f.fallback = true, false, nil
		}
	}
	v.costly = v.costly || n.weight > stepsPerByte ||
		slices.ContainsFunc(n.edges, func(e edge) bool { return e.inPlace() || e.reach == matchingMembers || e.reach == allItems })

	// Bounds may be checked apart on a number that is reached by one way only, with no condition.
	for _, e := range n.edges {
		if e.keyword == "properties" || e.keyword == "items" && n.tuple == 0 {
			e.certain = (n.certain || n == v.root) && !v.refs
		}
	}
	if n.certain && n.onlyBounded() {
		n.rule = newRule(new(*s))
		*s = jsonschema.Schema{ID: s.ID, Type: s.Type}
		for outer := n; outer != nil; outer = outer.parent {
			outer.bounded = true
		}
	}
}

func (v *Validator) idOf(n *node) string {
	if v.dialect == draft7 { // there, $ref hides the $id beside it
		n = n.target()
	}
	return n.schema.ID
}

func checkSyntax(text []byte) error {
	s := codec.Scan(text, maxNesting)
	defer s.Release()
	if _, err := s.Value(); err != nil {
		return err
	}
	return s.End()
}

// Validate checks one JSON value. An error names the field and what was
// expected, never a value.
func (v *Validator) Validate(raw []byte) error {
	if err := checkSyntax(raw); err != nil {
		return &fault{text: "expected JSON without duplicate names, nested at most 512 deep", cause: err}
	}
	_, err := v.validate(bytes.TrimSpace(raw))
	return err
}

func (v *Validator) validate(raw []byte) (any, error) {
	value, err := readText(raw)
	if err != nil {
		return nil, err
	}
	if steps := budget(baseSteps + stepsPerByte*int64(len(raw))); v.costly && steps.spend(v.root, value, 0) != nil {
		return nil, ErrTooCostly
	}
	if err := v.rule.validate(value); err != nil {
		return nil, v.explain(err, value, maxBranches)
	}
	if v.root.bounded {
		err = walk(nil, func(p *pass) error { return p.checkParsed(v.root, value) })
	}
	return value, err
}
