package valkey

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"

	"github.com/towpath-mcp/towpath/state"
	"github.com/towpath-mcp/towpath/state/internal/fanout"
)

// A topic is one subscription in the store, shared by the subscribers in this
// process. Its channel is a sharded one: one node of a cluster orders the
// messages, and no message is lost unless the subscription breaks.
type topic struct {
	channel     string
	subscribers fanout.Topics[state.Message]
	users       int // guarded by Store.mu
	retrier     *retrier
	cancel      context.CancelFunc
	done        chan struct{}
}

// Publish implements [state.Bus].
func (s *Store) Publish(ctx context.Context, topic string, data []byte) error {
	return s.do(ctx, func(ctx context.Context) error {
		return s.client.Do(ctx, s.client.B().Spublish().Channel(topicPrefix+topic).Message(string(data)).Build()).Error()
	})
}

// Subscribe implements [state.Bus]. A subscription that breaks is made again,
// and f then gets a [state.Message.Gap].
func (s *Store) Subscribe(ctx context.Context, topic string, f func(state.Message)) (stop func(), err error) {
	err = s.do(ctx, func(ctx context.Context) error {
		t, err := s.join(topicPrefix + topic)
		if err != nil {
			return err
		}
		if err := t.retrier.current.Load().wait(ctx); err != nil {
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

func (s *Store) join(channel string) (*topic, error) {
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
	t := &topic{channel: channel, users: 1, retrier: newRetrier(), cancel: cancel, done: make(chan struct{})}
	s.topics[channel] = t
	s.workers.Go(func() {
		if previous != nil {
			<-previous.done // or its unsubscribing would end this subscription
		}
		t.listen(ctx, s.client)
		s.unsubscribe(t)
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
		t.retrier.current.Load().finish(nil)
	})
	t.retrier.run(ctx, func() error {
		err := c.Receive(ctx, c.B().Ssubscribe().Channel(t.channel).Build(), func(m valkey.PubSubMessage) {
			t.subscribers.Deliver(t.channel, state.Message{Data: []byte(m.Message)})
		})
		return cmp.Or(err, errors.New("the store ended the subscription"))
	})
}

func (s *Store) unsubscribe(t *topic) {
	ctx, cancel := context.WithTimeout(context.Background(), s.opts.Timeout)
	defer cancel()
	// If this fails the connection is broken, which ends the subscription too.
	s.client.Do(ctx, s.client.B().Sunsubscribe().Channel(t.channel).Build())

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[t.channel] == t {
		delete(s.topics, t.channel)
	}
	close(t.done)
}
