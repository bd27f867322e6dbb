package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/towpath-mcp/towpath/internal/codec"
)

// A StoreKey names one record of a [Store].
type StoreKey struct {
	Server           string // the MCP server's URL, without the query
	Issuer, Resource string // as that server names them
	ClientID         string // Client.ID or Client.MetadataURL, if there is one
}

// A Store keeps one user's tokens between runs. Records are opaque and secret.
// A host with several users needs a Store, and a [Transport], for each.
type Store interface {
	// Update replaces the record, which is nil at first, with what change returns.
	// If change fails, the record stays and Update returns that error.
	//
	// change is called once, while no other Update of the key runs in any
	// process. It may spend a refresh token, which can be done only once.
	Update(ctx context.Context, key StoreKey, change func(old []byte) ([]byte, error)) error
	// Forget deletes all records of a server.
	Forget(ctx context.Context, server string) error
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
	RenewAt      time.Time        `json:"renew_at,omitzero"` // shortly before the access token expires
	DPoPKey      *jose.JSONWebKey `json:"dpop_key,omitempty"`
	DPoPBound    bool             `json:"dpop_bound,omitempty"` // the access token needs a proof
}

func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// update lets change replace the record that belongs to a; nil leaves it as it is.
// Without a store, the current credential is the only record.
//
// It does not end with the Transport: a refresh token or a code that is on its
// way is spent, and what comes back must be saved.
func (t *Transport) update(a *authority, change func(context.Context, *record) (*record, error)) error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*fetchTimeout) // others' refreshes, and our own
	defer cancel()
	held := &record{Version: recordVersion}
	if t.opts.Store == nil {
		if current := t.current.Load(); current.Issuer == a.Issuer && current.Resource == a.resource {
			held = current.record
		}
		_, err := change(ctx, held)
		return err
	}
	key := StoreKey{bareURL(t.server), a.Issuer, a.resource, cmp.Or(a.client.ID, a.client.MetadataURL)}
	return t.opts.Store.Update(ctx, key, func(old []byte) ([]byte, error) {
		switch damaged := old != nil && codec.Unmarshal(old, held) != nil; { // that error may quote secrets
		case held.Version != recordVersion:
			return nil, fmt.Errorf("the stored token has format version %d, and this program reads %d", held.Version, recordVersion)
		case damaged, held.DPoPBound && held.DPoPKey == nil:
			return nil, errors.New("the stored token is damaged; sign out to remove it")
		}
		next, err := change(ctx, held)
		if next == nil {
			return old, err
		}
		return codec.Marshal(next)
	})
}
