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

// spend takes the most that checking value against n can cost, if that much is left.
func (b *budget) spend(n *node, value any, depth int) (err error) {
	steps, quoted := n.weight+len(n.edges)/levelsPerStep, 0
	switch v := value.(type) {
	case string:
		if n.schema.MinLength != nil || n.schema.MaxLength != nil || n.schema.Pattern != "" {
			quoted = len(v)
		}
	case array:
		if n.schema.UniqueItems {
			steps += len(v)
		}
	case object:
		steps += len(v) * (1 + len(n.schema.PatternProperties))
		for name := range v {
			quoted += len(name)
		}
	}
	*b -= budget(steps+quoted/bytesPerStep) * budget(1+depth/levelsPerStep)
	if *b < 0 || depth >= maxLevels || int64(quoted)*int64(depth) >= maxCopied {
		return ErrTooCostly
	}
	for i := 0; err == nil && i < len(n.edges); i++ {
		e := &n.edges[i]
		err = n.follow(e, value, func(part any) error { return b.spend(e.node, part, depth+1) })
	}
	return err
}
