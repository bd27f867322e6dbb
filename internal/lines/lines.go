// Package lines cuts a stream into the lines that carry messages on stdio.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
)

const (
	bufferSize = 64 << 10 // what a pipe holds
	keptSize   = 1 << 10  // of each end of a line that is too long
	space      = " \t\r\n"
	bom        = "\xef\xbb\xbf"
)

// A TooLongError stands for a line that was skipped. Reading can go on.
type TooLongError struct {
	Max        int
	Head, Tail []byte // the line's two ends
}

func (e *TooLongError) Error() string {
	return fmt.Sprintf("a message is longer than %d bytes (the MaxMessageBytes option)", e.Max)
}

// Salvage returns the ID and Method of the skipped message, as far as its ends
// show them. Some SDKs write the id last.
func (e *TooLongError) Salvage() jsonrpc.Message {
	m := jsonrpc.Salvage(e.Head)
	if !m.ID.IsZero() {
		return m
	}
	// What follows a comma is a whole object only if the comma is at the top level.
	for i, c := range e.Tail {
		if c != ',' {
			continue
		}
		rest := append([]byte("{"), e.Tail[i+1:]...)
		if _, err := jsonrpc.ParseObject(rest); err == nil {
			last := jsonrpc.Salvage(rest)
			if m.ID = last.ID; m.Method == "" {
				m.Method = last.Method
			}
			break
		}
	}
	return m
}

// A Reader reads lines of a bounded length.
type Reader struct {
	src *bufio.Reader
	max int
	err error // the end of src
}

// NewReader returns a Reader of lines that have at most limit bytes, not
// counting the line ending.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{src: bufio.NewReaderSize(r, bufferSize), max: limit}
}

// Next returns the next line that is not blank, without a byte order mark or
// white space around it, in memory that the caller owns. After any error but a
// [*TooLongError] there are no more lines; the usual one is [io.EOF].
func (r *Reader) Next() ([]byte, error) {
	for r.err == nil {
		if line, err := r.read(); err != nil || len(line) > 0 {
			return line, err
		}
	}
	return nil, r.err
}

func (r *Reader) read() ([]byte, error) {
	part, more := r.part()
	if !more {
		return r.finish(part)
	}
	whole := codec.NewBuffer()
	defer whole.Release()
	for {
		if len(part) > cap(whole.B)-len(whole.B) {
			whole.B = slices.Grow(whole.B, len(whole.B)+len(part)) // doubling copies less than append does
		}
		whole.B = append(whole.B, part...)
		switch {
		case !more:
			return r.finish(whole.B)
		case len(whole.B)-len("\r") > r.max:
			return nil, r.skip(whole.B, true)
		}
		part, more = r.part()
	}
}

// part reads up to the end of the line or of the buffer.
func (r *Reader) part() (part []byte, more bool) {
	part, err := r.src.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return part, true
	}
	r.err = err
	return part, false
}

func (r *Reader) finish(line []byte) ([]byte, error) {
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	if len(line) > r.max {
		return nil, r.skip(line, false)
	}
	return slices.Clip(bytes.Clone(trim(line))), nil
}

// skip drops the rest of a line that starts with start.
func (r *Reader) skip(start []byte, more bool) error {
	head := bytes.Clone(trim(start[:min(len(start), keptSize)]))
	tail := bytes.Clone(end(start))
	for more {
		var part []byte
		part, more = r.part()
		tail = end(append(tail, end(part)...))
	}
	return &TooLongError{Max: r.max, Head: head, Tail: bytes.TrimRight(tail, space)}
}

func end(data []byte) []byte { return data[max(0, len(data)-keptSize):] }

func trim(line []byte) []byte {
	return bytes.Trim(bytes.TrimPrefix(line, []byte(bom)), space)
}
