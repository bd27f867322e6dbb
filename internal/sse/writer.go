package sse

import "strings"

// Heartbeat is a comment, which keeps an idle stream from being closed.
const Heartbeat = ":\n\n"

var oneLine = strings.NewReplacer("\r", " ", "\n", " ", "\x00", " ")

// AppendField appends one line of an event. Whatever value holds, it stays one field.
func AppendField(dst []byte, name, value string) []byte {
	dst = append(append(dst, name...), ": "...)
	return append(append(dst, oneLine.Replace(value)...), '\n')
}

// AppendMessage appends a whole event of type message, with an id unless that
// is empty. What data appends must hold no line break.
func AppendMessage(dst []byte, id string, data func([]byte) []byte) []byte {
	if id != "" {
		dst = AppendField(dst, "id", id)
	}
	return append(data(append(dst, "event: message\ndata: "...)), "\n\n"...)
}
