package legacy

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

	Stream   string `json:"stream,omitempty"`   // names the one open stream that tells of changes
	Stale    bool   `json:"stale,omitempty"`    // that stream has yet to take up URIs
	Listened bool   `json:"listened,omitempty"` // there has been such a stream
}

func (s *Server) ttlOf(r *record) time.Duration {
	if r.Level == "" && len(r.URIs) == 0 {
		return min(s.opts.SessionTTL, briefTTL)
	}
	return s.opts.SessionTTL
}

func decodeRecord(data []byte) (r record, err error) {
	if data != nil {
		err = codec.Unmarshal(data, &r)
	}
	if r.Ended {
		return r, errNoSuchSession
	}
	return r, err
}

func (s *Server) load(ctx context.Context, sess *session) (record, error) {
	data, err := s.store.Get(ctx, sess.key)
	if err != nil && !errors.Is(err, state.ErrNotFound) {
		return record{}, s.storeError(ctx, err)
	}
	return decodeRecord(data)
}

// enter is the one use of the store that every request of a session makes: the
// session may have ended, or changed its log level, on another replica.
func (s *Server) enter(ctx context.Context, sess *session) (record, error) {
	r, err := s.load(ctx, sess)
	if err != nil {
		return r, err
	}
	sess.level = cmp.Or(r.Level, mcp.LevelInfo)
	return r, s.storeError(ctx, s.roster.connect(ctx))
}

func (s *Server) update(ctx context.Context, sess *session, ttl time.Duration, change func(*record) error) (r record, err error) {
	err = state.Update(ctx, s.store, sess.key, ttl, func(prev []byte) (_ []byte, err error) {
		if r, err = decodeRecord(prev); err == nil {
			err = change(&r)
		}
		return codec.MustMarshal(&r), err
	})
	return r, s.storeError(ctx, err)
}

// end leaves a tombstone, and stops the session's calls and streams on every replica.
func (s *Server) end(ctx context.Context, sess *session) error {
	tombstone := record{Ended: true}
	err := s.store.Set(ctx, sess.key, codec.MustMarshal(&tombstone), s.ttlOf(&tombstone))
	return s.storeError(ctx, errors.Join(err, s.roster.send(ctx, signal{Session: sess.key, End: true})))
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
