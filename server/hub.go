package server

import (
	"context"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/transport"
)

// A change is something that listeners can ask to hear of.
type change struct {
	Method string `json:"method"`
	URI    string `json:"uri,omitempty"`
}

// A topic is a change that has listeners, encoded once for them all.
type topic struct {
	change
	notification transport.Notification
	listeners    map[*listener]struct{}
}

func (t *topic) tell() {
	if t != nil {
		for l := range t.listeners {
			l.push(t)
		}
	}
}

// A hub takes each change to the listeners that want it.
type hub struct {
	relay *relay // nil with no other replicas

	mu     sync.RWMutex
	topics map[change]*topic
}

func (h *hub) join(ctx context.Context, l *listener) error {
	if h.relay != nil {
		if err := h.relay.acquire(ctx); err != nil {
			return err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range l.wants {
		t := h.topics[c]
		if t == nil {
			t = &topic{change: c, notification: transport.Notification{Method: c.Method}, listeners: map[*listener]struct{}{}}
			if c.URI != "" {
				t.notification.Params = jsonrpc.Object{{Name: "uri", Value: codec.Quote(c.URI)}}
			}
			h.topics[c] = t
		}
		t.listeners[l] = struct{}{}
	}
	return nil
}

func (h *hub) leave(l *listener) {
	h.mu.Lock()
	for _, c := range l.wants {
		if t := h.topics[c]; t != nil {
			if delete(t.listeners, l); len(t.listeners) == 0 {
				delete(h.topics, c)
			}
		}
	}
	h.mu.Unlock()
	if h.relay != nil {
		h.relay.release()
	}
}

// announce tells the listeners of every replica.
func (h *hub) announce(c change) {
	h.deliver(bulletin{Changes: []change{c}})
	if h.relay != nil {
		h.relay.send(c)
	}
}

// deliver tells the listeners of this replica. That anything may have changed is
// said in words that every client knows: each hears of all that it wants.
func (h *hub) deliver(b bulletin) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, c := range b.Changes {
		h.topics[c].tell()
	}
	if b.Anything {
		for _, t := range h.topics {
			t.tell()
		}
	}
}
