package codec_test

import (
	stdjson "encoding/json"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/codec"
)

type handsOnNumber struct{}

func (handsOnNumber) MarshalJSONTo(enc *jsontext.Encoder) error {
	return json.MarshalEncode(enc, stdjson.Number("1.50"))
}

func TestNumberIsFoundAtAnyDepth(t *testing.T) {
	type chain struct {
		Next *chain `json:",omitzero"`
		N    map[string][]*stdjson.Number
	}
	n := stdjson.Number("1.50")
	for want, v := range map[string]any{
		`null`:               nil,
		`1.50`:               n,
		`[1.50]`:             []any{n},
		`[[1.50]]`:           [][1]handsOnNumber{{}},
		`{"N":{"a":[1.50]}}`: chain{N: map[string][]*stdjson.Number{"a": {&n}}},
	} {
		assert.Equal(t, want, string(codec.MustMarshal(v)))
	}
	var got chain
	require.NoError(t, codec.Unmarshal([]byte(`{"Next":{"N":{"a":[1.50]}}}`), &got))
	assert.Equal(t, n, *got.Next.N["a"][0])
}
