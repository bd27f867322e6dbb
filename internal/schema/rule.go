package schema

import (
	"errors"
	"math"
	"reflect"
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
	n.rule = v.rule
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
		err := n.check(value)
		put(&n.rule.passed, string(value), true)
		return err
	})
}

func inverted[N int | float64](low, high *N) bool {
	return low != nil && high != nil && *low > *high
}

// check holds JSON to the rule of n, if it has one.
func (n *node) check(raw []byte) error {
	if n.rule == nil || n.rule.passed[string(raw)] {
		return nil
	}
	value, err := readText(raw)
	if err != nil {
		return err
	}
	return n.checkValue(value)
}

func (n *node) checkValue(value any) error {
	if n.rule.validate(value) != nil {
		return expected(n.expected())
	}
	return nil
}

// checkLength holds a list to the rule of n, which looks at nothing else.
func (n *node) checkLength(count int) error {
	if n.rule == nil {
		return nil
	}
	return n.checkValue(make([]struct{}, count))
}

// onlyBounded reports whether n is a number with bounds and no other limit.
func (n *node) onlyBounded() bool {
	bound := func(k jsonrpc.Member) bool { return slices.Contains(boundKeywords, k.Name) }
	other := func(k jsonrpc.Member) bool { return slices.Contains(limitKeywords, k.Name) && k.Name != "format" }
	return slices.Contains(numberTypes, n.jsonType) && n.edges == nil &&
		slices.ContainsFunc(n.keywords, bound) && !slices.ContainsFunc(n.keywords, other)
}

// checkBounds holds a list of numbers to n.bounds. The validator takes microseconds
// for each, so it gets only those that decide: the least and the greatest.
func (n *node) checkBounds(list reflect.Value) error {
	var decisive []int
	least, greatest, low, high := -1, -1, math.Inf(1), math.Inf(-1)
	for i := range list.Len() {
		f := asFloat(list.Index(i))
		if f < low {
			least, low = i, f
		}
		if f > high {
			greatest, high = i, f
		}
		if math.Abs(f) >= 1<<53 && (f == low || f == high) { // where a float64 cannot tell integers apart
			decisive = append(decisive, i)
		}
	}
	for _, i := range append(decisive, least, greatest) {
		if i >= 0 {
			// By way of the text, since float32(0.1) is above 0.1.
			if value, err := readText(codec.MustMarshal(list.Index(i).Interface())); err != nil || n.bounds.validate(value) != nil {
				return atIndex(i, expected(n.items.expected()))
			}
		}
	}
	return nil
}

func asFloat(v reflect.Value) float64 {
	switch {
	case v.Kind() == reflect.Interface:
		return asFloat(v.Elem())
	case v.CanInt():
		return float64(v.Int())
	case v.CanUint():
		return float64(v.Uint())
	}
	return v.Float()
}
