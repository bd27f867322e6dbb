package codec

import "sync"

// maxPooled keeps one huge message from pinning its memory.
const maxPooled = 4 << 20

// A Buffer is scratch space for one outgoing message. Its bytes are written or
// copied before Release, and are never handed to users' code.
type Buffer struct{ B []byte }

var buffers = sync.Pool{New: func() any { return &Buffer{B: make([]byte, 0, 1024)} }}

// NewBuffer returns an empty buffer.
func NewBuffer() *Buffer {
	b, _ := buffers.Get().(*Buffer)
	return b
}

// Release ends the use of b.
func (b *Buffer) Release() {
	if cap(b.B) <= maxPooled {
		b.B = b.B[:0]
		buffers.Put(b)
	}
}
