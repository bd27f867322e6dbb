// Package edge is what the serving transports share, in every revision: how a
// handler is called, how an HTTP reply is written, and what is in flight.
package edge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/towpath-mcp/towpath/internal/codec"
	"github.com/towpath-mcp/towpath/internal/mirror"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/transport"
)

// Defaults that the transports share.
const (
	DefaultMaxMessageBytes = 16 << 20
	DefaultShutdownTimeout = 30 * time.Second
)

// Default replaces an option that is not positive.
func Default[N int | time.Duration](option *N, fallback N) {
	if *option <= 0 {
		*option = fallback
	}
}

// NoWait is a context that has ended, for a send that must not block.
var NoWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// A Server stands between a transport and a handler.
type Server struct {
	Handler   transport.Handler
	Logger    *slog.Logger
	MaxDepth  int
	Revisions []mcp.Revision // those served, newest first
	Count     func(mcp.Revision, transport.Kind)
}

// NewServer returns a Server of the revisions from oldest on. Zero values mean defaults.
func NewServer(h transport.Handler, logger *slog.Logger, maxDepth int, oldest mcp.Revision, count func(mcp.Revision, transport.Kind)) *Server {
	if count == nil {
		count = func(mcp.Revision, transport.Kind) {}
	}
	served := slices.DeleteFunc(mcp.Revisions(), func(r mcp.Revision) bool { return r < min(oldest, mcp.Latest) })
	return &Server{Handler: h, Logger: cmp.Or(logger, slog.Default()), MaxDepth: maxDepth, Revisions: served, Count: count}
}

// Admit checks what the current revision asks of every message.
func (s *Server) Admit(in *Incoming) *jsonrpc.Error {
	req := in.Request
	if req == nil {
		return s.Stray(in)
	}
	revision := req.Meta.Revision
	switch {
	case req.ID.IsZero():
		return CheckHeaders(req)
	case revision == "":
		return req.Meta.Check()
	}
	// A future revision may have other rules for the rest, so it is told first.
	if header := req.Header.Get(mirror.Revision); revision != mcp.Latest && (header == "" || header == string(revision)) {
		return mcp.UnsupportedRevision(revision, s.Revisions)
	}
	return cmp.Or(req.Meta.Check(), CheckHeaders(req))
}

// Handle calls the handler. A panic costs only this request.
func (s *Server) Handle(ctx context.Context, req *transport.Request, n transport.Notifier) (_ transport.Result, err error) {
	defer s.contain(req, &err)
	return s.Handler.Handle(ctx, req, n)
}

// Authorize asks the handler, if it can tell, whether it would refuse req.
func (s *Server) Authorize(ctx context.Context, req *transport.Request) (err error) {
	defer s.contain(req, &err)
	if a, ok := s.Handler.(transport.Authorizer); ok {
		return a.Authorize(ctx, req)
	}
	return nil
}

func (s *Server) contain(req *transport.Request, err *error) {
	if cause := recover(); cause != nil {
		s.Logger.Error("a handler panicked", "method", req.Method, "panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
		*err = jsonrpc.Errorf(jsonrpc.CodeInternalError, "internal error")
	}
}

// Call answers a request of the current revision. The error, if any, is the
// one that the response tells of.
func (s *Server) Call(ctx context.Context, req *transport.Request, n transport.Notifier) (jsonrpc.Message, error) {
	s.Count(mcp.Latest, req.Transport)
	res, err := s.Handle(ctx, req, n)
	switch {
	case req.Method == mcp.MethodListen && ctx.Err() != nil && errors.Is(err, ctx.Err()):
		res = transport.Result{} // the way in which a client's connection ends a listen
	case err != nil:
		return s.Failure(ctx, req.ID, err), err
	case req.Method == mcp.MethodDiscover:
		res.Body = res.Body.With("supportedVersions", codec.MustMarshal(s.Revisions))
	}
	return res.Message(req), nil
}

// Failure returns the response that tells of err, and logs what it leaves out.
func (s *Server) Failure(ctx context.Context, id jsonrpc.ID, err error) jsonrpc.Message {
	wire, told := transport.WireError(err)
	if cause, ok := errors.AsType[*jsonrpc.Error](context.Cause(ctx)); ok && !told {
		wire = cause // the transport gave up on the call, and says why
	} else if !told && ctx.Err() == nil {
		s.Logger.ErrorContext(ctx, "a request failed", "id", id.String(), "error", err)
	}
	return jsonrpc.Message{ID: id, Error: wire}
}

// CheckHeaders is the part of Admit that holds in every revision.
func CheckHeaders(req *transport.Request) *jsonrpc.Error {
	if req.ID.IsZero() && !strings.HasPrefix(req.Method, "notifications/") { // it would run unseen
		return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, `invalid message: %.100q needs an "id"`, req.Method)
	}
	return mirror.CheckStandard(req)
}

// Stray returns what is wrong with a message that is no request or notification.
func (s *Server) Stray(in *Incoming) *jsonrpc.Error {
	switch {
	case in.Fault != nil:
		return in.Fault
	case in.Batch != nil:
		return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "only revision %s has batches", mcp.Revision20250326)
	}
	s.Logger.Warn("skipped a response that nothing awaits", "id", fmt.Sprintf("%.100s", in.ID))
	return nil
}

// Notify hands a client's notification to the handler.
func (s *Server) Notify(ctx context.Context, req *transport.Request) {
	if _, err := s.Handle(ctx, req, transport.Discard); err != nil {
		s.Logger.DebugContext(ctx, "a notification was not taken", "method", req.Method, "error", err)
	}
}

// CancelledID returns the id that a notifications/cancelled names, or the zero ID.
func CancelledID(req *transport.Request) jsonrpc.ID {
	var id jsonrpc.ID
	_ = id.UnmarshalJSON(req.Params.Get("requestId")) // a malformed cancellation is ignored
	return id
}

// Unavailable returns the error for a request that was not run and may be sent again.
func Unavailable(format string, args ...any) *jsonrpc.Error {
	return jsonrpc.Errorf(mcp.CodeUnavailable, format, args...)
}

// DuplicateID returns the error for a request whose id is in use.
func DuplicateID(id jsonrpc.ID) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "a request with the id %.100s is still in flight", id)
}
