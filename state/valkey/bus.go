package valkey

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/state/internal/fanout"
)

// maxPause bounds the wait before a broken subscription is tried again.
const maxPause = 500 * time.Millisecond

// A topic is one subscription in the store, shared by the subscribers in this
// process. Its channel is a sharded one: one node of a cluster orders the
// messages, and no message is lost unless the subscription breaks.
type topic struct {
	channel     string
	subscribers fanout.Topics[state.Message]
	users       int                     // guarded by Store.mu
	attempt     atomic.Pointer[attempt] // the current one; finished without an error while it holds
	cancel      context.CancelFunc
	done        chan struct{}
}

// Publish implements [state.Bus].
func (s *Store) Publish(ctx context.Context, topic string, data []byte) error {
	return s.do(ctx, func(ctx context.Context, c valkey.Client) error {
		return c.Do(ctx, c.B().Spublish().Channel(topicPrefix+topic).Message(string(data)).Build()).Error()
	})
}

// Subscribe implements [state.Bus]. A subscription that breaks is made again,
// and f then gets a [state.Message.Gap].
func (s *Store) Subscribe(ctx context.Context, topic string, f func(state.Message)) (stop func(), err error) {
	err = s.do(ctx, func(ctx context.Context, c valkey.Client) error {
		t, err := s.join(c, topicPrefix+topic)
		if err != nil {
			return err
		}
		if err := t.attempt.Load().wait(ctx); err != nil {
			s.leave(t)
			return err
		}
		remove := t.subscribers.Add(t.channel, f)
		stop = sync.OnceFunc(func() {
			remove()
			s.leave(t)
		})
		return nil
	})
	return stop, err
}

func (s *Store) join(c valkey.Client, channel string) (*topic, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, errClosed
	}
	previous := s.topics[channel]
	if previous != nil && previous.users > 0 {
		previous.users++
		return previous, nil
	}
	ctx, cancel := context.WithCancel(s.life)
	t := &topic{channel: channel, users: 1, cancel: cancel, done: make(chan struct{})}
	t.attempt.Store(newAttempt())
	s.topics[channel] = t
	s.workers.Go(func() {
		if previous != nil {
			<-previous.done // or its unsubscribing would end this subscription
		}
		t.listen(ctx, c)
		s.unsubscribe(c, t)
	})
	return t, nil
}

func (s *Store) leave(t *topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.users--; t.users == 0 {
		t.cancel()
	}
}

// listen keeps the subscription up until ctx ends.
func (t *topic) listen(ctx context.Context, c valkey.Client) {
	// Confirmations are counted, not errors: a user's client may subscribe again unasked.
	var confirmed atomic.Bool
	ctx = valkey.WithOnSubscriptionHook(ctx, func(event valkey.PubSubSubscription) {
		if event.Kind != "ssubscribe" {
			return
		}
		if confirmed.Swap(true) {
			t.subscribers.Deliver(t.channel, state.Message{Gap: true})
		}
		t.attempt.Load().finish(nil)
	})
	for ctx.Err() == nil {
		err := c.Receive(ctx, c.B().Ssubscribe().Channel(t.channel).Build(), func(m valkey.PubSubMessage) {
			t.subscribers.Deliver(t.channel, state.Message{Data: []byte(m.Message)})
		})
		t.attempt.Swap(newAttempt()).finish(cmp.Or(err, errors.New("the store ended the subscription")))
		select {
		case <-ctx.Done():
		case <-time.After(rand.N(maxPause)):
		}
	}
	t.attempt.Load().finish(errClosed)
}

func (s *Store) unsubscribe(c valkey.Client, t *topic) {
	ctx, cancel := context.WithTimeout(context.Background(), s.opts.Timeout)
	defer cancel()
	// If this fails the connection is broken, which ends the subscription too.
	c.Do(ctx, c.B().Sunsubscribe().Channel(t.channel).Build())

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[t.channel] == t {
		delete(s.topics, t.channel)
	}
	close(t.done)
}
