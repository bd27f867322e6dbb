// Package legacy adapts the revisions before 2026-07-28, in both directions:
// initialize, sessions, batches, resumption and the HTTP+SSE transport.
//
// Packages stdio and streamablehttp hand it all old traffic by themselves. A
// program needs it only for [Options] and [Release].
package legacy

import (
	"time"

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
	// Count, if set, is called for each request, those of the current revision too.
	Count func(mcp.Revision, transport.Kind)

	// MaxCalls bounds the requests of old clients that run at once, since over
	// HTTP they outlive their connections. The default is 10,000.
	MaxCalls int
	// MaxBatch is the most messages in one batch. The default is 100.
	MaxBatch int
	// MaxSubscriptions is the most resources that one session subscribes to. The default is 256.
	MaxSubscriptions int
	// MaxInputRounds is how often one call may ask for input. The default is 10.
	MaxInputRounds int
	// AnswerTimeout is how long a call waits for an answer. The default is 10 minutes.
	AnswerTimeout time.Duration
	// SessionTTL is how long a session's log level and subscriptions, or the
	// fact that it ended, are kept while it has no stream open. The default is a day.
	SessionTTL time.Duration
	// ResumeTTL is how long a call's stream can be resumed after the call, or
	// its replica, has ended. The default is 2 minutes.
	ResumeTTL time.Duration
}
