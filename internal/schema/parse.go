package schema

import (
	"fmt"
	"reflect"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

// Limits on a schema, which may come from a server that nobody trusts.
const (
	maxNesting     = 512     // of its JSON
	maxDepth       = 64      // subschemas inside one another
	maxSubschemas  = 10_000  // in all, and applied to any one value through $ref
	maxPointer     = 2048    // bytes in the path to a subschema, or in a $id
	maxPatternSize = 200_000 // instructions of all patterns together
)

// idPrefix starts the $id that each subschema gets in place of its own. The
// validator's errors then say which one failed, and it follows the very
// references that were checked here.
const idPrefix = "s:"

// A parser reads schemas. It stands in for jsonschema-go's, which has no limits,
// reads each level again, rounds integers and takes "Type" for "type".
type parser struct {
	s           *codec.Scanner
	all         []*node  // each after its parent
	trues       [][]byte // where the text has true for a schema
	depth       int
	patternSize int
}

// keywordFields finds a keyword's field in a jsonschema.Schema. Those with two
// forms have a second entry, for the form that is an array.
var keywordFields = func() map[string]int {
	untagged := map[string]string{"Type": "type", "Types": "type[", "Items": "items", "ItemsArray": "items[", "DependencySchemas": "dependencies"}
	fields := map[string]int{}
	for f := range reflect.TypeFor[jsonschema.Schema]().Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "-" {
			name = untagged[f.Name]
		}
		fields[name] = f.Index[0]
	}
	for _, annotation := range []string{"", "$comment", "$vocabulary", "title", "description", "deprecated", "readOnly", "writeOnly", "examples"} {
		delete(fields, annotation)
	}
	return fields
}()

func (p *parser) node(parent *node, path string) (n *node, err error) {
	if p.depth++; p.depth > maxDepth || len(path) > maxPointer {
		return nil, fmt.Errorf("it is nested too deeply: the limits are %d levels and a path of %d bytes", maxDepth, maxPointer)
	} else if len(p.all) == maxSubschemas {
		return nil, fmt.Errorf("it has more than %d subschemas", maxSubschemas)
	}
	n = &node{parsed: parsed{schema: new(jsonschema.Schema), path: path, parent: parent, weight: 1}}
	id := idPrefix + strconv.Itoa(len(p.all))
	p.all = append(p.all, n)
	if kind := p.s.Kind(); kind == '{' {
		err = p.s.Members(func(name []byte) error { return p.keyword(n, string(name)) })
	} else if raw, _ := p.s.Value(); kind == 'f' {
		n.schema.Not = &jsonschema.Schema{Comment: "anything"} // if empty, it is searched anew for each object
	} else if kind != 't' {
		err = fmt.Errorf("#%s: expected a schema", path)
	} else if !strings.HasSuffix(path, "/additionalProperties") { // where all hosts take it
		p.trues = append(p.trues, raw)
	}
	p.depth--
	n.id, n.schema.ID, n.jsonType = n.schema.ID, id, n.schema.Type
	return n, err
}

func (p *parser) keyword(n *node, name string) error {
	index, known := keywordFields[name]
	if !known || strings.HasSuffix(name, "[") {
		_, err := p.s.Value()
		return err
	}
	if other, ok := keywordFields[name+"["]; ok && p.s.Kind() == '[' {
		index = other
	}
	switch target := reflect.ValueOf(n.schema).Elem().Field(index).Addr().Interface().(type) {
	case **jsonschema.Schema:
		return p.child(n, edge{keyword: name}, "", func(c *jsonschema.Schema) { *target = c })
	case *[]*jsonschema.Schema:
		return p.s.Elements(func() error {
			e := edge{keyword: name, index: len(*target)}
			return p.child(n, e, "/"+strconv.Itoa(e.index), func(c *jsonschema.Schema) { *target = append(*target, c) })
		})
	case *map[string]*jsonschema.Schema:
		return p.s.Members(func(key []byte) error {
			e := edge{keyword: name, key: string(key)}
			if name != "dependencies" || p.s.Kind() != '[' {
				return p.child(n, e, "/"+pointerEscapes.Replace(e.key), func(c *jsonschema.Schema) { put(target, e.key, c) })
			}
			var names []string
			err := p.value(n, name, &names)
			put(&n.schema.DependencyStrings, e.key, names)
			return err
		})
	default:
		return p.value(n, name, target)
	}
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// child reads the subschema at the end of e.
func (p *parser) child(n *node, e edge, step string, store func(*jsonschema.Schema)) (err error) {
	if e.node, err = p.node(n, n.path+"/"+e.keyword+step); err != nil {
		return err
	}
	store(e.schema)
	switch e.reach = reaches[e.keyword]; {
	case e.reach == nowhere:
		return nil
	case e.reach == otherItems && step != "":
		e.reach, n.tuple = oneItem, e.index+1
	case e.reach == oneMember:
		n.addField(&field{node: e.node, name: e.key})
	case e.reach == matchingMembers:
		if err := p.pattern(n, e.key); err != nil {
			return fmt.Errorf("#%s: %w", e.path, err)
		}
		e.pattern = regexp.MustCompile(e.key)
	case e.keyword == "items":
		n.items = e.node
	case e.keyword == "additionalProperties":
		n.others = e.node
	}
	n.edges = append(n.edges, e)
	return nil
}

// value reads a keyword that holds no subschema into target.
func (p *parser) value(n *node, name string, target any) error {
	raw, err := p.s.Value()
	if err != nil {
		return err
	}
	n.keywords = append(n.keywords, jsonrpc.Member{Name: name, Value: raw})
	n.weight += len(raw) / bytesPerStep
	switch {
	case name == "const":
		n.schema.Const = new(any)
		*n.schema.Const, err = readText(raw)
	case name == "enum" && codec.Kind(raw) == '[':
		var values any
		values, err = readText(raw)
		n.schema.Enum, _ = values.(array)
	default:
		err = codec.Redecode(raw, target)
	}
	if err == nil && name == "pattern" {
		n.schema.Pattern = escapes.ReplaceAllStringFunc(n.schema.Pattern, respell)
		err = p.pattern(n, n.schema.Pattern)
	}
	if err != nil {
		return fmt.Errorf("#%s/%s: %w", n.path, name, err)
	}
	return nil
}

var escapes = regexp.MustCompile(`\\(u[[:xdigit:]]{4}|\\)`)

// respell turns JavaScript's \u4e00 into Go's \x{4e00}.
func respell(escape string) string {
	if escape == `\\` {
		return escape
	}
	return `\x{` + escape[2:] + `}`
}

// pattern checks a regular expression and charges for its size.
func (p *parser) pattern(n *node, text string) error {
	re, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return err
	}
	size := programSize(re)
	n.weight += size / bytesPerStep
	if p.patternSize += size; p.patternSize > maxPatternSize {
		return fmt.Errorf("the patterns need more than %d instructions", maxPatternSize)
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
