package lines_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/towpath-mcp/towpath/internal/lines"
)

const skipped = "(too long)"

func readAll(t *testing.T, src io.Reader, limit int) (got []string) {
	r := lines.NewReader(src, limit)
	for {
		line, err := r.Next()
		if _, long := errors.AsType[*lines.TooLongError](err); long {
			line = []byte(skipped)
		} else if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return got
		}
		got = append(got, string(line))
	}
}

func TestNext(t *testing.T) {
	const limit = 200_000
	full := strings.Repeat("x", limit)
	for name, tt := range map[string]struct {
		in   string
		want []string
	}{
		"empty":                {"", nil},
		"untidy":               {"\xef\xbb\xbfa \r\n\r\n \t\n b\nc", []string{"a", "b", "c"}},
		"at the limit":         {full + "\r\n" + full, []string{full, full}},
		"one past the limit":   {full + "x\na", []string{skipped, "a"}},
		"far past the limit":   {full + full + full + "\na\n", []string{skipped, "a"}},
		"too long and unended": {"a\n" + full + full, []string{"a", skipped}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tt.want, readAll(t, strings.NewReader(tt.in), limit))
			assert.Equal(t, tt.want, readAll(t, iotest.HalfReader(strings.NewReader(tt.in)), limit))
		})
	}
}

func TestSalvage(t *testing.T) {
	filler := strings.Repeat(`,\"id\":5}`, 20_000)
	for _, tt := range []struct{ line, id, method string }{
		{`{"id":7,"method":"m","params":{"a":"` + filler + `"}}`, "7", "m"},
		{`{"method":"m","params":{"a":"` + filler + `","id":1},"jsonrpc":"2.0","id":"x"}`, `"x"`, "m"},
		{`{"result":{"a":"` + filler + `","id":1}}`, "null", ""},
	} {
		_, err := lines.NewReader(strings.NewReader(tt.line+"\r\n"), 100).Next()
		long, ok := errors.AsType[*lines.TooLongError](err)
		require.True(t, ok)
		assert.ErrorContains(t, err, "MaxMessageBytes")
		m := long.Salvage()
		assert.Equal(t, tt.id, m.ID.String())
		assert.Equal(t, tt.method, m.Method)
	}
}

func FuzzNext(f *testing.F) {
	f.Add("a\r\n\n  bb \nlonger than the limit\n\xef\xbb\xbfc")
	f.Fuzz(func(t *testing.T, in string) {
		var want []string
		for line := range strings.SplitSeq(in, "\n") {
			if len(strings.TrimSuffix(line, "\r")) > 8 {
				line = skipped
			}
			if line = strings.Trim(strings.TrimPrefix(line, "\xef\xbb\xbf"), " \t\r"); line != "" {
				want = append(want, line)
			}
		}
		assert.Equal(t, want, readAll(t, strings.NewReader(in), 8))
	})
}
