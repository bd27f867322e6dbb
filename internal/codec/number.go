package codec

import (
	"math"

	"github.com/go-json-experiment/json/jsontext"
)

// Number returns f as a JSON number, if it is finite.
func Number(f float64) ([]byte, bool) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return nil, false
	}
	return jsontext.AppendFloat(nil, f, 64), true
}
