package sse

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/lines"
)

const (
	keptBytes = 1 << 10               // of each end of an event that is too long
	lineSlack = len("data: ") + 1<<10 // room for a field's name, or an id, beside the data
)

var readBuffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 16<<10) }}

// A Reader parses a stream by the grammar of the HTML standard.
type Reader struct {
	// LastID is the id of the last whole event, with or without data. It may be
	// set before the first read, to go on from an earlier stream.
	LastID string
	// Retry is how long the server has asked clients to wait before they connect
	// again. It is negative if the server has not said.
	Retry time.Duration

	src     *bufio.Reader
	limit   int
	started bool
	afterCR bool // an LF that comes next ends no further line
	midLine bool
}

// NewReader returns a Reader of events with at most limit bytes of data.
func NewReader(src io.Reader, limit int) *Reader {
	buffered, _ := readBuffers.Get().(*bufio.Reader)
	buffered.Reset(src)
	return &Reader{Retry: -1, src: buffered, limit: limit}
}

// Release ends the reading.
func (r *Reader) Release() {
	r.src.Reset(nil)
	readBuffers.Put(r.src)
	r.src = nil
}

// Next returns the type and the data, which the caller owns, of the next event
// that has more than white space. An event that the stream leaves unfinished is
// dropped. After a [*lines.TooLongError], call Skip to read on.
func (r *Reader) Next() (kind string, data []byte, err error) {
	if _, err := r.src.Peek(1); err != nil { // an idle stream holds no further buffer
		return "", nil, err
	}
	buf := codec.NewBuffer() // the event's data so far, and then the line being read
	defer buf.Release()
	kind, id := "message", r.LastID
	for {
		start := len(buf.B)
		if buf.B, err = r.appendLine(buf.B); err != nil {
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
			continue
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch string(name) {
		case "data":
			if buf.B = append(append(buf.B, value...), '\n'); len(buf.B)-1 > r.limit {
				return "", nil, r.tooLong(buf.B)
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

func (r *Reader) appendLine(dst []byte) ([]byte, error) {
	for {
		part, err := r.part()
		if err != nil {
			return dst, err
		}
		if len(part) > cap(dst)-len(dst) {
			dst = slices.Grow(dst, len(dst)+len(part)) // doubling copies less than append does
		}
		if dst = append(dst, part...); len(dst)-lineSlack > r.limit {
			return dst, r.tooLong(bytes.TrimPrefix(dst, []byte("data:")))
		}
		if !r.midLine {
			return dst, nil
		}
	}
}

// part reads up to the end of the line or of the buffer.
func (r *Reader) part() ([]byte, error) {
	next, err := r.src.Peek(1)
	if err == nil && r.afterCR && next[0] == '\n' {
		_, _ = r.src.Discard(1) // it is buffered
		_, err = r.src.Peek(1)
	}
	if r.afterCR = false; err != nil {
		return nil, err
	}
	part, _ := r.src.Peek(r.src.Buffered())
	used := len(part)
	r.midLine = true
	for _, ending := range []byte("\n\r") {
		if i := bytes.IndexByte(part, ending); i >= 0 {
			part, used, r.midLine, r.afterCR = part[:i], i+1, false, ending == '\r'
		}
	}
	_, _ = r.src.Discard(used)
	return part, nil
}

func (r *Reader) tooLong(data []byte) error {
	return &lines.TooLongError{
		Max:  r.limit,
		Head: bytes.Clone(data[:min(len(data), keptBytes)]),
		Tail: bytes.Clone(lastBytes(data)),
	}
}

// Skip reads to the end of the event that was too long, and completes long.Tail.
func (r *Reader) Skip(long *lines.TooLongError) error {
	for sameLine := r.midLine; ; sameLine = sameLine && r.midLine {
		lineStart := !r.midLine
		part, err := r.part()
		if err != nil || lineStart && !r.midLine && len(part) == 0 {
			return err
		}
		if sameLine {
			long.Tail = lastBytes(append(long.Tail, lastBytes(part)...))
		}
	}
}

func lastBytes(data []byte) []byte { return data[max(0, len(data)-keptBytes):] }
