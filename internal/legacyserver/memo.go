package legacyserver

import (
	"bytes"
	"hash/maphash"
	"sync/atomic"
)

// A memo keeps the latest results of a function that each request would
// otherwise run on the same text. Its length is its bound. Nobody changes its values.
type memo[V any] []atomic.Pointer[memoEntry[V]]

type memoEntry[V any] struct {
	text  []byte
	value V
	err   error
}

var memoSeed = maphash.MakeSeed()

func (m memo[V]) get(text []byte, f func([]byte) (V, error)) (V, error) {
	place := &m[maphash.Bytes(memoSeed, text)%uint64(len(m))]
	e := place.Load()
	if e == nil || !bytes.Equal(e.text, text) {
		e = &memoEntry[V]{text: text}
		e.value, e.err = f(text)
		place.Store(e)
	}
	return e.value, e.err
}
