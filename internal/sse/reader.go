// Package sse reads and writes server-sent events.
package sse

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/lines"
)

const lineSlack = 1 << 10 // room for a field's name, or for an id

var readBuffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 16<<10) }}

// A Cursor is a place in a stream, from which it can be resumed.
type Cursor struct {
	LastID string        // of the last whole event, with or without data
	Retry  time.Duration // how long the server has asked clients to wait before they come back
}

// A Reader parses a stream by the grammar of the HTML standard.
type Reader struct {
	// Cursor may be set before the first read, to go on from an earlier stream.
	Cursor

	buffer  *bufio.Reader
	lines   *lines.Reader
	limit   int
	started bool
}

// NewReader returns a Reader of events with at most limit bytes of data.
func NewReader(src io.Reader, limit int) *Reader {
	buffer, _ := readBuffers.Get().(*bufio.Reader)
	buffer.Reset(&lineFeeds{src: src})
	return &Reader{buffer: buffer, lines: lines.NewReader(buffer, max(limit, limit+lineSlack)), limit: limit}
}

// Release ends the reading.
func (r *Reader) Release() {
	r.buffer.Reset(nil)
	readBuffers.Put(r.buffer)
	r.buffer, r.lines = nil, nil
}

// Next returns the type and the data, which the caller owns, of the next event
// that has more than white space. An event that the stream leaves unfinished is
// dropped. After a [*lines.TooLongError], call Skip to read on.
func (r *Reader) Next() (kind string, data []byte, err error) {
	if err := r.lines.Await(); err != nil {
		return "", nil, err
	}
	buf := codec.NewBuffer() // the event's data so far, and then the line being read
	defer buf.Release()
	for kind, id := "message", r.LastID; ; {
		start := len(buf.B)
		if buf.B, err = r.lines.Append(buf.B); err != nil {
			if long, ok := errors.AsType[*lines.TooLongError](err); ok {
				long.Max, long.Head = r.limit, slices.Concat(buf.B[:min(start, lineSlack)], bytes.TrimPrefix(long.Head, []byte("data:")))
			}
			return "", nil, err
		}
		line := buf.B[start:]
		if buf.B = buf.B[:start]; !r.started {
			line, r.started = bytes.TrimPrefix(line, []byte("\xef\xbb\xbf")), true
		}
		if len(line) == 0 {
			if r.LastID = id; len(bytes.TrimSpace(buf.B)) > 0 {
				return kind, slices.Clip(bytes.Clone(buf.B[:start-1])), nil
			}
			kind, buf.B = "message", buf.B[:0]
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(name) {
		case "data":
			if buf.B = append(append(buf.B, value...), '\n'); len(buf.B)-1 > r.limit {
				return "", nil, lines.TooLong(r.limit, buf.B)
			}
		case "event":
			if kind = "message"; len(value) > 0 && string(value) != kind {
				kind = string(value)
			}
		case "id":
			if bytes.IndexByte(value, 0) < 0 {
				id = string(value)
			}
		case "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 32); err == nil {
				r.Retry = time.Duration(ms) * time.Millisecond
			}
		}
	}
}

// Skip reads to the end of the event that was too long, and completes long.Tail.
func (r *Reader) Skip(long *lines.TooLongError) {
	r.lines.Skip(long)
	for {
		line, err := r.lines.Append(nil)
		if other, ok := errors.AsType[*lines.TooLongError](err); ok {
			r.lines.Skip(other)
		} else if len(line) == 0 {
			return
		}
	}
}

// lineFeeds turns CR and CRLF into LF, without waiting for what follows a CR.
type lineFeeds struct {
	src     io.Reader
	afterCR bool
}

func (l *lineFeeds) Read(buf []byte) (int, error) {
	n, err := l.src.Read(buf)
	if !l.afterCR && bytes.IndexByte(buf[:n], '\r') < 0 {
		return n, err
	}
	out := buf[:0]
	for _, c := range buf[:n] {
		if c == '\r' {
			out = append(out, '\n')
		} else if c != '\n' || !l.afterCR {
			out = append(out, c)
		}
		l.afterCR = c == '\r'
	}
	return len(out), err
}
