package state

import (
	"bytes"
	"cmp"
	"container/list"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/state/internal/contract"
	"github.com/towpath-mcp/towpath/state/internal/fanout"
)

// MemoryOptions bound a [Memory]. Sizes include bookkeeping. A zero
// field takes its default.
type MemoryOptions struct {
	// MaxFamilyBytes bounds the values of one key family, the text before a key's
	// last colon, so that a flood of one kind of record leaves room for the
	// others. The default is 64 MiB.
	MaxFamilyBytes int
	// MaxValueBytes bounds the values of all families together. The default is
	// eight times MaxFamilyBytes.
	MaxValueBytes int
	// MaxLogBytes bounds the entries of one log before its newest, which may be
	// larger. The default is 4 MiB.
	MaxLogBytes int
	// MaxTotalLogBytes bounds the entries of all logs together. The oldest
	// are dropped first. The default is 64 MiB.
	MaxTotalLogBytes int
}

// recordOverhead is roughly what keeping a value or an entry costs beside its bytes.
const recordOverhead = 160

// Memory is a [Store] for one process. It runs no goroutine and needs no closing:
// what has expired is freed by later calls.
type Memory struct {
	opts   MemoryOptions
	topics fanout.Topics[Message]

	mu          sync.Mutex
	values      expiring[[]byte]
	valueBytes  int
	familyBytes map[string]int
	logs        expiring[*memoryLog]
	logBytes    int
	entries     list.List // of all logs, the oldest first
}

// NewMemory returns an empty store. opts may be nil.
func NewMemory(opts *MemoryOptions) *Memory {
	var o MemoryOptions
	if opts != nil {
		o = *opts
	}
	o.MaxFamilyBytes = cmp.Or(o.MaxFamilyBytes, 64<<20)
	o.MaxValueBytes = cmp.Or(o.MaxValueBytes, max(8*o.MaxFamilyBytes, o.MaxFamilyBytes)) // in case of overflow
	o.MaxLogBytes = cmp.Or(o.MaxLogBytes, 4<<20)
	o.MaxTotalLogBytes = cmp.Or(o.MaxTotalLogBytes, 64<<20)
	return &Memory{opts: o, familyBytes: map[string]int{}}
}

// lock takes the mutex and frees what has expired, so that all else is live.
func (m *Memory) lock() {
	m.mu.Lock()
	m.values.sweep(m.dropValue)
	m.logs.sweep(m.dropLog)
}

// Get implements [KV].
func (m *Memory) Get(_ context.Context, key string) ([]byte, error) {
	m.lock()
	value, ok := m.values.get(key)
	m.mu.Unlock()
	if !ok {
		return nil, ErrNotFound
	}
	return bytes.Clone(value), nil
}

// Set implements [KV].
func (m *Memory) Set(_ context.Context, key string, value []byte, ttl time.Duration) error {
	if err := contract.Value(value, ttl); err != nil {
		return err
	}
	m.lock()
	defer m.mu.Unlock()
	return m.putValue(key, value, ttl)
}

// Swap implements [KV].
func (m *Memory) Swap(_ context.Context, key string, prev, next []byte, ttl time.Duration) (bool, error) {
	if err := contract.Value(next, ttl); next != nil && err != nil {
		return false, err
	}
	m.lock()
	defer m.mu.Unlock()
	current, ok := m.values.get(key)
	if !bytes.Equal(current, prev) {
		return false, nil
	}
	if next != nil {
		err := m.putValue(key, next, ttl)
		return err == nil, err
	}
	if ok {
		m.dropValue(key, current)
	}
	return true, nil
}

func (m *Memory) putValue(key string, value []byte, ttl time.Duration) error {
	growth := valueSize(key, value)
	if old, ok := m.values.get(key); ok {
		growth -= valueSize(key, old)
	}
	family := familyOf(key)
	if m.familyBytes[family]+growth > m.opts.MaxFamilyBytes {
		return fmt.Errorf("%w: %q would exceed %d bytes (MemoryOptions.MaxFamilyBytes)", ErrFull, family, m.opts.MaxFamilyBytes)
	}
	if m.valueBytes+growth > m.opts.MaxValueBytes {
		return fmt.Errorf("%w: values would exceed %d bytes (MemoryOptions.MaxValueBytes)", ErrFull, m.opts.MaxValueBytes)
	}
	m.values.put(key, bytes.Clone(value), ttl)
	m.charge(family, growth)
	return nil
}

func (m *Memory) dropValue(key string, value []byte) {
	m.values.remove(key)
	m.charge(familyOf(key), -valueSize(key, value))
}

func (m *Memory) charge(family string, size int) {
	m.valueBytes += size
	m.familyBytes[family] += size
	if m.familyBytes[family] == 0 {
		delete(m.familyBytes, family)
	}
}

func valueSize(key string, value []byte) int { return len(key) + len(value) + recordOverhead }

func familyOf(key string) string { return key[:max(strings.LastIndexByte(key, ':'), 0)] }

// Publish implements [Bus]. The subscribers are called before it returns.
func (m *Memory) Publish(_ context.Context, topic string, data []byte) error {
	m.topics.Deliver(topic, Message{Data: bytes.Clone(data)})
	return nil
}

// Subscribe implements [Bus].
func (m *Memory) Subscribe(_ context.Context, topic string, f func(Message)) (stop func(), err error) {
	return m.topics.Add(topic, f), nil
}
