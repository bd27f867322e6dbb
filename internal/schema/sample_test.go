package schema_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/schema"
	"github.com/towpath-mcp/towpath/mcp"
)

// wellFormed reports whether a message could have carried the text.
func wellFormed(text string) bool {
	s := codec.Scan([]byte(text), 512)
	defer s.Release()
	_, err := s.Value()
	return err == nil && s.End() == nil
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

// randomSchema returns a schema with no conditions, and a source of values that often fit it.
func randomSchema(r *rand.Rand, depth int) (text string, value func() string) {
	scalar := func() string {
		return pick(r, `0`, `1`, `2.0`, `2.5`, `9`, `""`, `"a"`, `"ab"`, `true`, `false`, `null`, `[]`, `{}`)
	}
	mostly := func(fit func() string) func() string {
		return func() string {
			if r.IntN(12) == 0 {
				return scalar()
			}
			return fit()
		}
	}
	switch kind := r.IntN(5); {
	case depth > 0 && kind < 2:
		item, next := randomSchema(r, depth-1)
		limit := pick(r, ``, ``, `,"minItems":2`, `,"maxItems":2`, `,"uniqueItems":true`, `,"enum":[[],[1,1]]`)
		return `{"type":` + pick(r, `"array"`, `["array","null"]`) + `,"items":` + item + limit + `}`,
			mostly(func() string {
				return pick(r, "["+next()+"]", "["+next()+","+next()+"]", "["+next()+","+next()+","+next()+"]")
			})
	case depth > 0 && kind < 4:
		a, nextA := randomSchema(r, depth-1)
		b, nextB := randomSchema(r, depth-1)
		limit := pick(r, ``, `,"required":["b"]`, `,"minProperties":2`, `,"const":{"a":1}`, `,"dependentRequired":{"a":["c"]}`)
		return fmt.Sprintf(`{"properties":{"a":%s},"additionalProperties":%s%s}`, a, pick(r, b, b, `false`, `true`), limit),
			mostly(func() string { return pick(r, `{"a":`+nextA()+`}`, `{"a":`+nextA()+`,"b":`+nextB()+`}`) })
	case r.IntN(2) == 0:
		limit := pick(r, ``, `,"minimum":1`, `,"minimum":0.5,"maximum":2`, `,"enum":[1,2.5,"a"]`, `,"multipleOf":2`, `,"exclusiveMaximum":2`, `,"const":1`)
		return `{"type":` + pick(r, `"integer"`, `"number"`, `["integer","null"]`) + limit + `}`, mostly(func() string { return pick(r, `1`, `1`, `2`, `2.0`, `2.5`) })
	}
	limit := pick(r, ``, `,"minLength":1`, `,"pattern":"b"`, `,"enum":["a","",1]`, `,"enum":["a","ab"],"maxLength":1`, `,"const":true`)
	return `{"type":` + pick(r, `"string"`, `"string"`, `"boolean"`, `["string","null"]`) + limit + `}`, mostly(func() string { return pick(r, `"a"`, `"a"`, `"ab"`, `true`, `false`) })
}

func TestASampleGetsTheVerdictOfTheWhole(t *testing.T) {
	r, passed := rand.New(rand.NewPCG(1, 2)), 0
	for range 1000 {
		text, next := randomSchema(r, 3)
		ours, err := schema.Compile(mcp.Schema(text))
		require.NoError(t, err, text)
		parsed, err := mcp.Schema(text).Parse()
		require.NoError(t, err)
		alone, err := parsed.Resolve(nil)
		require.NoError(t, err)
		for range 10 {
			raw := next()
			var value any
			require.NoError(t, json.Unmarshal([]byte(raw), &value))
			fits := alone.Validate(value) == nil
			require.Equal(t, fits, ours.Validate([]byte(raw)) == nil, "%s\n%s", text, raw)
			if fits {
				passed++
			}
		}
	}
	require.InDelta(t, 5000, passed, 4000, "both verdicts must be common")
}
