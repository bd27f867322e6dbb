package schema_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/schema"
	"github.com/towpath-mcp/towpath/mcp"
)

const draft7 = `"$schema":"http://json-schema.org/draft-07/schema#",`

var validations = []struct{ schema, good, bad, want string }{
	{`{"enum":[9007199254740993]}`, `9007199254740993`, `9007199254740992`, `expected a value (enum [9007199254740993])`},
	{`{"const":{"a":[1,"x"]}}`, `{"a":[1.0,"x"]}`, `{"a":[]}`, `expected a value (const {"a":[1,"x"]})`},
	{`{"type":"integer","Type":"string"}`, ` 3.0 `, `"3"`, `expected an integer, but got a string`},
	{`{"type":"integer"}`, `9007199254740993`, `3.5`, `expected an integer`},
	{`{"properties":{"a":{"type":"string"}}}`, `{}`, `{"a":null}`, `field "a": expected a string, but got null`},
	{`{"properties":{"a":false}}`, `{}`, `{"a":1}`, `field "a": is not allowed`},
	{`true`, `{"a":1}`, `{"a":1,"a":2}`, `expected JSON without duplicate names, nested at most 512 deep`},
	{`{"pattern":"^[\\u4e00-\\u9fa5]$"}`, `"日"`, `"a"`, `expected a value (pattern "^[\\u4e00-\\u9fa5]$")`},
	{`{"items":{"type":"integer","exclusiveMinimum":0},"maxItems":3}`, `[3,1,2]`, `[3,0,2]`, `field "[1]": expected an integer (exclusiveMinimum 0)`},
	{`{"items":{"type":"integer","maximum":9007199254740992}}`, `[9007199254740992]`, `[9007199254740992,9007199254740993]`,
		`field "[1]": expected an integer (maximum 9007199254740992)`},
	{`{"items":{"type":"integer","minimum":0}}`, `[]`, `[0,1.5,2]`, `field "[1]": expected an integer (minimum 0)`},
	{`{"items":{"type":"integer","minimum":0,"multipleOf":2}}`, `[0,2]`, `[0,1,2]`, `field "[1]": expected an integer (minimum 0, multipleOf 2)`},
	{`{"not":{"items":{"type":"number","minimum":0}}}`, `[-1]`, `[1]`, `expected a value that meets "not" at # of the schema`},
	{`{"items":{"type":"object","items":false,"required":["a"]},"minItems":1}`, `[{"a":1}]`, `[]`, `expected a value (minItems 1)`},
	{`{"uniqueItems":true}`, `[1,2]`, `[1,1.0]`, `expected a value (uniqueItems true)`},
	{`{"prefixItems":[{},{"type":"null"}],"items":{"type":"number"}}`, `["a",null,1]`, `["a",null,1,true]`,
		`field "[3]": expected a number, but got a boolean`},
	{`{"patternProperties":{"^x":{"minimum":1}},"additionalProperties":false}`, `{"x1":1}`, `{"x1":1,"x2":0}`,
		`field "x2": expected a value (minimum 1)`},
	{`{"propertyNames":{"maxLength":1}}`, `{"a":1}`, `{"ab":1}`, `field "ab": expected a value (maxLength 1)`},
	{`{"properties":{"a":{}},"unevaluatedProperties":false}`, `{"a":1}`, `{"a":1,"b":1}`, `field "b": is not allowed`},
	{`{"anyOf":[{"type":"string"},{"type":"null"}]}`, `null`, `1`, `expected a string or null, but got a number`},
	{`{"items":{"anyOf":[{"type":"object","required":["a"]},{"type":"null"}]}}`, `[null]`, `[null,{}]`,
		`field "[1].a": is missing`},
	{`{"contains":{"const":1}}`, `[0,1]`, `[0]`, `expected a value that meets "contains" at # of the schema`},
	{`{"if":{"required":["a"]},"then":{"required":["b"]}}`, `{}`, `{"a":1}`, `field "b": is missing`},
	{`{"$defs":{"a/b c":{"type":"null"}},"definitions":{"d":{"$ref":"#/$defs/a~1b%20c"}},"$ref":"#/definitions/d"}`, `null`, `1`,
		`expected null, but got a number`},
	{`{"$id":"https://example.com/a","items":{"$ref":"b#n"},"$defs":{"b":{"$id":"b","$anchor":"n","type":"null"}}}`, `[null]`, `[1]`,
		`field "[0]": expected null, but got a number`},
	{`{"$dynamicAnchor":"n","type":"array","items":{"$dynamicRef":"#n"}}`, `[[]]`, `[[],[1]]`,
		`field "[1][0]": expected an array, but got a number`},
	{`{` + draft7 + `"items":[{"$ref":"#/definitions/a","maximum":0}],"definitions":{"a":{"$ref":"#b"},"b":{"$id":"#b","type":"number"}}}`,
		`[1,"x"]`, `["x"]`, `field "[0]": expected a number, but got a string`},
	{`{` + draft7 + `"dependencies":{"a":["b"],"c":{"required":["d"]}}}`, `{"a":1,"b":1}`, `{"a":1}`,
		`expected a value that meets "dependentRequired" at # of the schema`},
}

func TestValidate(t *testing.T) {
	for _, c := range validations {
		v, err := schema.Compile(mcp.Schema(c.schema))
		require.NoError(t, err, c.schema)
		assert.NoError(t, v.Validate([]byte(c.good)), c.schema)
		assert.EqualError(t, v.Validate([]byte(c.bad)), c.want, c.schema)
	}
}

// doubling is a small schema that applies 2^levels subschemas to one value.
func doubling(levels int) string {
	var defs strings.Builder
	for i := range levels {
		fmt.Fprintf(&defs, `"%d":{"anyOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]},`, i, i+1)
	}
	return fmt.Sprintf(`{"$ref":"#/$defs/0","$defs":{%s"%d":false}}`, defs.String(), levels)
}

func TestCompileErrors(t *testing.T) {
	for _, c := range [][2]string{
		{``, "invalid schema"},
		{`{} {}`, "after the JSON value"},
		{`{"type":"a","type":"b"}`, "duplicate"},
		{`{"properties":{"a":null}}`, "#/properties/a: expected a schema"},
		{`{"type":"text"}`, `"text" is not a JSON type`},
		{`{"required":true}`, "#/required"},
		{`{"enum":1}`, "#/enum"},
		{`{"pattern":"(?!a)"}`, "#/pattern"},
		{`{"patternProperties":{"(":{}}}`, "missing closing )"},
		{`{"pattern":"` + strings.Repeat("a{1000}", 300) + `"}`, "patterns need more than"},
		{`{"exclusiveMinimum":true,"$schema":"http://json-schema.org/draft-04/schema#"}`, `draft-04/schema#" is not supported`},
		{`{"$schema":1}`, "#/$schema"},
		{`{"items":[{}]}`, "prefixItems"},
		{`{"$ref":"https://example.com/s.json"}`, "never fetched"},
		{`{"$ref":"#/$defs/none"}`, "points to no subschema"},
		{`{"$ref":"#"}`, "back to itself"},
		{`{"$defs":{"a":{"not":{"$ref":"#/$defs/b"}},"b":{"allOf":[{"$ref":"#/$defs/a"}]}}}`, "back to itself"},
		{`{"$dynamicAnchor":"a","$dynamicRef":"#a"}`, "back to itself"},
		{`{"$dynamicAnchor":"a","items":{"$id":"b","$dynamicAnchor":"a","items":{"$dynamicRef":"#a"}}}`, "more than one"},
		{doubling(60), "expands to more than 10000"},
		{strings.Repeat(`{"items":`, 64) + `{}` + strings.Repeat(`}`, 64), "nested too deeply"},
		{`{"const":` + strings.Repeat(`[`, 600) + strings.Repeat(`]`, 600) + `}`, "nested too deeply"},
		{`{"anyOf":[` + strings.Repeat(`true,`, 10_000) + `true]}`, "more than 10000 subschemas"},
	} {
		_, err := schema.Compile(mcp.Schema(c[0]))
		assert.ErrorContains(t, err, c[1], "%.80s", c[0])
	}
}

func TestCostIsBounded(t *testing.T) {
	nested := func(depth int, inner string) []byte {
		return []byte(strings.Repeat("[", depth) + inner + strings.Repeat("]", depth))
	}
	twice, err := schema.Compile(mcp.Schema(`{"allOf":[{"items":{"$ref":"#"}},{"items":{"$ref":"#"}}]}`))
	require.NoError(t, err)
	require.NoError(t, twice.Validate(nested(5, "")))
	require.ErrorIs(t, twice.Validate(nested(100, "")), schema.ErrTooCostly)

	once, err := schema.Compile(mcp.Schema(`{"maxLength":1,"items":{"$ref":"#"}}`))
	require.NoError(t, err)
	require.NoError(t, once.Validate(nested(500, "")))
	require.ErrorIs(t, once.Validate(nested(500, `"`+strings.Repeat("a", 1<<19)+`"`)), schema.ErrTooCostly)
}

// FuzzCompile checks that a schema that compiles also resolves, and gives a verdict.
func FuzzCompile(f *testing.F) {
	for _, c := range validations {
		f.Add(c.schema, c.bad)
	}
	f.Add(doubling(3), `1`)
	f.Fuzz(func(t *testing.T, text, value string) {
		v, err := schema.Compile(mcp.Schema(text))
		if err != nil {
			return
		}
		if err := v.Validate([]byte(value)); err != nil {
			require.Regexp(t, `^(field|expected|is |fails|checking)`, err.Error())
		}
	})
}
