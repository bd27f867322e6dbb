package schema

import (
	"cmp"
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
// That takes microseconds for one value, so it is asked beforehand about those
// that the schema names: each of an enum, and the two ends of a range. What
// lies between two numbers that it passed needs no question of its own.
type rule struct {
	schema   *jsonschema.Schema
	keywords jsonrpc.Object

	prepare   sync.Once // on first use, since that is slow
	resolved  *jsonschema.Resolved
	err       error
	listed    map[string]bool // the values of the enum that passed, as JSON
	low, high float64         // the ends that passed, if there are no other limits
}

// newRule takes a schema with no subschemas, and its keywords as text.
func newRule(s *jsonschema.Schema, keywords jsonrpc.Object) *rule {
	return &rule{schema: s, keywords: keywords, low: math.Inf(1)}
}

// limitedOnlyBy reports whether the keywords demand nothing but a type and what is named.
func limitedOnlyBy(keywords jsonrpc.Object, names ...string) bool {
	return !slices.ContainsFunc(keywords, func(k jsonrpc.Member) bool {
		return !slices.Contains(names, k.Name) && k.Name != "type" && k.Name != "format" && k.Name != "contentEncoding"
	})
}

func (r *rule) resolve() {
	if r.resolved, r.err = r.schema.Resolve(nil); r.err != nil {
		return
	}
	_ = codec.Elements(r.keywords.Get("enum"), func(raw []byte) error {
		if value, err := readText(raw); err == nil && r.resolved.Validate(value) == nil {
			put(&r.listed, string(raw), true)
		}
		return nil
	})
	low, high := *cmp.Or(r.schema.Minimum, new(float64(-maxExact))), *cmp.Or(r.schema.Maximum, new(float64(maxExact)))
	if limitedOnlyBy(r.keywords, "minimum", "maximum") && r.resolved.Validate(low) == nil && r.resolved.Validate(high) == nil {
		r.low, r.high = max(low, -maxExact), min(high, maxExact) // beyond those a float64 may have rounded
	}
}

// settled reports whether the verdict on raw is in. Its type is checked elsewhere.
func (r *rule) settled(raw []byte) bool {
	if r.prepare.Do(r.resolve); r.low > r.high || codec.Kind(raw) != '0' {
		return r.listed[string(raw)]
	}
	f, err := strconv.ParseFloat(string(raw), 64)
	return err == nil && r.low <= f && f <= r.high
}

func (r *rule) validate(value any) error {
	if r.prepare.Do(r.resolve); r.err != nil {
		return r.err
	}
	return r.resolved.Validate(value)
}

// check holds JSON to the rule of n, if it has one.
func (n *node) check(raw []byte) error {
	if n.rule == nil || n.rule.settled(raw) {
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
