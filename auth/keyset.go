package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/semaphore"
)

const (
	keysMaxAge = 5 * time.Minute
	// Tokens that no key fits cause at most one fetch in this time.
	keysMissPause = 10 * time.Second
	// A provider that is down is left alone for this long.
	keysFailurePause = 2 * time.Second
)

// A keySet holds an issuer's public keys. The one in go-oidc would fetch for
// every bad token, and keep a removed key until then.
type keySet struct {
	provider *provider
	current  atomic.Pointer[fetchedKeys]

	fetching *semaphore.Weighted // guards the rest
	lastMiss time.Time
	failedAt time.Time
	failure  error // of the last fetch
}

type fetchedKeys struct {
	keys []jose.JSONWebKey
	at   time.Time
}

func newKeySet(p *provider) *keySet {
	return &keySet{provider: p, fetching: semaphore.NewWeighted(1)}
}

// verify returns the payload of jws if one of the issuer's keys signed it.
func (s *keySet) verify(ctx context.Context, jws *jose.JSONWebSignature) ([]byte, error) {
	known := s.current.Load()
	if payload, ok := known.verify(jws); ok {
		return payload, nil
	}
	latest, err := s.update(ctx, known)
	if err != nil {
		return nil, fmt.Errorf("fetching the keys of %s: %w", s.provider.issuer, err)
	}
	if latest != known {
		if payload, ok := latest.verify(jws); ok {
			return payload, nil
		}
	}
	return nil, tokenError("the token is not signed by a key of the issuer")
}

func (k *fetchedKeys) fresh() bool { return k != nil && time.Since(k.at) < keysMaxAge }

func (k *fetchedKeys) verify(jws *jose.JSONWebSignature) ([]byte, bool) {
	if !k.fresh() {
		return nil, false
	}
	h := jws.Signatures[0].Header
	for _, key := range k.keys {
		if h.KeyID != "" && h.KeyID != key.KeyID || key.Algorithm != "" && key.Algorithm != h.Algorithm {
			continue
		}
		if payload, err := jws.Verify(key); err == nil {
			return payload, true
		}
	}
	return nil, false
}

// update returns keys that are newer than known, or known if it is too soon to ask again.
func (s *keySet) update(ctx context.Context, known *fetchedKeys) (*fetchedKeys, error) {
	if err := s.fetching.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.fetching.Release(1)
	switch latest := s.current.Load(); {
	case latest != known:
		return latest, nil
	case s.failure != nil && time.Since(s.failedAt) < keysFailurePause:
		return nil, s.failure
	case s.failure == nil && known.fresh():
		if time.Since(s.lastMiss) < keysMissPause {
			return known, nil
		}
		s.lastMiss = time.Now()
	}
	// Others wait for this fetch, so it outlives the request that began it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), providerTimeout)
	defer cancel()
	latest, err := s.fetch(ctx)
	if s.failure = err; err != nil {
		s.failedAt = time.Now()
		return nil, err
	}
	s.current.Store(latest)
	return latest, nil
}

func (s *keySet) fetch(ctx context.Context) (*fetchedKeys, error) {
	address, err := s.provider.endpoint(ctx, func(m *issuerMetadata) string { return m.KeysURL })
	if err != nil {
		return nil, err
	}
	var doc struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := getJSON(ctx, s.provider.client, address, &doc); err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	if doc.Keys == nil {
		return nil, errors.New(address + " is not a key set")
	}
	fetched := &fetchedKeys{at: time.Now()}
	for _, raw := range doc.Keys {
		// A key of an unknown kind must not spoil the others (RFC 7517, 5).
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
			fetched.keys = append(fetched.keys, key)
		}
	}
	return fetched, nil
}
