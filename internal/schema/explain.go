package schema

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// maxBranches bounds how often an explanation validates again to look into an anyOf.
const maxBranches = 4

// trace reads an error of the validator: the nodes that led to the fault, and
// the keyword that failed. The rest of its text quotes the value.
func (v *Validator) trace(err error) (trail []*node, keyword string) {
	for ; err != nil; err = errors.Unwrap(err) {
		head, _, _ := strings.Cut(err.Error(), ": ")
		number, ok := strings.CutPrefix(head, "validating "+idPrefix)
		if i, err := strconv.Atoi(number); ok && err == nil && i < len(v.all) {
			trail = append(trail, v.all[i])
		} else {
			keyword, _, _ = strings.Cut(head, "[")
		}
	}
	return trail, keyword
}

// probe returns a rule that holds a value to n alone.
func (v *Validator) probe(n *node) *rule {
	alone := &jsonschema.Schema{Schema: v.dialect, Ref: v.idOf(n), Defs: map[string]*jsonschema.Schema{"root": v.root.schema}}
	return newRule(alone)
}

// explain rewords an error of the validator. That error tells where in the schema
// the fault is, but not where in the value, so the same trail is walked again.
func (v *Validator) explain(cause error, value any, branches int) error {
	trail, keyword := v.trace(cause)
	if len(trail) == 0 {
		return expected("a value that fits the schema")
	}
	last := trail[len(trail)-1]
	probe := v.probe(last)
	var find func(trail []*node, value any, sure bool) error
	find = func(trail []*node, value any, sure bool) error {
		if len(trail) == 1 {
			if !sure { // of which item or member it was
				if again, same := v.trace(probe.validate(value)); len(again) != 1 || same != keyword {
					return nil
				}
			}
			return v.explainKeyword(last, keyword, value, branches)
		}
		for _, e := range trail[0].edges {
			if e.node == trail[1] || e.node == trail[0].ref && trail[0].schema.Ref == trail[1].schema.ID {
				return trail[0].follow(&e, value, func(part any) error { return find(trail[1:], part, sure && e.reach <= oneMember) })
			}
		}
		return nil
	}
	return cmp.Or(find(trail, value, true), expected(fmt.Sprintf("a value that meets %q at #%s of the schema", keyword, last.path)))
}

func (v *Validator) explainKeyword(n *node, keyword string, value any, branches int) error {
	members, _ := value.(object)
	kind := codec.Kind(codec.MustMarshal(value))
	switch {
	case !n.accepts(kind):
		return mismatch(n.expected(), kind)
	case keyword == "required":
		for _, name := range n.schema.Required {
			if _, ok := members[name]; !ok {
				return atName(name, missing(n.byName[name]))
			}
		}
	case keyword == "not" && n.schema.Not.ID == "": // the schema false
		if n.parent != nil && n.parent.others == n {
			return unknown(n.parent)
		}
		return &fault{text: "is not allowed"}
	case reaches[keyword] == alternative && branches > 0 && n.branch(kind) != nil:
		if cause := v.probe(n.branch(kind)).validate(value); cause != nil {
			return v.explain(cause, value, branches-1)
		}
	case keyword != "anyOf" && n.keywords.Get(keyword) == nil:
		return expected(fmt.Sprintf("%s that meets %q at #%s of the schema", n.expected(), keyword, n.path))
	}
	return expected(n.expected())
}
