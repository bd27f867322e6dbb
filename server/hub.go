package server

import (
	"context"
	"log/slog"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/transport"
)

// A change is something that listeners can ask to hear of.
type change struct {
	Method string `json:"method"`
	URI    string `json:"uri,omitempty"`
}

// An event is a change, encoded once for all its listeners.
type event struct {
	change
	notification transport.Notification
}

// A hub takes each change to the listeners that want it.
type hub struct {
	relay *relay // nil with no other replicas

	mu        sync.RWMutex
	listeners map[change]map[*listener]struct{}
}

func newHub(shared state.Bus, logger *slog.Logger) *hub {
	h := &hub{listeners: map[change]map[*listener]struct{}{}}
	if shared != nil {
		h.relay = newRelay(shared, h, logger)
	}
	return h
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
		if h.listeners[c] == nil {
			h.listeners[c] = map[*listener]struct{}{}
		}
		h.listeners[c][l] = struct{}{}
	}
	return nil
}

func (h *hub) leave(l *listener) {
	h.mu.Lock()
	for _, c := range l.wants {
		if delete(h.listeners[c], l); len(h.listeners[c]) == 0 {
			delete(h.listeners, c)
		}
	}
	h.mu.Unlock()
	if h.relay != nil {
		h.relay.release()
	}
}

// announce tells the listeners of every replica.
func (h *hub) announce(c change) {
	h.deliver(c)
	if h.relay != nil {
		h.relay.send(c)
	}
}

// deliver tells the listeners of this replica.
func (h *hub) deliver(c change) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	fanOut(c, h.listeners[c])
}

// deliverAll says that anything may have changed, in words that every client knows.
func (h *hub) deliverAll() {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for c, listeners := range h.listeners {
		fanOut(c, listeners)
	}
}

func fanOut(c change, listeners map[*listener]struct{}) {
	if len(listeners) == 0 {
		return
	}
	e := &event{change: c, notification: transport.Notification{Method: c.Method}}
	if c.URI != "" {
		e.notification.Params = jsonrpc.Object{{Name: "uri", Value: codec.Quote(c.URI)}}
	}
	for l := range listeners {
		l.push(e)
	}
}
