package server

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/state"
)

const (
	// storeTimeout bounds the wait for a subscription, which may be another listener's turn.
	storeTimeout = 5 * time.Second
	// maxBulletin is the most changes that wait for the store. More become "anything".
	maxBulletin = 4096
	// A bulletin is tried again so often; after that it waits for the next change.
	publishRetries    = 600
	publishRetryDelay = 500 * time.Millisecond
)

var changesTopic = state.Key("changes:v1")

// A change is something that listeners can ask to hear of.
type change struct {
	Method string `json:"method"`
	URI    string `json:"uri,omitempty"`
}

func (c change) topic() string { return c.Method + c.URI }

// anything is the topic that says that changes were lost.
const anything = ""

// A bulletin is what one replica tells the others.
type bulletin struct {
	From    string   `json:"from"`
	Changes []change `json:"changes,omitempty"`
	// Anything says that changes were lost on the way.
	Anything bool `json:"anything,omitempty"`
}

// A hub takes each change to the listeners that want it, on every replica.
type hub struct {
	local  *state.Memory // a topic for each change; it never fails
	shared state.Bus     // nil with no other replicas
	logger *slog.Logger
	id     string

	// turn guards users and stop. It is a channel so that a wait for it can end.
	turn  chan struct{}
	users int
	stop  func()

	mu      sync.Mutex
	next    bulletin
	sending bool
}

func newHub(logger *slog.Logger) *hub {
	return &hub{local: state.NewMemory(nil), logger: logger, id: rand.Text(), turn: make(chan struct{}, 1)}
}

// join gives l the changes that it wants, until leave is called.
func (h *hub) join(ctx context.Context, l *listener, wants []change) (leave func(), err error) {
	var stops []func()
	if h.shared != nil {
		if err := h.acquire(ctx); err != nil {
			return nil, err
		}
		stops = append(stops, h.release)
	}
	subscribe := func(topic string, changes ...change) {
		stop, _ := h.local.Subscribe(ctx, topic, func(state.Message) { l.push(changes) })
		stops = append(stops, stop)
	}
	subscribe(anything, wants...) // in words that every client knows
	for _, c := range wants {
		subscribe(c.topic(), c)
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}, nil
}

// deliver tells the listeners of this replica.
func (h *hub) deliver(topic string) { _ = h.local.Publish(context.Background(), topic, nil) }

// acquire makes sure of a subscription, which lasts while the replica has listeners.
func (h *hub) acquire(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if h.users == 0 {
		if h.stop, err = h.shared.Subscribe(ctx, changesTopic, h.receive); err != nil {
			return err
		}
	}
	h.users++
	return nil
}

func (h *hub) release() {
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	if h.users--; h.users == 0 {
		h.stop()
	}
}

func (h *hub) receive(m state.Message) {
	var b bulletin
	if m.Gap || codec.Unmarshal(m.Data, &b) != nil {
		b = bulletin{Anything: true}
	}
	if b.From == h.id {
		return
	}
	if b.Anything {
		h.deliver(anything)
	}
	for _, c := range b.Changes {
		h.deliver(c.topic())
	}
}

// announce tells the listeners of every replica. It publishes in the background,
// so that a store that is down holds up no call.
func (h *hub) announce(c change) {
	if h.deliver(c.topic()); h.shared == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.next.Changes = enqueue(h.next.Changes, c); len(h.next.Changes) > maxBulletin {
		h.next = bulletin{Anything: true}
	}
	if !h.sending {
		h.sending = true
		go h.flush()
	}
}

// flush ends when nothing is left to send, or when the store stays down.
func (h *hub) flush() {
	for failures := 0; ; {
		b, ok := h.take(failures)
		if !ok {
			return
		}
		err := h.shared.Publish(context.Background(), changesTopic, codec.MustMarshal(&b))
		if err == nil {
			failures = 0
			continue
		}
		if failures++; failures == 1 {
			h.logger.Warn("cannot tell other replicas of a change; trying again", "error", err)
		}
		time.Sleep(publishRetryDelay)
	}
}

func (h *hub) take(failures int) (bulletin, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if failures > 0 {
		h.next = bulletin{Anything: true}
	}
	b := h.next
	if h.sending = (b.Anything || len(b.Changes) > 0) && failures <= publishRetries; h.sending {
		b.From, h.next = h.id, bulletin{}
	}
	return b, h.sending
}
