package state

import (
	"bytes"
	"container/list"
	"context"
	"fmt"
	"time"

	"github.com/towpath-mcp/towpath/state/internal/contract"
)

// maxLogs bounds the logs that are remembered. One that has lost all its entries
// stays, so that its readers learn of the loss and its numbers go on counting.
// Beyond the bound, the one that is next to expire does so early.
const maxLogs = 1 << 17

type memoryLog struct {
	entries []*list.Element // in Memory.entries
	last    uint64          // the newest entry's number
	size    int             // of entries
}

type entry struct {
	log  *memoryLog
	data []byte
}

// Append implements [Log].
func (m *Memory) Append(_ context.Context, log string, data []byte, ttl time.Duration) (uint64, error) {
	if err := contract.TTL(ttl); err != nil {
		return 0, err
	}
	size := len(data) + recordOverhead
	if size > m.opts.MaxTotalLogBytes {
		return 0, fmt.Errorf("%w: an entry of %d bytes does not fit in %d (MemoryOptions.MaxTotalLogBytes)",
			ErrFull, len(data), m.opts.MaxTotalLogBytes)
	}
	data = bytes.Clone(data)

	m.lock()
	defer m.mu.Unlock()
	l, ok := m.logs.get(log)
	if !ok {
		if l = new(memoryLog); len(m.logs.queue) == maxLogs {
			m.dropLog(m.logs.queue[0].key, m.logs.queue[0].value)
		}
	}
	m.logs.put(log, l, ttl)
	for len(l.entries) > 0 && l.size > m.opts.MaxLogBytes {
		m.dropOldest(l)
	}
	for m.logBytes+size > m.opts.MaxTotalLogBytes {
		m.dropOldest(m.entries.Front().Value.(entry).log)
	}
	l.entries = append(l.entries, m.entries.PushBack(entry{l, data}))
	l.size, m.logBytes = l.size+size, m.logBytes+size
	l.last++
	return l.last, nil
}

// Read implements [Log].
func (m *Memory) Read(_ context.Context, log string, after uint64) (entries [][]byte, _ error) {
	m.lock()
	defer m.mu.Unlock()
	l, ok := m.logs.get(log)
	if !ok {
		l = new(memoryLog)
	}
	if after > l.last || l.last-after > uint64(len(l.entries)) {
		return nil, ErrTrimmed
	}
	for _, e := range l.entries[len(l.entries)-int(l.last-after):] {
		entries = append(entries, bytes.Clone(e.Value.(entry).data))
	}
	return entries, nil
}

func (m *Memory) dropOldest(l *memoryLog) {
	size := len(m.entries.Remove(l.entries[0]).(entry).data) + recordOverhead
	l.entries[0], l.entries = nil, l.entries[1:]
	l.size, m.logBytes = l.size-size, m.logBytes-size
}

func (m *Memory) dropLog(name string, l *memoryLog) {
	for len(l.entries) > 0 {
		m.dropOldest(l)
	}
	m.logs.remove(name)
}
