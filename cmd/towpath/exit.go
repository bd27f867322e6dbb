package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/ext/tasks"
	"github.com/towpath-mcp/towpath/jsonrpc"
	"github.com/towpath-mcp/towpath/mcp"
	"github.com/towpath-mcp/towpath/streamablehttp"
	"github.com/towpath-mcp/towpath/transport"
)

// The exit codes.
const (
	exitFailed       = 1
	exitUsage        = 2
	exitConnection   = 3
	exitRefused      = 4
	exitUnauthorized = 5
	exitUnknown      = 6
	exitInterrupted  = 130
	exitClosedPipe   = 141
)

// An exitError is an error whose exit code is settled.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return e.err.Error() }
func (e *exitError) Unwrap() error { return e.err }

func usagef(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// classify settles the exit code of an error that came of talking to a server.
func classify(err error) error {
	switch {
	case err == nil || is[*exitError](err):
		return err
	case is[*client.OutcomeUnknownError](err):
		return &exitError{exitUnknown, err}
	case unauthorized(err):
		return &exitError{exitUnauthorized, err}
	case is[*transport.RevisionError](err):
		return &exitError{exitConnection, err}
	case is[*jsonrpc.Error](err), errors.Is(err, client.ErrCannotAnswer), errors.Is(err, client.ErrInvalidResult),
		errors.Is(err, client.ErrIncompleteList), errors.Is(err, transport.ErrTooManyRounds), errors.Is(err, tasks.ErrCancelled):
		return &exitError{exitRefused, err}
	}
	return &exitError{exitConnection, err}
}

func unauthorized(err error) bool {
	status := statusOf(err)
	return is[*auth.Error](err) || status == http.StatusUnauthorized || status == http.StatusForbidden ||
		errors.Is(err, &jsonrpc.Error{Code: mcp.CodeInsufficientScope})
}

func statusOf(err error) int {
	if e, ok := errors.AsType[*streamablehttp.StatusError](err); ok {
		return e.StatusCode
	}
	return 0
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// report prints what went wrong, and returns the exit code.
func (a *app) report(ctx context.Context, err error) int {
	switch written := a.writeError(); {
	case errors.Is(written, syscall.EPIPE):
		return exitClosedPipe
	case err == nil && written == nil:
		return 0
	case err == nil:
		err = written
	case ctx.Err() != nil:
		a.notef("towpath: interrupted")
		return exitInterrupted
	case a.unanswered.Load() != nil:
		err = *a.unanswered.Load()
	}
	a.notef("towpath: %s", a.explain(err))
	if settled, ok := errors.AsType[*exitError](err); ok {
		return settled.code
	}
	return exitUsage // cobra's own errors, and those of local files
}

// explain returns the text of err, with what the user can do about it.
func (a *app) explain(err error) string {
	hint := ""
	switch {
	case errors.Is(err, context.DeadlineExceeded) && a.timeout > 0:
		hint = fmt.Sprintf(" (--timeout is %v)", a.timeout)
	case errors.Is(err, auth.ErrSignInRequired):
		hint = `; run "towpath login" with this target, and --scope for any further access`
	case errors.Is(err, auth.ErrNotRegistered):
		hint = "; give --client-id and --issuer"
	}
	return a.secrets.hideKnown(err.Error()) + hint
}
