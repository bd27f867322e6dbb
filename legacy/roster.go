package legacy

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/state"
)

// signalTopic is shared by all sessions, so that a call costs no subscription.
const signalTopic = "sessions:v1"

var errCancelledByClient = errors.New("the client cancelled the request")

// A signal tells every replica about a session. Unless it says more, it wakes
// those who wait for something of the session's to change in the store.
type signal struct {
	From    string `json:"from"`
	Session string `json:"session"`
	Cancel  string `json:"cancel,omitempty"` // the name of a call
	End     bool   `json:"end,omitempty"`
}

// A roster knows the calls and waiters of each session on this replica.
type roster struct {
	bus  state.Bus
	name string

	mu          sync.Mutex
	unsubscribe func()
	sessions    map[string]map[string]*member
}

type member struct {
	cancel context.CancelCauseFunc
	woken  chan struct{} // nil for a call
}

func (m *member) wake() {
	select {
	case m.woken <- struct{}{}:
	default:
	}
}

// callName stands for a request's id, which may be of any length.
func callName(id jsonrpc.ID) string {
	if text := id.String(); len(text) <= 64 {
		return text
	}
	return state.Key("id", id.String())
}

// join returns a context that ends with the session, or false if the name is taken.
func (r *roster) join(ctx context.Context, key, name string, m *member) (_ context.Context, leave func(), ok bool) {
	if key == "" { // calls with no session have nothing to do with each other
		name = rand.Text()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[key][name] != nil {
		return nil, nil, false
	}
	if r.sessions[key] == nil {
		r.sessions[key] = map[string]*member{}
	}
	ctx, m.cancel = context.WithCancelCause(ctx)
	r.sessions[key][name] = m
	return ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.remove(key, name, m, nil)
	}, true
}

// wait joins as a member that signals wake.
func (r *roster) wait(ctx context.Context, key string) (_ context.Context, _ *member, leave func()) {
	m := &member{woken: make(chan struct{}, 1)}
	ctx, leave, _ = r.join(ctx, key, "~"+rand.Text(), m)
	return ctx, m, leave
}

func (r *roster) remove(key, name string, m *member, cause error) {
	m.cancel(cause)
	if members := r.sessions[key]; members[name] == m {
		if delete(members, name); len(members) == 0 {
			delete(r.sessions, key)
		}
	}
}

// connect subscribes to the signals of other replicas, unless that is done.
func (r *roster) connect(ctx context.Context) error {
	r.mu.Lock()
	connected := r.unsubscribe != nil
	r.mu.Unlock()
	if connected {
		return nil
	}
	// With no lock held, so that nobody queues behind a store that is down.
	stop, err := r.bus.Subscribe(ctx, signalTopic, r.receive)
	if err == nil {
		r.replaceSubscription(stop)
	}
	return err
}

func (r *roster) replaceSubscription(stop func()) {
	r.mu.Lock()
	stop, r.unsubscribe = r.unsubscribe, stop
	r.mu.Unlock()
	if stop != nil {
		stop()
	}
}

func (r *roster) send(ctx context.Context, sig signal) error {
	if sig.From = r.name; r.deliver(sig) {
		return nil
	}
	return r.bus.Publish(ctx, signalTopic, codec.MustMarshal(&sig))
}

func (r *roster) receive(m state.Message) {
	var sig signal
	if m.Gap {
		r.each((*member).wake)
	} else if codec.Unmarshal(m.Data, &sig) == nil && sig.From != r.name {
		r.deliver(sig)
	}
}

// deliver reports whether sig concerns no other replica.
func (r *roster) deliver(sig signal) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	members := r.sessions[sig.Session]
	if sig.Cancel != "" {
		call := members[sig.Cancel]
		if call != nil {
			r.remove(sig.Session, sig.Cancel, call, errCancelledByClient)
		}
		return call != nil
	}
	for _, m := range members {
		if m.wake(); sig.End {
			m.cancel(errSessionEnded)
		}
	}
	return false
}

var errSessionEnded = jsonrpc.Errorf(jsonrpc.CodeInternalError, "the session has ended")

func (r *roster) each(f func(*member)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, members := range r.sessions {
		for _, m := range members {
			f(m)
		}
	}
}
