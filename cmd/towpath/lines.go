package main

import (
	"bytes"
	"sync"
)

// maxShownLine is how much of one line of a trace or a log is shown.
const maxShownLine = 1 << 20

// A lineWriter hands on whole lines, so that neither a character nor a secret
// is split between two writes.
type lineWriter struct {
	emit func(line string)

	mu   sync.Mutex
	line []byte
	cut  bool
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for part := range bytes.Lines(p) {
		kept := min(len(part), maxShownLine-len(w.line))
		w.line, w.cut = append(w.line, part[:kept]...), kept < len(part)
		if bytes.HasSuffix(part, []byte("\n")) {
			w.end()
		}
	}
	return len(p), nil
}

// flush hands on a last line that has no ending.
func (w *lineWriter) flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.end()
}

func (w *lineWriter) end() {
	if w.cut {
		w.line = append(w.line, "…"...)
	}
	if line := bytes.TrimRight(w.line, "\r\n"); len(line) > 0 {
		w.emit(string(line))
	}
	w.line, w.cut = w.line[:0], false
}
