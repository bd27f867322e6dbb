package schema

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
)

// maxBranches bounds how often an explanation validates again to look into an anyOf.
const maxBranches = 4

// trace reads an error of the validator: the subschemas that led to the fault,
// and the keyword that failed. The rest of its text quotes the value.
func (v *Validator) trace(err error) (trail []*subschema, keyword string) {
	for ; err != nil; err = errors.Unwrap(err) {
		head, _, _ := strings.Cut(err.Error(), ": ")
		number, ok := strings.CutPrefix(head, "validating "+idPrefix)
		if i, err := strconv.Atoi(number); ok && err == nil && i < len(v.all) {
			trail = append(trail, v.all[i])
		} else if strings.HasPrefix(head, "unexpected additional") {
			keyword = "additionalProperties"
		} else {
			keyword, _, _ = strings.Cut(head, "[")
		}
	}
	return trail, keyword
}

// probe returns a function that validates against one subschema.
func (v *Validator) probe(s *subschema) func(value any) error {
	resolve := sync.OnceValues(func() (*jsonschema.Resolved, error) {
		target := s
		for s.Schema.Schema == draft7 && target.ref != nil {
			target = target.ref
		}
		defs := map[string]*jsonschema.Schema{"root": &v.root.Schema}
		return (&jsonschema.Schema{Schema: s.Schema.Schema, Ref: target.ID, Defs: defs}).Resolve(nil)
	})
	return func(value any) error {
		resolved, err := resolve()
		if err != nil {
			return err
		}
		return resolved.Validate(value)
	}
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
	var find func(trail []*subschema, value any, certain bool) error
	find = func(trail []*subschema, value any, certain bool) (found error) {
		if len(trail) == 1 {
			if !certain {
				if again, same := v.trace(probe(value)); len(again) != 1 || same != keyword {
					return nil
				}
			}
			return v.explainKeyword(last, keyword, value, branches)
		}
		s, next := trail[0], trail[1]
		if s.ref != nil && s.Ref == next.ID {
			return find(trail[1:], value, certain)
		}
		s.apply(value, func(c *subschema, part any, to step) bool {
			if c == next {
				found = to.mark(find(trail[1:], part, certain && (to.kind == 0 || s.properties[to.name] == c)))
			}
			return found == nil
		})
		return found
	}
	if err := find(trail, value, true); err != nil {
		return err
	}
	return &fault{text: fmt.Sprintf("fails %q at #%s of the schema", keyword, last.pointer)}
}

func (to step) mark(err error) error {
	switch to.kind {
	case '{':
		return atName(to.name, err)
	case '[':
		return atIndex(to.index, err)
	}
	return err
}

func (v *Validator) explainKeyword(s *subschema, keyword string, value any, branches int) (err error) {
	members, _ := value.(object)
	switch keyword {
	case "type":
		if kind := kindOf(value); !s.accepts(kind) {
			return mismatch(s.expected(), kind)
		}
	case "required":
		for _, name := range s.Required {
			if _, ok := members[name]; !ok {
				return atName(name, missing(s.properties[name].expected()))
			}
		}
	case "additionalProperties":
		s.apply(value, func(c *subschema, _ any, to step) bool {
			if &c.Schema == s.AdditionalProperties {
				err = to.mark(unknown(s))
			}
			return err == nil
		})
	case "anyOf", "oneOf":
		if c := s.branch(kindOf(value)); c != nil && branches > 0 {
			if cause := v.probe(c)(value); cause != nil {
				return v.explain(cause, value, branches-1)
			}
		}
	case "not":
		if s.Not.ID == "" { // the schema false
			return &fault{text: "is not allowed"}
		}
	}
	if err != nil {
		return err
	}
	if slices.Contains([]string{"not", "oneOf", "contains", "minContains", "maxContains", "dependentRequired"}, keyword) {
		return expected(fmt.Sprintf("%s that meets %q at #%s of the schema", s.expected(), keyword, s.pointer))
	}
	return expected(s.expected())
}
