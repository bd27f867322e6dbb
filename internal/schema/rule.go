package schema

import (
	"errors"
	"slices"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

// A rule is a schema in the hands of jsonschema-go, which gives every verdict.
type rule struct {
	// Resolving is slow and finds no fault that Compile missed, so it waits for the first use.
	resolved func() (*jsonschema.Resolved, error)
	passed   map[string]bool // the values of an enum, as JSON; each was validated once
	convex   bool            // a number between two that pass passes too
	whole    *Validator      // of a supplied schema
}

func newRule(s *jsonschema.Schema) *rule {
	return &rule{resolved: sync.OnceValues(func() (*jsonschema.Resolved, error) { return s.Resolve(nil) })}
}

func (r *rule) validate(value any) error {
	resolved, err := r.resolved()
	if err != nil {
		return err
	}
	return resolved.Validate(value)
}

// compileRule covers the part of a planned node's schema that its Go type does not prove.
func (n *node) compileRule() error {
	v, err := Compile(n.keywords.Append(nil))
	if err != nil {
		return err
	}
	n.rule, v.rule.convex = v.rule, n.shape == scalar && n.onlyBounded()
	if n.shape == supplied {
		n.rule.whole = v
		return nil
	}
	s := v.root.schema
	if inverted(s.Minimum, s.Maximum) || inverted(s.MinLength, s.MaxLength) || inverted(s.MinItems, s.MaxItems) {
		return errors.New("a lower limit is above its upper limit")
	} else if s.Enum == nil {
		return nil
	}
	return codec.Elements(n.keywords.Get("enum"), func(value []byte) error {
		err := new(pass).check(n, value)
		put(&n.rule.passed, string(value), true)
		return err
	})
}

func inverted[N int | float64](low, high *N) bool {
	return low != nil && high != nil && *low > *high
}

// onlyBounded reports whether n is a number with bounds and no other limit.
func (n *node) onlyBounded() bool {
	bound := func(k jsonrpc.Member) bool { return slices.Contains(boundKeywords, k.Name) }
	other := func(k jsonrpc.Member) bool { return slices.Contains(limitKeywords, k.Name) && k.Name != "format" }
	return slices.Contains(numberTypes, n.jsonType) && n.edges == nil &&
		slices.ContainsFunc(n.keywords, bound) && !slices.ContainsFunc(n.keywords, other)
}
