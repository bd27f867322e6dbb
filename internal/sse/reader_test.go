package sse_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/lines"
	"github.com/towpath-mcp/towpath/internal/sse"
)

// readEvents returns the events of a stream as "kind=data", and then its last id.
func readEvents(src io.Reader, limit int) (events []string) {
	r := sse.NewReader(src, limit)
	defer r.Release()
	for {
		kind, data, err := r.Next()
		if long, ok := errors.AsType[*lines.TooLongError](err); ok {
			r.Skip(long)
			events = append(events, "long "+long.Salvage().ID.String())
		} else if err != nil {
			return append(events, "id="+r.LastID)
		} else {
			events = append(events, kind+"="+string(data))
		}
	}
}

func TestReaderFollowsTheGrammar(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	for stream, want := range map[string]string{
		"data: a\n\ndata:b\r\n\r\ndata:  c\r\r":                                 "message=a|message=b|message= c|id=",
		"\ufeffdata: a\ndata\ndata: b\n\n":                                      "message=a\n\nb|id=",
		": comment\nevent: x\nodd: 1\ndata: a\n\ndata: b\n\n":                   "x=a|message=b|id=",
		"event: x\nid: 1\n\ndata: a\n\n":                                        "message=a|id=1",
		"id: 1\ndata:\n\nid: 2\x00\n\nid: 3\ndata: cut\n":                       "id=1",
		"id: 1\n\nid\n\n":                                                       "id=",
		"data: " + long[:50] + "\n\n":                                           "message=" + long[:50] + "|id=",
		"data: " + long[:51] + "\ndata: b\n\ndata: c\n\n":                       "long null|message=c|id=",
		`data: {"id":7,"a":"` + long + "\"}\ndata: " + long + "\n\ndata: c\n\n": "long 7|message=c|id=",
		`data: {"a":"` + long + "\",\"id\":8}\r\n\r\ndata: c\n\n":               "long 8|message=c|id=",
	} {
		assert.Equal(t, want, strings.Join(readEvents(strings.NewReader(stream), 50), "|"))
		assert.Equal(t, want, strings.Join(readEvents(iotest.OneByteReader(strings.NewReader(stream)), 50), "|"))
	}
}

func TestReaderKeepsTheLastValidRetry(t *testing.T) {
	r := sse.NewReader(strings.NewReader("retry: 500\nretry: -1\nretry: 1s\n\n"), 10)
	defer r.Release()
	_, _, err := r.Next()
	require.ErrorIs(t, err, io.EOF)
	assert.Equal(t, 500*time.Millisecond, r.Retry)
}

// FuzzReader checks that neither the size of reads nor the kind of line ending changes the events.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{"data: a\n\n", "\ufeffid: 1\r\nevent: e\rdata\ndata: b\r\r", "data: 0123456789abcdefg\n\ndata: x\n\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		want := readEvents(strings.NewReader(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(stream)), 16)
		assert.Equal(t, want, readEvents(iotest.OneByteReader(strings.NewReader(stream)), 16))
	})
}
