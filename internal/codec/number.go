package codec

import (
	stdjson "encoding/json"
	"math"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// numbers makes encoding/json's Number a JSON number. The JSON library knows only
// its own twin of that type, and would take this one for a string.
var numbers = json.JoinOptions(
	json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, n *stdjson.Number) error {
		return jsonv1.Number(*n).MarshalJSONTo(enc)
	})),
	json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, n *stdjson.Number) error {
		return (*jsonv1.Number)(n).UnmarshalJSONFrom(dec)
	})),
)

// Number returns f as a JSON number, if it is finite.
func Number(f float64) ([]byte, bool) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return nil, false
	}
	return jsontext.AppendFloat(nil, f, 64), true
}
