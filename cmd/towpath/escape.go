package main

import (
	"fmt"
	"strings"
	"unicode"
)

// escape spells out the characters with which text could command a terminal,
// overwrite a line or reorder it. The spelling is JSON's, so that JSON text
// keeps its meaning.
func escape(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	for i, r := range text { // an invalid byte becomes U+FFFD
		switch {
		case r == '\n' || r == '\t' || r == '\r' && strings.HasPrefix(text[i:], "\r\n"):
			b.WriteRune(r)
		case unicode.IsControl(r) || '\u202a' <= r && r <= '\u202e' || '\u2066' <= r && r <= '\u2069':
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// oneLine keeps text from passing for more than one row or one cell.
func oneLine(text string) string { return escape(strings.Join(strings.Fields(text), " ")) }

// shorten cuts text to at most n characters.
func shorten(text string, n int) string {
	if runes := []rune(text); len(runes) > n {
		return string(runes[:max(n-1, 0)]) + "…"
	}
	return text
}

func join(items []string) string { return strings.Join(items, ", ") }
