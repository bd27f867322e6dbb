package schema

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

// limitKeywords limit a value itself, and not its parts.
var limitKeywords = strings.Fields(`format contentEncoding enum const minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
	minLength maxLength pattern minItems maxItems uniqueItems minContains maxContains
	minProperties maxProperties dependentRequired dependencies`)

// maxExact is the greatest integer that no other rounds to as a float64.
const maxExact = 1<<53 - 1

// A rule is a schema in the hands of jsonschema-go, which gives every verdict.
// It takes microseconds over one value, so it is not asked about those that
// the schema itself names as passing, if their type is known to be right.
type rule struct {
	schema   *jsonschema.Schema
	resolved func() (*jsonschema.Resolved, error) // on first use, since that is slow
	listed   map[string]bool                      // the values, as JSON, if an enum is the only limit
	ranged   bool                                 // a minimum or a maximum is the only limit
}

// newRule takes a schema with no subschemas, and its keywords as text.
func newRule(s *jsonschema.Schema, keywords jsonrpc.Object) *rule {
	only := func(names ...string) bool {
		return !slices.ContainsFunc(keywords, func(k jsonrpc.Member) bool {
			return !slices.Contains(names, k.Name) && k.Name != "type" && k.Name != "format"
		})
	}
	r := &rule{schema: s, resolved: sync.OnceValues(func() (*jsonschema.Resolved, error) { return s.Resolve(nil) })}
	r.ranged = (s.Minimum != nil || s.Maximum != nil) && only("minimum", "maximum")
	if s.Enum != nil && only("enum") {
		_ = codec.Elements(keywords.Get("enum"), func(value []byte) error {
			put(&r.listed, string(value), true)
			return nil
		})
	}
	return r
}

// inRange reports whether raw is a number between the bounds, which a float64 has not rounded.
func (r *rule) inRange(raw []byte) bool {
	f, err := strconv.ParseFloat(string(raw), 64)
	s := r.schema
	return err == nil && math.Abs(f) <= maxExact && (s.Minimum == nil || *s.Minimum <= f) && (s.Maximum == nil || f <= *s.Maximum)
}

func (r *rule) validate(value any) error {
	resolved, err := r.resolved()
	if err != nil {
		return err
	}
	return resolved.Validate(value)
}

// check holds JSON to the rule of n, if it has one.
func (n *node) check(raw []byte) error {
	if r := n.rule; r == nil || r.listed[string(raw)] || r.ranged && r.inRange(raw) {
		return nil
	}
	value, err := readText(nil, raw)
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
