package schema

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/mcp"
)

const (
	draft2020 = "https://json-schema.org/draft/2020-12/schema"
	draft7    = "http://json-schema.org/draft-07/schema#"
)

// maxNesting bounds the JSON of a schema, whose keywords may hold any value.
const maxNesting = 512

// A Validator checks JSON against one schema. It is safe for concurrent use.
type Validator struct {
	root     *subschema
	all      []*subschema
	refs     bool
	defaults bool
	branches bool // several subschemas may apply to one value

	// Resolving is slow and finds no fault that Compile missed, so it waits for the first use.
	resolved func() (*jsonschema.Resolved, error)
}

// Compile reads a schema in the dialect 2020-12 or draft-07. It fetches nothing,
// and refuses a schema that is too large or whose references never end.
func Compile(s mcp.Schema) (*Validator, error) {
	v, err := compile(s)
	if err != nil {
		return nil, fmt.Errorf("invalid schema: %w", err)
	}
	return v, nil
}

func compile(text []byte) (*Validator, error) {
	if err := checkSyntax(text); err != nil {
		return nil, err
	}
	p := parser{s: codec.Rescan(text)}
	defer p.s.Release()
	root, err := p.schema(nil, "")
	// The dialect comes first, since another one explains any other fault.
	dialect, dialectErr := dialectOf(text)
	if dialectErr != nil {
		return nil, dialectErr
	}
	if err != nil {
		return nil, err
	}
	v := &Validator{root: root, all: p.all}
	v.refs = slices.ContainsFunc(v.all, func(s *subschema) bool { return s.Ref != "" || s.DynamicRef != "" })
	if v.refs {
		if err := link(v.all, dialect == draft7); err != nil {
			return nil, err
		}
	}
	for _, s := range v.all {
		if err := s.survey(); err != nil {
			return nil, err
		}
		v.defaults = v.defaults || !codec.Absent(s.Default)
		v.branches = v.branches || s.inPlace != nil || s.patterns != nil || s.contains != nil || s.weight > stepsPerByte
		s.simplify(dialect)
	}
	v.resolved = sync.OnceValues(func() (*jsonschema.Resolved, error) { return root.Resolve(nil) })
	return v, nil
}

func checkSyntax(text []byte) error {
	s := codec.Scan(text, maxNesting)
	defer s.Release()
	if _, err := s.Value(); err != nil {
		return err
	}
	return s.End()
}

func dialectOf(text []byte) (string, error) {
	var root struct {
		Dialect string `json:"$schema"`
	}
	if codec.Kind(text) != '{' || !bytes.Contains(text, []byte("schema")) && !bytes.Contains(text, []byte(`\u00`)) {
		return draft2020, nil
	}
	if err := codec.Unmarshal(text, &root); err != nil {
		return "", errors.New("$schema is not a string")
	}
	_, name, _ := strings.Cut(strings.TrimSuffix(root.Dialect, "#"), "://")
	switch {
	case root.Dialect == "" || name == "json-schema.org/draft/2020-12/schema":
		return draft2020, nil
	case name == "json-schema.org/draft-07/schema":
		return draft7, nil
	}
	return "", fmt.Errorf("the dialect %.200q is not supported; use 2020-12 or draft-07", root.Dialect)
}

// simplify leaves jsonschema-go only references by $id, and nothing to refuse.
func (s *subschema) simplify(dialect string) {
	s.Schema.Schema, s.Anchor, s.DynamicAnchor, s.DynamicRef = dialect, "", "", ""
	if target := s.ref; target != nil {
		for dialect == draft7 && target.ref != nil { // there, $ref hides the $id beside it
			target = target.ref
		}
		s.Ref = target.ID
	}
	if s.Defs != nil && s.Definitions != nil { // it takes only one of the two
		s.Defs["\xff"], s.Definitions = &jsonschema.Schema{Defs: s.Definitions}, nil // a name that JSON cannot spell
	}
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
	if v.branches {
		if steps := budget(baseSteps + stepsPerByte*int64(len(raw))); !steps.spend(v.root, value, 0) {
			return nil, ErrTooCostly
		}
	}
	resolved, err := v.resolved()
	if err != nil {
		return nil, err
	}
	if err := resolved.Validate(value); err != nil {
		return nil, v.explain(err, value, maxBranches)
	}
	return value, nil
}
