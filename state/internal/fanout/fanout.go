// Package fanout hands each message of a topic to the subscribers in one process.
package fanout

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Topics holds subscribers by topic. The zero value is ready to use.
type Topics[M any] struct {
	mu     sync.Mutex
	topics map[string]map[*subscriber[M]]struct{}
}

type subscriber[M any] struct {
	f       func(M)
	calling sync.Mutex
	// removed is not guarded by calling, so that f may remove itself, and so may
	// a caller who holds a lock that f takes.
	removed atomic.Bool
}

// Add subscribes f to topic. remove may be called more than once, and does not
// wait for a call of f that has begun.
func (t *Topics[M]) Add(topic string, f func(M)) (remove func()) {
	sub := &subscriber[M]{f: f}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.topics == nil {
		t.topics = map[string]map[*subscriber[M]]struct{}{}
	}
	if t.topics[topic] == nil {
		t.topics[topic] = map[*subscriber[M]]struct{}{}
	}
	t.topics[topic][sub] = struct{}{}

	return func() {
		sub.removed.Store(true)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.topics[topic], sub)
		if len(t.topics[topic]) == 0 {
			delete(t.topics, topic)
		}
	}
}

// Deliver calls each subscriber of topic with m, on the caller's goroutine.
// Calls of one subscriber never overlap.
func (t *Topics[M]) Deliver(topic string, m M) {
	t.mu.Lock()
	subs := slices.Collect(maps.Keys(t.topics[topic]))
	t.mu.Unlock()
	for _, sub := range subs {
		sub.call(m)
	}
}

func (s *subscriber[M]) call(m M) {
	s.calling.Lock()
	defer s.calling.Unlock()
	if !s.removed.Load() {
		s.f(m)
	}
}
