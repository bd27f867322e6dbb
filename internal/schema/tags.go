package schema

import (
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// A tag is a struct tag that sets one keyword.
type tag struct {
	name, keyword string
	types         []string // the JSON types that it is for; nil for all
	forItems      bool     // on a list, it describes the items
	enforced      bool
	parse         func(n *node, text string) ([]byte, error)
}

var (
	stringTypes = []string{"string"}
	numberTypes = []string{"integer", "number"}
	scalarTypes = []string{"string", "integer", "number"}
	arrayTypes  = []string{"array"}
	headerTypes = []string{"string", "integer", "boolean"}
)

var tags = []tag{
	{"title", "title", nil, false, false, parseText},
	{"jsonschema", "description", nil, false, false, parseText},
	{"enum", "enum", []string{"string", "integer", "number", ""}, true, true, parseEnum},
	{"minimum", "minimum", numberTypes, true, true, parseBound},
	{"maximum", "maximum", numberTypes, true, true, parseBound},
	{"minLength", "minLength", stringTypes, true, true, parseCount},
	{"maxLength", "maxLength", stringTypes, true, true, parseCount},
	{"pattern", "pattern", stringTypes, true, true, parseText},
	{"format", "format", nil, true, false, parseText},
	{"minItems", "minItems", arrayTypes, false, true, parseCount},
	{"maxItems", "maxItems", arrayTypes, false, true, parseCount},
	{"default", "default", nil, false, false, parseValue},
	{"header", "x-mcp-header", headerTypes, false, false, parseText},
}

func (p *planner) applyTags(f *field, given reflect.StructTag) error {
	if err := checkTagSyntax(string(given)); err != nil {
		return err
	}
	for _, t := range tags {
		text, ok := given.Lookup(t.name)
		if !ok || t.name == "header" && p.use != input {
			continue
		}
		if err := t.apply(f.node, text); err != nil {
			return fmt.Errorf("tag %s:%q: %w", t.name, text, err)
		}
	}
	for n := f.node; n != nil; n = n.items {
		if n.limited {
			p.rules = true
			if err := n.compileRule(); err != nil {
				return err
			}
		}
	}
	if f.fallback = f.keywords.Get("default"); f.fallback != nil && p.use != output {
		if err := f.decodeText(f.fallback, reflect.New(f.goType).Elem()); err != nil {
			return fmt.Errorf("the default: %w", err)
		}
	}
	return nil
}

// compileRule covers the part of a planned node's schema that its Go type does not prove.
func (n *node) compileRule() error {
	v, err := Compile(n.keywords.Append(nil))
	if err != nil || n.shape == supplied {
		n.whole = v
		return err
	}
	n.rule = v.root.own
	s := n.rule.schema
	if inverted(s.Minimum, s.Maximum) || inverted(s.MinLength, s.MaxLength) || inverted(s.MinItems, s.MaxItems) {
		return errors.New("a lower limit is above its upper limit")
	} else if s.Enum == nil {
		return nil
	}
	return codec.Elements(n.keywords.Get("enum"), n.check)
}

func inverted[N int | float64](low, high *N) bool {
	return low != nil && high != nil && *low > *high
}

// keywordList is how other libraries fill the jsonschema tag. Here it would check nothing.
var keywordList = regexp.MustCompile(`^"required[,"]|[",](enum|description|title|default|pattern|format|m(in|ax)(imum|Length|Items))=`)

// checkTagSyntax finds what reflect would silently skip, such as the single
// backslash in pattern:"\d", and a keyword in the wrong case.
func checkTagSyntax(all string) error {
	for all = strings.TrimLeft(all, " "); all != ""; {
		name, rest, _ := strings.Cut(all, ":")
		value, err := strconv.QuotedPrefix(rest)
		if err != nil || value[0] != '"' || strings.ContainsAny(name, ` ",`) {
			return fmt.Errorf(`tag %s: expected name:"text", with each backslash doubled`, all)
		}
		if name == "jsonschema_description" || name == "jsonschema" && keywordList.MatchString(value) {
			return fmt.Errorf(`tag %s: jsonschema:"…" is the description alone, and each keyword is a tag of its own, such as enum:"a,b"`, name)
		}
		for _, t := range tags {
			if t.name != name && strings.EqualFold(t.name, name) {
				return fmt.Errorf("tag %s: it is spelled %s", name, t.name)
			}
		}
		all = strings.TrimLeft(rest[len(value):], " ")
	}
	return nil
}

func (t tag) apply(n *node, text string) error {
	for t.forItems && n.items != nil {
		n = n.items
	}
	if t.types != nil && !slices.Contains(t.types, n.jsonType) || t.enforced && n.shape == reference {
		return fmt.Errorf("it does not apply to %v", n.goType)
	}
	value, err := t.parse(n, text)
	if err != nil {
		return err
	}
	n.set(t.keyword, value)
	n.limited = n.limited || t.enforced
	return nil
}

func parseText(_ *node, text string) ([]byte, error) {
	return codec.Quote(text), nil
}

func parseCount(_ *node, text string) ([]byte, error) {
	count, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, errors.New("expected a whole number, 0 or more")
	}
	return strconv.AppendUint(nil, count, 10), nil
}

func parseBound(n *node, text string) ([]byte, error) {
	value, err := parseValue(n, text)
	if err != nil || codec.Kind(value) != '0' {
		return nil, errors.New("expected a number")
	}
	if whole, ok := new(big.Int).SetString(text, 10); ok {
		if _, accuracy := whole.Float64(); accuracy != big.Exact {
			return nil, errors.New("a limit must be exact as a float64")
		}
	}
	return value, nil
}

// parseValue reads a string as it stands, and anything else as JSON.
func parseValue(n *node, text string) ([]byte, error) {
	if n.jsonType == "string" {
		return codec.Quote(text), nil
	}
	value, err := jsontext.AppendFormat(nil, text)
	switch {
	case err != nil && n.jsonType == "":
		return codec.Quote(text), nil
	case err != nil:
		return nil, fmt.Errorf("expected %s, as JSON", typeNames[n.jsonType])
	}
	return value, nil
}

// parseEnum reads values between commas, or a JSON array of them.
func parseEnum(n *node, text string) ([]byte, error) {
	var values []jsontext.Value
	if strings.HasPrefix(text, "[") {
		if err := codec.Unmarshal([]byte(text), &values); err != nil {
			return nil, errors.New("expected a JSON array")
		}
	} else {
		for item := range strings.SplitSeq(text, ",") {
			value, err := parseValue(n, strings.TrimSpace(item))
			if err != nil {
				return nil, err
			}
			values = append(values, value)
		}
	}
	if text == "" || len(values) == 0 {
		return nil, errors.New("expected at least one value")
	}
	for _, value := range values {
		if n.shape == scalar {
			if err := n.decodeText(value, reflect.New(n.goType).Elem()); err != nil {
				return nil, err
			}
		}
	}
	return codec.Array(values), nil
}
