package schema

import "errors"

// ErrTooCostly reports that a value was not checked, since its schema would
// apply to it too many times over.
var ErrTooCostly = errors.New("checking this value against its schema would take too long")

// The validator cannot be stopped, and a small schema that refers to itself
// twice takes exponential time. So its work is counted before it starts.
const (
	baseSteps     = 1 << 20
	stepsPerByte  = 16      // of the value
	bytesPerStep  = 32      // of a keyword or a string
	levelsPerStep = 8       // it copies an error's text once for each level above
	maxCopied     = 1 << 28 // bytes of one value, copied so
	maxLevels     = 2048
)

// A budget is the steps that are left.
type budget int64

// spend takes the most that checking value against s can cost, if that much is left.
func (b *budget) spend(s *subschema, value any, depth int) bool {
	steps, quoted := int64(s.weight), 0
	switch v := value.(type) {
	case string:
		if s.MinLength != nil || s.MaxLength != nil || s.Pattern != "" {
			quoted = len(v)
		}
	case array:
		if s.UniqueItems {
			steps += int64(len(v))
		}
	case object:
		steps += int64(len(s.properties)/levelsPerStep + len(v)*(1+len(s.patterns)))
		if s.others != nil {
			for name := range v {
				quoted += len(name)
			}
		}
	}
	*b -= budget((steps + int64(quoted/bytesPerStep)) * int64(1+depth/levelsPerStep))
	return *b >= 0 && depth < maxLevels && int64(quoted)*int64(depth) < maxCopied &&
		s.apply(value, func(c *subschema, part any, _ step) bool { return b.spend(c, part, depth+1) })
}

// A step leads from a value to a member, to an item, or nowhere.
type step struct {
	kind  byte // '{', '[' or 0
	name  string
	index int
}

// apply calls f, while that is true, with each subschema of s and each part of
// value that the validator may hold to it.
func (s *subschema) apply(value any, f func(c *subschema, part any, to step) bool) bool {
	ok := true
	visit := func(part any, to step, subschemas ...*subschema) {
		for _, c := range subschemas {
			ok = ok && (c == nil || f(c, part, to))
		}
	}
	visit(value, step{}, s.inPlace...)
	switch v := value.(type) {
	case object:
		for name, member := range v {
			to, named := step{kind: '{', name: name}, s.properties[name] != nil
			visit(member, to, s.properties[name])
			for pattern, c := range s.patterns {
				if ok && pattern.MatchString(name) {
					named = true
					visit(member, to, c)
				}
			}
			if !named {
				visit(member, to, s.others...)
			}
			if s.keys != nil {
				visit(name, to, s.keys)
			}
		}
	case array:
		for i := 0; ok && i < len(v) && (i < len(s.tuple) || s.items != nil || s.contains != nil); i++ {
			to := step{kind: '[', index: i}
			visit(v[i], to, s.contains)
			if i < len(s.tuple) {
				visit(v[i], to, s.tuple[i])
			} else {
				visit(v[i], to, s.items...)
			}
		}
	}
	return ok
}
