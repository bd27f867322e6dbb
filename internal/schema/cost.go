package schema

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"strconv"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// Limits on a schema, which may come from a server that nobody trusts.
const (
	maxDepth   = 128     // of its JSON
	maxParts   = 20_000  // objects, arrays, booleans and nulls in its JSON
	maxReading = 8 << 20 // bytes of each value in it and of its path; jsonschema-go reads each level anew
	maxProgram = 200_000 // instructions of all patterns together
)

// ErrTooCostly reports that a value was not checked, since its schema would
// apply to it too many times over.
var ErrTooCostly = errors.New("checking this value against its schema would take too long")

// The validator cannot be stopped, and an ordinary recursive union takes it
// exponential time over a deep value. So its steps are counted before it starts.
const (
	baseSteps     = 1 << 20
	stepsPerByte  = 16      // of the value
	bytesPerStep  = 32      // of a keyword, or instructions of a pattern
	levelsPerStep = 8       // it copies an error's text once for each level above
	maxCopied     = 1 << 28 // bytes of one string, copied so
	maxLevels     = 2048    // which also ends a $ref that loops
)

// everything stands for a keyword that reads all of a value, to any depth.
var everything = func() *node {
	n := new(node)
	n.others, n.items = n, n
	return n
}()

// A budget is the steps that are left.
type budget int64

// spend takes the most that holding value to n can cost, and reports whether that much was left.
func (b *budget) spend(n *node, value any, depth int64) bool {
	if n == nil {
		return true
	}
	text, _ := value.(string)
	members, _ := value.(object)
	items, _ := value.(array)
	size := int64(len(text)) // what a pattern may run over, and an error may quote
	for name := range members {
		size += int64(len(name))
	}
	steps := int64(1+n.weight)*(1+size/4) + int64(len(n.fields)/bytesPerStep+len(members)+len(items))
	if *b -= budget(steps * (1 + depth/levelsPerStep)); *b < 0 || depth > maxLevels || size*depth >= maxCopied {
		return false
	}
	all := func(nodes []*node, value any) bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool { return !b.spend(n, value, depth+1) })
	}
	some := n.someParts
	for name, member := range members {
		if !b.spend(n.member(name), member, depth+1) || some != nil && (!all(some, member) || !all(some, name)) {
			return false
		}
	}
	for _, item := range items {
		if !b.spend(n.items, item, depth+1) || !all(some, item) {
			return false
		}
	}
	return all(n.always, value) && all(n.choices, value) && all(n.conditions, value)
}

// outline notes the text of all that may be a subschema, and holds it to the limits.
func (v *Validator) outline(text []byte, path string) error {
	kind, count := codec.Kind(text), 0
	if kind != '"' && kind != '0' {
		v.texts[path] = text
	}
	if v.reading += len(text) + len(path); v.reading > maxReading || len(v.texts) > maxParts {
		return fmt.Errorf("it is too large: the limits are %d parts, and %d bytes with each counted at every level", maxParts, maxReading)
	} else if kind == '{' {
		return codec.Members(text, func(name, text []byte) error { return v.outline(text, path+"/"+pointerEscapes.Replace(string(name))) })
	} else if kind != '[' {
		return nil
	}
	return codec.Elements(text, func(text []byte) error {
		count++
		return v.outline(text, path+"/"+strconv.Itoa(count-1))
	})
}

// chargePatterns checks the regular expressions of n, before anything compiles them.
func (v *Validator) chargePatterns(n *node, patterns []string) error {
	for _, pattern := range patterns {
		re, err := syntax.Parse(pattern, syntax.Perl)
		if err != nil {
			return err
		}
		size := programSize(re)
		n.weight, v.program = n.weight+size/bytesPerStep, v.program+size
	}
	if v.program > maxProgram {
		return fmt.Errorf("the patterns need more than %d instructions", maxProgram)
	}
	return nil
}

func programSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += programSize(sub) * max(1, re.Min, re.Max)
	}
	return size
}
