// Package stack spares short-lived goroutines the cost of growing their stacks.
package stack

// Grow gives the calling goroutine room for a typical call. Growing copies every
// frame, so doing it once, while there are none, is several times cheaper than
// doubling again and again deep in a decoder.
func Grow() { occupy(0) }

//go:noinline
func occupy(i int) byte {
	var room [12 << 10]byte
	return room[i]
}
