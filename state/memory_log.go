package state

import (
	"bytes"
	"container/list"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/towpath-mcp/towpath/state/internal/contract"
)

const (
	// entryOverhead is roughly what keeping a log's entry costs beside its bytes.
	entryOverhead = 48
	// maxEmptiedLogs bounds the logs that are remembered without any entry, so
	// that their readers learn of the loss and their numbers go on counting.
	// Beyond it the oldest is forgotten, as if it had expired.
	maxEmptiedLogs = 1 << 15
)

type memoryLog struct {
	name    string
	entries [][]byte
	last    uint64        // the newest entry's number
	size    int           // of entries
	place   *list.Element // in Memory.filled, or in Memory.emptied if there are no entries
}

func entrySize(data []byte) int { return len(data) + entryOverhead }

func logOverhead(name string) int { return len(name) + recordOverhead }

// Append implements [Log].
func (m *Memory) Append(_ context.Context, log string, data []byte, ttl time.Duration) (uint64, error) {
	if err := contract.TTL(ttl); err != nil {
		return 0, err
	}
	size := entrySize(data)
	if size+logOverhead(log) > m.opts.MaxTotalLogBytes {
		return 0, fmt.Errorf("%w: an entry of %d bytes does not fit in %d (MemoryOptions.MaxTotalLogBytes)",
			ErrFull, len(data), m.opts.MaxTotalLogBytes)
	}
	data = bytes.Clone(data)

	m.lock()
	defer m.mu.Unlock()
	l, ok := m.logs.get(log)
	if ok {
		m.unlink(l)
	} else {
		l = &memoryLog{name: log}
	}
	m.logs.put(log, l, ttl)
	for len(l.entries) > 0 && l.size > m.opts.MaxLogBytes {
		l.dropOldest()
	}
	l.entries = append(l.entries, data)
	l.size += size
	l.last++
	l.place = m.filled.PushBack(l)
	m.logBytes += l.size + logOverhead(log)

	for m.logBytes > m.opts.MaxTotalLogBytes {
		m.evict(m.filled.Front().Value.(*memoryLog))
	}
	return l.last, nil
}

// Read implements [Log].
func (m *Memory) Read(_ context.Context, log string, after uint64) ([][]byte, error) {
	m.lock()
	l, ok := m.logs.get(log)
	if !ok {
		l = &memoryLog{}
	}
	if after > l.last || l.last-after > uint64(len(l.entries)) {
		m.mu.Unlock()
		return nil, ErrTrimmed
	}
	entries := slices.Clone(l.entries[len(l.entries)-int(l.last-after):])
	m.mu.Unlock()

	for i, entry := range entries {
		entries[i] = bytes.Clone(entry)
	}
	return entries, nil
}

// dropOldest returns the size of the entry that it dropped.
func (l *memoryLog) dropOldest() int {
	size := entrySize(l.entries[0])
	l.entries[0] = nil
	l.entries = l.entries[1:]
	l.size -= size
	return size
}

// evict drops the oldest entry of l for the sake of other logs.
func (m *Memory) evict(l *memoryLog) {
	if len(l.entries) > 1 {
		m.logBytes -= l.dropOldest()
		return
	}
	m.unlink(l)
	l.entries, l.size = nil, 0
	l.place = m.emptied.PushBack(l)
	if m.emptied.Len() > maxEmptiedLogs {
		oldest := m.emptied.Front().Value.(*memoryLog)
		m.dropLog(oldest.name, oldest)
	}
}

// unlink takes l out of its list and out of the total size.
func (m *Memory) unlink(l *memoryLog) {
	if len(l.entries) == 0 {
		m.emptied.Remove(l.place)
		return
	}
	m.filled.Remove(l.place)
	m.logBytes -= l.size + logOverhead(l.name)
}

func (m *Memory) dropLog(name string, l *memoryLog) {
	m.unlink(l)
	m.logs.remove(name)
}
