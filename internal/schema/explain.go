package schema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// explain finds the part of a value that breaks n, which the validator's error
// does not tell. It follows only what holds without a condition, so it may find nothing.
func (n *node) explain(value any) error {
	if n == nil {
		return nil
	}
	members, _ := value.(object)
	items, _ := value.(array)
	kind := kindOf(value)
	if len(n.kinds) == 0 {
		return &fault{text: "is not allowed"}
	} else if !n.accepts(kind) {
		return mismatch(n.expected(), kind)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if n.byName[name] == nil && n.others != nil && len(n.others.kinds) == 0 {
			return atName(name, unknown(n))
		} else if err := n.member(name).explain(members[name]); err != nil {
			return atName(name, err)
		}
	}
	for i, item := range items {
		if err := n.items.explain(item); err != nil {
			return atIndex(i, err)
		}
	}
	if n.own.validate(value) != nil {
		for _, name := range n.own.schema.Required {
			if _, ok := members[name]; !ok && kind == '{' {
				return atName(name, missing(n.byName[name]))
			}
		}
		return expected(n.expected())
	}
	for _, part := range n.always {
		if err := part.explain(value); err != nil {
			return err
		}
	}
	var faults []error
	for _, choice := range accepting(n.choices, kind) {
		err := choice.explain(value)
		if err == nil {
			return nil
		}
		faults = append(faults, err)
	}
	return either(faults)
}

// reword tells where in the schema an error of the validator arose. The rest of its text quotes the value.
func (v *Validator) reword(err error) error {
	path, keyword := "#", ""
	for ; err != nil; err = errors.Unwrap(err) {
		head, _, _ := strings.Cut(err.Error(), ": ")
		if pointer, ok := strings.CutPrefix(head, "validating /"); ok {
			path = "#/" + pointer
		} else if head == "validating root" {
			path = "#"
		}
		keyword, _, _ = strings.Cut(head, "[")
	}
	limit := cmp.Or(v.named[path], new(node)).keywords.Get(keyword)
	return expected(fmt.Sprintf("a value that meets %s at %s of the schema", strings.TrimSpace(keyword+" "+string(limit)), path))
}
