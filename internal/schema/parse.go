package schema

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// Limits on a schema, which may come from a server that nobody trusts.
const (
	maxDepth       = 64      // subschemas inside one another
	maxSubschemas  = 10_000  // in all, and applied to any one value through $ref
	maxPointer     = 2048    // bytes in the JSON Pointer to a subschema
	maxPatternSize = 200_000 // instructions of all patterns together
)

// idPrefix starts the $id that each subschema gets in place of its own. The
// validator's errors then say which one failed, and it follows the very
// references that were checked here.
const idPrefix = "s:"

// A subschema is a schema with the links between its parts laid open.
type subschema struct {
	jsonschema.Schema
	pointer string
	parent  *subschema
	id      string // its own $id
	weight  int    // the steps that its own keywords cost

	ref        *subschema
	all, some  []*subschema // $ref and allOf; anyOf and oneOf
	inPlace    []*subschema // these, and all else that applies to the same value
	properties map[string]*subschema
	names      []string // of the properties, in order
	patterns   map[*regexp.Regexp]*subschema
	others     []*subschema // for members that no property or pattern names
	keys       *subschema
	tuple      []*subschema
	items      []*subschema // for the items after the tuple
	contains   *subschema

	applied int    // how many subschemas apply to one value through it; -1 while counting
	kinds   string // each codec.Kind that it may accept
}

// A parser reads schemas. It stands in for jsonschema-go's, which has no limits,
// reads each level again, rounds integers and takes "Type" for "type".
type parser struct {
	s           *codec.Scanner
	all         []*subschema // each after its parent
	patternSize int
}

// keywordFields are the fields of a jsonschema.Schema that bear on validation.
var keywordFields = func() map[string][]int {
	fields := map[string][]int{}
	for f := range reflect.TypeFor[jsonschema.Schema]().Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		fields[name] = f.Index
	}
	for _, name := range strings.Fields("- $comment $vocabulary title description deprecated readOnly writeOnly examples") {
		delete(fields, name)
	}
	return fields
}()

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (p *parser) schema(parent *subschema, pointer string) (*subschema, error) {
	depth := 0
	for outer := parent; outer != nil; outer = outer.parent {
		depth++
	}
	switch {
	case depth >= maxDepth || len(pointer) > maxPointer:
		return nil, fmt.Errorf("it is nested too deeply: the limits are %d levels and a path of %d bytes", maxDepth, maxPointer)
	case len(p.all) == maxSubschemas:
		return nil, fmt.Errorf("it has more than %d subschemas", maxSubschemas)
	}
	s := &subschema{pointer: pointer, parent: parent, weight: 1}
	id := idPrefix + strconv.Itoa(len(p.all))
	p.all = append(p.all, s)
	var err error
	switch p.s.Kind() {
	case '{':
		err = p.s.Members(func(name []byte) error { return p.keyword(s, string(name)) })
	case 'f':
		s.Not = new(jsonschema.Schema)
		fallthrough
	case 't':
		_, err = p.s.Value()
	default:
		err = fmt.Errorf("#%s: expected a schema", pointer)
	}
	s.id, s.ID = s.ID, id
	return s, err
}

func (p *parser) keyword(s *subschema, name string) error {
	var target any
	switch index, known := keywordFields[name]; {
	case known:
		target = reflect.ValueOf(&s.Schema).Elem().FieldByIndex(index).Addr().Interface()
	case name == "type":
		target = either(p.s.Kind() == '[', &s.Types, &s.Type)
	case name == "items":
		target = either(p.s.Kind() == '[', &s.ItemsArray, &s.Items)
	case name == "dependencies":
		target = &s.DependencySchemas
	}
	switch target := target.(type) {
	case **jsonschema.Schema:
		return p.child(s, name, "", func(c *jsonschema.Schema) { *target = c })
	case *[]*jsonschema.Schema:
		return p.s.Elements(func() error {
			return p.child(s, name, strconv.Itoa(len(*target)), func(c *jsonschema.Schema) { *target = append(*target, c) })
		})
	case *map[string]*jsonschema.Schema:
		return p.s.Members(func(key []byte) error {
			if name == "dependencies" && p.s.Kind() == '[' {
				var names []string
				err := p.value(s, name, &names)
				put(&s.DependencyStrings, string(key), names)
				return err
			}
			return p.child(s, name, string(key), func(c *jsonschema.Schema) { put(target, string(key), c) })
		})
	}
	return p.value(s, name, target)
}

// value reads a keyword that holds no subschema into target, which may be nil.
func (p *parser) value(s *subschema, name string, target any) error {
	raw, err := p.s.Value()
	if err != nil || target == nil {
		return err
	}
	s.weight += len(raw) / bytesPerStep
	switch name {
	case "const":
		s.Const = new(any)
		*s.Const, err = readText(raw)
	case "enum":
		var values any
		if values, err = readText(raw); err == nil && kindOf(values) != '[' {
			err = errors.New("expected an array")
		}
		s.Enum, _ = values.(array)
	default:
		err = codec.Unmarshal(raw, target)
	}
	if err == nil && name == "pattern" {
		err = p.pattern(s, s.Pattern)
	}
	if err != nil {
		return fmt.Errorf("#%s/%s: %w", s.pointer, name, err)
	}
	return nil
}

// pattern checks a regular expression and charges for its size.
func (p *parser) pattern(s *subschema, text string) error {
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return err
	}
	size := programSize(parsed)
	s.weight += size / bytesPerStep
	if p.patternSize += size; p.patternSize > maxPatternSize {
		return errors.New("the patterns are too large")
	}
	return nil
}

// programSize estimates the instructions of a pattern without compiling it.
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

// child reads the subschema under a keyword and key, and notes what it applies to.
func (p *parser) child(s *subschema, keyword, key string, store func(*jsonschema.Schema)) error {
	pointer := s.pointer + "/" + keyword
	if key != "" || keyword == "properties" {
		pointer += "/" + pointerEscapes.Replace(key)
	}
	c, err := p.schema(s, pointer)
	if err != nil {
		return err
	}
	store(&c.Schema)
	switch keyword {
	case "allOf":
		s.all, s.inPlace = append(s.all, c), append(s.inPlace, c)
	case "anyOf", "oneOf":
		s.some, s.inPlace = append(s.some, c), append(s.inPlace, c)
	case "not", "if", "then", "else", "dependentSchemas", "dependencies":
		s.inPlace = append(s.inPlace, c)
	case "properties":
		put(&s.properties, key, c)
		s.names = append(s.names, key)
	case "patternProperties":
		if err := p.pattern(s, key); err != nil {
			return fmt.Errorf("#%s: %w", pointer, err)
		}
		put(&s.patterns, regexp.MustCompile(key), c)
	case "additionalProperties", "unevaluatedProperties":
		s.others = append(s.others, c)
	case "propertyNames":
		s.keys = c
	case "contains":
		s.contains = c
	case "items", "prefixItems", "additionalItems", "unevaluatedItems":
		if key == "" {
			s.items = append(s.items, c)
		} else {
			s.tuple = append(s.tuple, c)
		}
	}
	return nil
}

func either(first bool, a, b any) any {
	if first {
		return a
	}
	return b
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
