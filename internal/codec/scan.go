package codec

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Errors of a [Scanner] that are not faults of syntax.
var (
	ErrTooDeep   = errors.New("JSON is nested too deeply")
	ErrDuplicate = jsontext.ErrDuplicateName
	errNotObject = errors.New("expected a JSON object")
	errNotArray  = errors.New("expected a JSON array")
	errTrailing  = errors.New("unexpected data after the JSON value")
)

var (
	strict  = jsontext.AllowInvalidUTF8(true)
	lenient = jsontext.AllowDuplicateNames(true)
)

// A Scanner checks JSON and cuts it into raw values in one pass. The values
// point into its input.
type Scanner struct {
	dec      jsontext.Decoder
	src      bytes.Buffer
	data     []byte
	maxDepth int
}

// shortText is the most bytes that an idle scanner may hold on to.
const shortText = 4 << 10

var scanners = sync.Pool{New: func() any { return new(Scanner) }}

// Scan starts on data. A maxDepth of 0 leaves only the JSON library's limit.
func Scan(data []byte, maxDepth int) *Scanner {
	// Tracking depth is slower, and needless with too few brackets to go past the limit.
	if maxDepth > 0 && (len(data) <= maxDepth ||
		bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) <= maxDepth) {
		maxDepth = 0
	}
	return newScanner(data, maxDepth, strict)
}

// Rescan starts on data without looking for duplicate names.
func Rescan(data []byte) *Scanner {
	return newScanner(data, 0, strict, lenient)
}

func newScanner(data []byte, maxDepth int, opts ...jsontext.Options) *Scanner {
	s, _ := scanners.Get().(*Scanner)
	s.data, s.maxDepth = data, maxDepth
	s.src = *bytes.NewBuffer(data) // the decoder reads a bytes.Buffer in place
	s.dec.Reset(&s.src, opts...)
	return s
}

// Release ends the use of s.
func (s *Scanner) Release() {
	if len(s.data) > shortText { // which the pool would otherwise keep alive
		s.data, s.src = nil, bytes.Buffer{}
		s.dec.Reset(&s.src)
	}
	scanners.Put(s)
}

// Kind is [Kind] of the next value.
func (s *Scanner) Kind() byte {
	return byte(s.dec.PeekKind())
}

// Value reads the next value.
func (s *Scanner) Value() ([]byte, error) {
	if s.maxDepth == 0 || (s.Kind() != '{' && s.Kind() != '[') {
		raw, err := s.dec.ReadValue()
		return slices.Clip(raw), err
	}
	depth, start := s.dec.StackDepth(), int64(-1)
	for start < 0 || s.dec.StackDepth() > depth {
		if _, err := s.dec.ReadToken(); err != nil {
			return nil, err
		}
		if s.dec.StackDepth() > s.maxDepth {
			return nil, ErrTooDeep
		}
		if start < 0 {
			start = s.dec.InputOffset() - 1
		}
	}
	return slices.Clip(s.data[start:s.dec.InputOffset()]), nil
}

// Members reads an object. For each name it calls f, which must read the value.
func (s *Scanner) Members(f func(name []byte) error) error {
	return s.container('{', '}', errNotObject, func() error {
		name, err := s.dec.ReadValue()
		if err != nil {
			return err
		}
		return f(unquote(name))
	})
}

// Object is Members, and also returns the object as a whole.
func (s *Scanner) Object(f func(name []byte) error) ([]byte, error) {
	before := s.dec.InputOffset()
	if err := s.Members(f); err != nil {
		return nil, err
	}
	read := s.data[before:s.dec.InputOffset()]
	return slices.Clip(read[bytes.IndexByte(read, '{'):]), nil
}

// Elements reads an array. For each element it calls f, which must read it.
func (s *Scanner) Elements(f func() error) error {
	return s.container('[', ']', errNotArray, f)
}

func (s *Scanner) container(opener, closer byte, mismatch error, item func() error) error {
	token, err := s.dec.ReadToken()
	if err != nil {
		return err
	}
	if byte(token.Kind()) != opener {
		return mismatch
	}
	for s.Kind() != closer {
		if err := item(); err != nil {
			return err
		}
	}
	_, err = s.dec.ReadToken()
	return err
}

// End checks that nothing but white space is left.
func (s *Scanner) End() error {
	if len(bytes.TrimLeft(s.data[s.dec.InputOffset():], " \t\r\n")) > 0 {
		return errTrailing
	}
	return nil
}

// IsSyntaxError reports whether err says that the input is not JSON at all.
func IsSyntaxError(err error) bool {
	_, syntax := errors.AsType[*jsontext.SyntacticError](err)
	return syntax && !errors.Is(err, ErrDuplicate) || errors.Is(err, io.EOF) || errors.Is(err, errTrailing)
}

// Members calls f with each member of an object that was checked before.
func Members(object []byte, f func(name, value []byte) error) error {
	s := Rescan(object)
	defer s.Release()
	return s.Members(func(name []byte) error {
		value, err := s.Value()
		if err != nil {
			return err
		}
		return f(name, value)
	})
}

// Elements calls f with each element of an array that was checked before.
func Elements(array []byte, f func(value []byte) error) error {
	s := Rescan(array)
	defer s.Release()
	return s.Elements(func() error {
		value, err := s.Value()
		if err != nil {
			return err
		}
		return f(value)
	})
}

// isPlain reports whether a JSON string is its own text in quotes.
func isPlain(raw []byte) bool {
	return len(raw) >= 2 && bytes.IndexByte(raw, '\\') < 0 && utf8.Valid(raw)
}
