package legacyserver

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/state"
)

// briefTTL is for the records that most sessions leave, which hold no wish of the client's.
const briefTTL = time.Hour

// A record is what the store holds of a session. One that only makes calls has none.
type record struct {
	Ended  bool              `json:"ended,omitempty"`
	Client *initializeParams `json:"client,omitempty"` // on HTTP+SSE, whose id comes before initialize
	Level  mcp.LogLevel      `json:"level,omitempty"`
	URIs   []string          `json:"uris,omitempty"`

	Stream   string `json:"stream,omitempty"`   // names the open stream, which tells of changes
	Stale    bool   `json:"stale,omitempty"`    // that stream has yet to take up URIs
	Listened bool   `json:"listened,omitempty"` // there has been such a stream
}

func decodeRecord(data []byte) (r record, err error) {
	if data == nil {
		return record{}, nil
	}
	if err = codec.Unmarshal(data, &r); r.Ended {
		return r, errNoSuchSession
	}
	return r, err
}

func (c *session) load(ctx context.Context) (record, error) {
	data, err := c.server.store.Get(ctx, c.key)
	if err != nil && !errors.Is(err, state.ErrNotFound) {
		return record{}, c.server.storeError(ctx, err)
	}
	return c.server.records.get(data, decodeRecord)
}

// enter is the one use of the store that every request of a session makes: the
// session may have ended, or changed its log level, on another replica.
func (c *session) enter(ctx context.Context) (record, error) {
	r, err := c.load(ctx)
	if c.level = cmp.Or(r.Level, mcp.LevelInfo); err != nil {
		return r, err
	}
	return r, c.server.connect(ctx)
}

// A recordKV keeps a record for as long as what it then holds deserves.
type recordKV struct {
	state.KV
	record *record
}

func (kv recordKV) Swap(ctx context.Context, key string, prev, next []byte, ttl time.Duration) (bool, error) {
	if kv.record.Level == "" && len(kv.record.URIs) == 0 {
		ttl = min(ttl, briefTTL)
	}
	return kv.KV.Swap(ctx, key, prev, next, ttl)
}

func (c *session) update(ctx context.Context, change func(*record) error) (r record, err error) {
	s := c.server
	err = state.Update(ctx, recordKV{s.store, &r}, c.key, s.opts.SessionTTL, func(prev []byte) (_ []byte, err error) {
		if r, err = decodeRecord(prev); err == nil {
			err = change(&r)
		}
		return codec.MustMarshal(&r), err
	})
	return r, s.storeError(ctx, err)
}

// end leaves a tombstone, and stops the session's calls and streams on every replica.
func (c *session) end(ctx context.Context) error {
	s := c.server
	err := s.store.Set(ctx, c.key, codec.MustMarshal(&record{Ended: true}), min(s.opts.SessionTTL, briefTTL))
	return cmp.Or(s.storeError(ctx, err), s.signal(ctx, signal{Session: c.key, End: true}), s.announce(ctx, c.key))
}

// storeError returns what a client is told of err. The store's own error may
// name its address, so it goes to the log alone.
func (s *Server) storeError(ctx context.Context, err error) error {
	if _, told := errors.AsType[*jsonrpc.Error](err); told || err == nil {
		return err
	}
	if ctx.Err() == nil {
		s.edge.Logger.ErrorContext(ctx, "the store of sessions failed", "error", err)
	}
	return edge.Unavailable("the server's store of sessions is unavailable or full; try again later")
}
