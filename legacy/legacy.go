// Package legacy is what a server can say about clients of the revisions before
// 2026-07-28. Packages stdio and streamablehttp serve them with no option.
package legacy

import (
	"context"
	"time"

	"github.com/towpath-mcp/towpath/internal/edge"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// Options configure how a server treats clients of the older revisions. The
// zero value serves all of them.
type Options struct {
	// MinRevision is the oldest revision that is served.
	MinRevision mcp.Revision
	// NoSessions serves old Streamable HTTP clients one request at a time, with
	// no store. They then cannot be asked for input, cancel a call, resume a
	// stream, get log messages or hear of changes.
	NoSessions bool
	// Polling lets handlers call [Release]. Each call of a 2025-11-25 client
	// then takes a goroutine of its own.
	Polling bool
	// Count, if set, is called for each request, those of the current revision too.
	Count func(mcp.Revision, transport.Kind)

	// MaxCalls bounds the requests of old HTTP clients that run at once, since
	// they outlive their connections. The default is 10,000.
	MaxCalls int
	// MaxBatch is the most messages in one batch. The default is 100.
	MaxBatch int
	// MaxSubscriptions is the most resources that one session subscribes to. The default is 256.
	MaxSubscriptions int
	// MaxInputRounds is how often one call may ask for input. The default is 10.
	MaxInputRounds int
	// AnswerTimeout is how long a call waits for an answer. The default is 10 minutes.
	AnswerTimeout time.Duration
	// SessionTTL is how long a session's log level and subscriptions are kept
	// while it has no stream open. The default is a day.
	SessionTTL time.Duration
	// ResumeTTL is how long a call's stream can be resumed after the call, or
	// its replica, has ended. The default is 2 minutes.
	ResumeTTL time.Duration
}

// Release closes the connection of the call that ctx belongs to, and tells the
// client to come back for the rest after retry. The call goes on. It is for
// hosts that cannot hold a connection for long, and needs [Options.Polling].
//
// Only clients of 2025-11-25 over Streamable HTTP can poll like this. For any
// other, or while the store is down, Release does nothing and returns false.
func Release(ctx context.Context, retry time.Duration) bool {
	release, ok := ctx.Value(edge.ReleaseKey{}).(func(context.Context, time.Duration) bool)
	return ok && release(ctx, retry)
}
