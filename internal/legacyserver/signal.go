package legacyserver

import (
	"context"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/state"
)

// signalTopic is shared by all sessions, so that a call costs no subscription.
const signalTopic = "sessions:v1"

// A signal stops calls of a session, on whichever replica has them.
type signal struct {
	From    string `json:"from"`
	Session string `json:"session"`
	Cancel  string `json:"cancel,omitempty"` // the name of one call
	End     bool   `json:"end,omitempty"`
}

// connect subscribes to the signals of other replicas, unless that is done.
func (s *Server) connect(ctx context.Context) error {
	if s.unsubscribe.Load() != nil {
		return nil
	}
	// With no lock held, so that nobody queues behind a store that is down.
	stop, err := s.store.Subscribe(ctx, signalTopic, func(m state.Message) {
		var sig signal
		if codec.Unmarshal(m.Data, &sig) == nil && sig.From != s.name {
			s.obey(sig)
		}
	})
	if err == nil && !s.unsubscribe.CompareAndSwap(nil, &stop) {
		stop()
	}
	return s.storeError(ctx, err)
}

// obey reports whether sig concerns no other replica.
func (s *Server) obey(sig signal) bool {
	if sig.End {
		s.edge.Calls.Abort(sig.Session, "the session has ended")
	}
	return s.edge.Calls.Cancel(sig.Session, sig.Cancel)
}

func (s *Server) signal(ctx context.Context, sig signal) error {
	if sig.From = s.name; s.obey(sig) {
		return nil
	}
	return s.storeError(ctx, s.store.Publish(ctx, signalTopic, codec.MustMarshal(&sig)))
}

// announce tells those who follow key, on every replica, that it has changed.
func (s *Server) announce(ctx context.Context, key string) error {
	return s.storeError(ctx, s.store.Publish(ctx, key, []byte("!")))
}

// follow calls look until it is done or ctx ends: at once, whenever key is
// announced or the store is back from an outage, and at least once in each period.
func (s *Server) follow(ctx context.Context, key string, period time.Duration, look func() (done bool)) error {
	woken := make(chan struct{}, 1)
	stop, err := s.store.Subscribe(ctx, key, func(state.Message) { offer(woken, struct{}{}) })
	if err != nil {
		return s.storeError(ctx, err)
	}
	defer stop()
	for !look() {
		select {
		case <-ctx.Done():
			return nil
		case <-woken:
		case <-time.After(period):
		}
	}
	return nil
}

// offer sends value unless c is full.
func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}
