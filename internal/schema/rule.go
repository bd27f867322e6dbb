package schema

import (
	"errors"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

// A rule is the part of a node's schema that its Go type does not prove.
type rule struct {
	keywords  jsonrpc.Object
	validator *Validator
	choices   map[string]bool // if an enum is all there is, its values as JSON
}

func (r *rule) compile() (err error) {
	if r.validator, err = Compile(append(appendKeywords([]byte("{"), r.keywords), '}')); err != nil {
		return err
	}
	s := r.validator.root
	if inverted(s.Minimum, s.Maximum) || inverted(s.MinLength, s.MaxLength) || inverted(s.MinItems, s.MaxItems) {
		return errors.New("a lower limit is above its upper limit")
	}
	if len(r.keywords) > 1 || s.Enum == nil {
		return nil
	}
	r.choices = map[string]bool{}
	return codec.Elements(r.keywords.Get("enum"), func(value []byte) error {
		r.choices[string(value)] = true
		return nil
	})
}

func inverted[N int | float64](low, high *N) bool {
	return low != nil && high != nil && *low > *high
}

// check holds JSON to the rule of n.
func (n *node) check(raw []byte) error {
	if n.rule.choices[string(raw)] {
		return nil
	}
	value, err := readText(raw)
	if err != nil {
		return err
	}
	return n.checkValue(value)
}

// checkLength holds a list to the rule of n, which looks at nothing else.
func (n *node) checkLength(count int) error {
	if n.rule == nil {
		return nil
	}
	return n.checkValue(make([]struct{}, count))
}

func (n *node) checkValue(value any) error {
	resolved, err := n.rule.validator.resolved()
	if err == nil && resolved.Validate(value) != nil {
		return expected(n.expected())
	}
	return err
}
