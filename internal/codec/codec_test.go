package codec_test

import (
	"encoding/json"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/codec"
)

func TestMarshalIsUnsurprising(t *testing.T) {
	v := struct {
		Flag  bool `json:",omitempty"`
		Wait  time.Duration
		Text  string
		List  []int
		Map   map[string]int
		Bytes [2]byte
	}{Wait: 5, Text: "<\xff", Map: map[string]int{"b": 1, "a": 2, "c": 3}}
	assert.Equal(t, `{"Wait":5,"Text":"<`+"\ufffd"+`","List":[],"Map":{"a":2,"b":1,"c":3},"Bytes":[0,0]}`, string(codec.MustMarshal(v)))
	assert.Panics(t, func() { codec.MustMarshal(func() {}) })
}

func TestUnmarshal(t *testing.T) {
	type target struct {
		N int64  `json:"n"`
		U uint   `json:"u"`
		S string `json:"s"`
	}
	for data, want := range map[string]*target{
		`{"n":3.0,"s":"1.0"}`:      {N: 3, S: "1.0"},
		`{"n":9007199254740993e0}`: {N: 9007199254740993},
		`{"u":-0}`:                 {},
		`{"s":"\ud83d"}`:           {S: "\ufffd"},
		`{"N":1}`:                  {},
		`{"n":3.5}`:                nil,
		`{"n":1e30}`:               nil,
		`{"n":1,"n":2}`:            nil,
		`{"n":1.0,"s":}`:           nil,
	} {
		var got target
		if err := codec.Unmarshal([]byte(data), &got); want == nil {
			assert.Error(t, err, data)
		} else if assert.NoError(t, err, data) {
			assert.Equal(t, *want, got, data)
		}
	}
}

// FuzzInteger compares Integer with exact arithmetic.
func FuzzInteger(f *testing.F) {
	for _, seed := range []string{"0", "-0.0", "12", "-1.50e1", "1E+2", "100e-2", "1e-1", "0.001e3", "1e32", "1e33", `"1"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
		if !json.Valid([]byte(text)) || strings.TrimSpace(text) != text || len(exponent) > 4 {
			return
		}
		exact, number := new(big.Rat).SetString(text)
		if digits, ok := codec.Integer([]byte(text)); ok {
			require.True(t, number)
			require.Equal(t, exact.RatString(), digits)
		} else if number && exact.IsInt() {
			require.Greater(t, len(exponent), 1, "only a large exponent is refused")
		}
	})
}

func TestCanonical(t *testing.T) {
	canonical := func(data string) string {
		out, err := codec.Canonical([]byte(data))
		require.NoError(t, err)
		return string(out)
	}
	assert.Equal(t, canonical(`{"a":1,"b":["x",0.5]}`), canonical(` { "b":["\u0078",5e-1], "a":1.0 }`))
	assert.NotEqual(t, canonical(`9007199254740993`), canonical(`9007199254740992`))
}

func TestCutting(t *testing.T) {
	var parts []string
	require.NoError(t, codec.Members([]byte(`{"\u0061": [1, {"b":2}] }`), func(name, value []byte) error {
		parts = append(parts, string(name))
		return codec.Elements(value, func(element []byte) error {
			parts = append(parts, string(element))
			return nil
		})
	}))
	assert.Equal(t, []string{"a", "1", `{"b":2}`}, parts)
	assert.Error(t, codec.Members([]byte(`[]`), nil))
	assert.Error(t, codec.Elements([]byte(`{}`), nil))
	assert.Equal(t, `[1,"\""]`, string(codec.Array([][]byte{[]byte("1"), codec.Quote(`"`)})))
}

func TestScanner(t *testing.T) {
	scan := func(data string) (string, error) {
		s := codec.Scan([]byte(data), 2)
		defer s.Release()
		whole, err := s.Object(func([]byte) error { _, err := s.Value(); return err })
		if err != nil {
			return "", err
		}
		return string(whole), s.End()
	}
	whole, err := scan(` {"a":[1],"b":{}} `)
	require.NoError(t, err)
	assert.Equal(t, `{"a":[1],"b":{}}`, whole)
	_, err = scan(`{"a":[[]]}`)
	assert.ErrorIs(t, err, codec.ErrTooDeep)
	_, err = scan(`{"a":1,"a":1}`)
	assert.ErrorIs(t, err, codec.ErrDuplicate)
	assert.False(t, codec.IsSyntaxError(err))
	_, err = scan(`{} x`)
	assert.True(t, codec.IsSyntaxError(err))
}

func TestBufferComesBackEmpty(t *testing.T) {
	b := codec.NewBuffer()
	b.B = append(b.B, "secret"...)
	b.Release()
	assert.Empty(t, codec.NewBuffer().B)
}
