package auth

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

const (
	// Scopes that a grant has just failed to bring are not asked for again so soon.
	stepUpPause = 5 * time.Minute
	// storeTimeout leaves room to wait for other processes' refreshes, and for our own.
	storeTimeout = 4 * fetchTimeout
)

// A flight is the one renewal that is under way. All requests that need a token
// wait for it, and it is abandoned when the last of them gives up.
type flight struct {
	scopes  []string // of the step-up that it is for, if any
	cancel  context.CancelFunc
	waiters int // guarded by Transport.mu

	done      chan struct{}
	err       error
	abandoned bool
}

func (f *flight) landed() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// renew returns a credential to use instead of used. r is nil if the server has
// not refused that one yet.
func (t *Transport) renew(ctx context.Context, used *credential, r *refusal) (*credential, error) {
	var scopes []string
	if r != nil && r.stepUp {
		scopes = r.scopes
	}
	for {
		t.mu.Lock()
		current := t.current.Load()
		if current != used && current.AccessToken != "" && covers(current.Scopes, scopes) {
			t.mu.Unlock()
			return current, nil
		}
		if t.closed {
			t.mu.Unlock()
			return nil, transport.ErrClosed
		}
		f := t.flight
		own := f == nil || f.landed()
		if own {
			f = t.launch(ctx, scopes, func(ctx context.Context) error { return t.obtain(ctx, used, r) })
		}
		f.waiters++
		t.mu.Unlock()

		if err := t.await(ctx, f); err != nil {
			return nil, err
		}
		// Another request's flight speaks for this one only if it had the same aim.
		if f.err != nil && (own || !f.abandoned && slices.Equal(f.scopes, scopes)) {
			return nil, f.err
		}
		if own {
			return t.current.Load(), nil
		}
	}
}

// launch starts a flight. The caller holds t.mu.
func (t *Transport) launch(ctx context.Context, scopes []string, work func(context.Context) error) *flight {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	f := &flight{scopes: scopes, cancel: cancel, done: make(chan struct{})}
	t.flight = f
	go func() {
		defer close(f.done)
		defer cancel()
		f.err = work(ctx)
		f.abandoned = ctx.Err() != nil
	}()
	return f
}

func (t *Transport) await(ctx context.Context, f *flight) error {
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
		t.mu.Lock()
		defer t.mu.Unlock()
		if f.waiters--; f.waiters == 0 {
			f.cancel()
		}
		return ctx.Err()
	}
}

// ground ends the flight, if there is one. The caller holds t.mu.
func (t *Transport) ground() {
	if t.flight != nil {
		t.flight.cancel()
		<-t.flight.done
	}
}

// obtain makes a better credential than used the current one, by the cheapest
// means: another process's token, a refresh, or a new grant.
func (t *Transport) obtain(ctx context.Context, used *credential, r *refusal) error {
	a := used.authority
	if r == nil {
		r = &refusal{}
	} else {
		// Each challenge may lead elsewhere: servers change their authorization server.
		var err error
		if a, err = t.discover(ctx, r); err != nil {
			return err
		}
	}
	held, err := t.reuse(ctx, a, used, r)
	if err != nil {
		return err
	}
	if held.ready {
		return t.adopt(ctx, a, held.record, held.refreshed)
	}
	if r.stepUp && covers(t.asked, r.scopes) && time.Since(t.askedAt) < stepUpPause {
		return scopeError(r.scopes)
	}
	scopes := union(a.scopes, t.opts.Scopes, held.Scopes)
	granted, err := t.opts.Grant.run(ctx, &grantRequest{authority: a, scopes: scopes, known: held.client})
	if code := oauthCode(err); err == nil || code == "access_denied" || code == "invalid_scope" {
		t.asked, t.askedAt = scopes, time.Now()
	}
	if err != nil {
		return err
	}
	saving, cancel := storeContext(ctx)
	defer cancel()
	if err := putRecord(saving, t.opts.Store, t.key(a.Issuer, a.resource), granted.encode()); err != nil {
		return err
	}
	return t.adopt(ctx, a, granted, true)
}

// storeContext outlives the flight: once a refresh token or a code is on its
// way, it is spent, and what comes back must be saved.
func storeContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
}

// adopt makes rec current, and lets the next run find it.
func (t *Transport) adopt(ctx context.Context, a *authority, rec *record, minted bool) error {
	t.current.Store(newCredential(rec, a, minted))
	ctx, cancel := storeContext(ctx)
	defer cancel()
	link := record{Issuer: a.Issuer, Resource: a.resource}
	return putRecord(ctx, t.opts.Store, t.linkKey(), link.encode())
}

// A holding is what the store had to offer.
type holding struct {
	*record
	ready     bool // its access token is worth trying
	refreshed bool
	// client is the record's registration if there is reason to think that the
	// authorization server still knows it. A sign-in as a forgotten client
	// ends on an error page, and never comes back.
	client registration
}

// reuse looks in the store, and refreshes what is there if need be. The store's
// lock is held throughout, so two processes never spend the same refresh token.
func (t *Transport) reuse(flight context.Context, a *authority, used *credential, r *refusal) (holding, error) {
	ctx, cancel := storeContext(flight)
	defer cancel()
	var held holding
	err := t.opts.Store.Update(ctx, t.key(a.Issuer, a.resource), func(old []byte) (_ []byte, err error) {
		if held.record, err = decodeRecord(old); err != nil {
			return nil, err
		}
		untried := held.AccessToken != "" && held.AccessToken != used.AccessToken
		switch {
		case r.stepUp && (!untried || !covers(held.Scopes, r.scopes)):
			held.client = held.Client // a refresh never adds scopes
			return old, nil
		case untried && !passed(held.RenewAt):
			held.ready = true
			return old, nil
		case held.RefreshToken == "":
			return old, nil
		case flight.Err() != nil:
			return nil, flight.Err()
		}
		fresh, err := a.refresh(ctx, held.record)
		switch code := oauthCode(err); {
		case err == nil:
			held = holding{record: fresh, ready: true, refreshed: true}
			return fresh.encode(), nil
		case code == "invalid_grant":
			held = holding{record: &record{Issuer: a.Issuer, Resource: a.resource, Scopes: held.Scopes}, client: held.Client}
			t.current.Store(newCredential(held.record, a, false))
			return held.encode(), nil
		case code == "invalid_client" && held.Client.dynamic():
			return old, nil // until a new registration has brought new tokens
		}
		return nil, fmt.Errorf("refreshing the token: %w", err)
	})
	return held, err
}
