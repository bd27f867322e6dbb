package auth

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// A StoreKey names one record of a [Store].
type StoreKey struct {
	// Issuer is empty in the one record per MCP server that says which issuer
	// and resource that server last used.
	Issuer   string
	Resource string
	ClientID string // empty unless the client is pre-registered
}

// A Store keeps one user's tokens between runs. Records are opaque and secret.
// A host with several users needs a Store, and a [Transport], for each.
type Store interface {
	// Load returns the record, or nil if there is none.
	Load(ctx context.Context, key StoreKey) ([]byte, error)
	// Update replaces the record with what change returns; nil deletes it. If
	// change fails, the record stays and Update returns that error.
	//
	// change is called once, while no other Update of the key runs in any
	// process. It may spend a refresh token, which can be done only once.
	Update(ctx context.Context, key StoreKey, change func(old []byte) ([]byte, error)) error
}

// memoryStore is a Transport's own store. It keeps only the latest issuer's
// record, and needs no lock since a Transport makes one change at a time.
type memoryStore struct {
	last atomic.Pointer[memoryRecord]
}

type memoryRecord struct {
	key  StoreKey
	data []byte
}

func (s *memoryStore) Load(_ context.Context, key StoreKey) ([]byte, error) {
	if last := s.last.Load(); last != nil && last.key == key {
		return last.data, nil
	}
	return nil, nil
}

func (s *memoryStore) Update(ctx context.Context, key StoreKey, change func([]byte) ([]byte, error)) error {
	old, _ := s.Load(ctx, key)
	data, err := change(old)
	if err == nil && key.Issuer != "" && !bytes.Equal(old, data) {
		s.last.Store(&memoryRecord{key, data})
	}
	return err
}

const recordVersion = 1

// A record is what one grant left behind. It is not changed once it is shared.
type record struct {
	Version  int    `json:"version"`
	Issuer   string `json:"issuer"`
	Resource string `json:"resource"`

	Client registration `json:"client,omitzero"`
	// Scopes are all that were asked for or granted. Later grants ask for them again.
	Scopes       []string         `json:"scopes,omitempty"`
	AccessToken  string           `json:"access_token,omitempty"`
	RefreshToken string           `json:"refresh_token,omitempty"`
	RenewAt      time.Time        `json:"renew_at,omitzero"` // shortly before Expiry
	Expiry       time.Time        `json:"expiry,omitzero"`
	DPoPKey      *jose.JSONWebKey `json:"dpop_key,omitempty"`
	DPoPBound    bool             `json:"dpop_bound,omitempty"` // the access token needs a proof
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

func (r *record) encode() []byte {
	stamped := *r
	stamped.Version = recordVersion
	return codec.MustMarshal(&stamped)
}

// decodeRecord returns an empty record for no data.
func decodeRecord(data []byte) (*record, error) {
	var r record
	if data == nil {
		return &r, nil
	}
	err := codec.Unmarshal(data, &r)
	switch {
	case r.Version > recordVersion:
		return nil, fmt.Errorf("the stored token has format version %d, and this program reads %d", r.Version, recordVersion)
	case err != nil, r.Version != recordVersion, r.DPoPBound && r.DPoPKey == nil:
		return nil, errors.New("the stored token is damaged; sign out to remove it") // err may quote secrets
	}
	return &r, nil
}

func loadRecord(ctx context.Context, store Store, key StoreKey) (*record, error) {
	data, err := store.Load(ctx, key)
	if err != nil {
		return nil, err
	}
	return decodeRecord(data)
}

// putRecord overwrites a record; nil data deletes it.
func putRecord(ctx context.Context, store Store, key StoreKey, data []byte) error {
	return store.Update(ctx, key, func([]byte) ([]byte, error) { return data, nil })
}
