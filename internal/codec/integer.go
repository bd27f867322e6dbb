package codec

import (
	"bytes"
	"strconv"
	"strings"
)

// maxExponent bounds the digits that a short literal such as 1e999999 can ask for.
const maxExponent = 32

// Integer spells a valid JSON number in plain digits, if it is a whole number.
// It works on the text, so that no digit is lost to a float64.
func Integer(raw []byte) (string, bool) {
	if Kind(raw) != '0' {
		return "", false
	}
	if !bytes.ContainsAny(raw, ".eE-") {
		return string(raw), true
	}
	text, negative := strings.CutPrefix(strings.ToLower(string(raw)), "-")
	mantissa, exponent, scaled := strings.Cut(text, "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	if digits == "" {
		return "0", true
	}
	significant := strings.TrimRight(digits, "0")
	zeros := len(digits) - len(significant) - len(fraction)
	if scaled {
		n, err := strconv.ParseInt(exponent, 10, 16)
		if err != nil || n > maxExponent {
			return "", false
		}
		zeros += int(n)
	}
	if zeros < 0 {
		return "", false
	}
	if negative {
		significant = "-" + significant
	}
	return significant + strings.Repeat("0", zeros), true
}

// plainIntegers returns data with every whole number in plain digits.
func plainIntegers(data []byte) []byte {
	s := Scan(data, 0)
	defer s.Release()
	var out []byte
	copied := 0
	for {
		if s.Kind() != '0' {
			if _, err := s.dec.ReadToken(); err != nil {
				return append(out, data[copied:]...) // the decoder that follows reports bad syntax
			}
			continue
		}
		raw, err := s.dec.ReadValue()
		if err != nil {
			return data
		}
		if digits, ok := Integer(raw); ok {
			end := int(s.dec.InputOffset())
			out = append(append(out, data[copied:end-len(raw)]...), digits...)
			copied = end
		}
	}
}
