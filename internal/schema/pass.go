package schema

import (
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// A pass is one walk over a value. The validator takes microseconds to compare a
// number, so of all the numbers under one pair of bounds it gets only those that
// decide: the least and the greatest.
type pass struct {
	*codec.Scanner
	spans []span
	eager bool // each number is checked where it stands
}

type span struct {
	node      *node
	low, high float64
}

var passes = sync.Pool{New: func() any { return new(pass) }}

// walk calls f on raw. If a number proves to be out of bounds, it calls f again to find it.
func walk(raw []byte, f func(*pass) error) error {
	p := passes.Get().(*pass)
	defer passes.Put(p)
	for p.eager = false; ; p.eager = true {
		p.Scanner, p.spans = codec.Rescan(raw), p.spans[:0]
		err := f(p)
		if p.Release(); err != nil || !slices.ContainsFunc(p.spans, span.fails) {
			return err
		}
	}
}

func (s span) fails() bool {
	return s.node.rule.validate(s.low) != nil || s.high != s.low && s.node.rule.validate(s.high) != nil
}

// check holds JSON to the rule of n, if it has one.
func (p *pass) check(n *node, raw []byte) error {
	if n.rule == nil || n.rule.passed[string(raw)] {
		return nil
	}
	if n.rule.convex {
		if f, _ := strconv.ParseFloat(string(raw), 64); p.postpone(n, f) {
			return nil
		}
	}
	value, err := readText(raw)
	if err != nil {
		return err
	}
	return p.checkValue(n, value)
}

func (p *pass) checkValue(n *node, value any) error {
	if n.rule.validate(value) != nil {
		return expected(n.expected())
	}
	return nil
}

// postpone leaves a number to the end of the pass, unless a float64 may have rounded it.
func (p *pass) postpone(n *node, f float64) bool {
	if p.eager || math.Abs(f) >= 1<<53 {
		return false
	}
	i := slices.IndexFunc(p.spans, func(s span) bool { return s.node == n })
	if i < 0 {
		i, p.spans = len(p.spans), append(p.spans, span{n, f, f})
	}
	p.spans[i].low, p.spans[i].high = min(f, p.spans[i].low), max(f, p.spans[i].high)
	return true
}

// checkLength holds a list to the rule of n, which looks at nothing else.
func (p *pass) checkLength(n *node, count int) error {
	if n.rule == nil {
		return nil
	}
	return p.checkValue(n, make([]struct{}, count))
}

// checkParsed applies the bounds that [Compile] took out of a schema.
func (p *pass) checkParsed(n *node, value any) (err error) {
	if f, ok := value.(float64); n.rule != nil && (!ok || !p.postpone(n, f)) {
		return p.checkValue(n, value)
	}
	for i := 0; err == nil && i < len(n.edges); i++ {
		if e := &n.edges[i]; e.bounded {
			err = n.follow(e, value, func(part any) error { return p.checkParsed(e.node, part) })
		}
	}
	return err
}
