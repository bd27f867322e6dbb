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

// A bulletin is what one replica tells the others.
type bulletin struct {
	From    string   `json:"from"`
	Changes []change `json:"changes,omitempty"`
	// Anything says that changes were lost on the way.
	Anything bool `json:"anything,omitempty"`
}

// A relay carries changes between the hubs of replicas.
type relay struct {
	bus    state.Bus
	hub    *hub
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

func newRelay(bus state.Bus, h *hub, logger *slog.Logger) *relay {
	return &relay{bus: bus, hub: h, logger: logger, id: rand.Text(), turn: make(chan struct{}, 1)}
}

// acquire makes sure of a subscription, which lasts while the replica has listeners.
func (r *relay) acquire(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.users == 0 {
		if r.stop, err = r.bus.Subscribe(ctx, changesTopic, r.receive); err != nil {
			return err
		}
	}
	r.users++
	return nil
}

func (r *relay) release() {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	if r.users--; r.users == 0 {
		r.stop()
	}
}

func (r *relay) receive(m state.Message) {
	var b bulletin
	if m.Gap || codec.Unmarshal(m.Data, &b) != nil {
		b = bulletin{Anything: true}
	}
	if b.From != r.id {
		r.hub.deliver(b)
	}
}

// send publishes c in the background, so that a store that is down holds up no call.
func (r *relay) send(c change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch n := len(r.next.Changes); {
	case r.next.Anything, n > 0 && c.URI == "" && r.next.Changes[n-1] == c:
	case n == maxBulletin:
		r.next = bulletin{Anything: true}
	default:
		r.next.Changes = append(r.next.Changes, c)
	}
	if !r.sending {
		r.sending = true
		go r.flush()
	}
}

// flush ends when nothing is left to send, or when the store stays down.
func (r *relay) flush() {
	for failures := 0; ; {
		b, ok := r.take(failures)
		if !ok {
			return
		}
		err := r.bus.Publish(context.Background(), changesTopic, codec.MustMarshal(&b))
		if err == nil {
			failures = 0
			continue
		}
		if failures++; failures == 1 {
			r.logger.Warn("cannot tell other replicas of a change; trying again", "error", err)
		}
		time.Sleep(publishRetryDelay)
	}
}

func (r *relay) take(failures int) (bulletin, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if failures > 0 {
		r.next = bulletin{Anything: true}
	}
	b := r.next
	if r.sending = (b.Anything || len(b.Changes) > 0) && failures <= publishRetries; r.sending {
		b.From, r.next = r.id, bulletin{}
	}
	return b, r.sending
}
