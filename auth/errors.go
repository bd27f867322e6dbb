package auth

import (
	"errors"
	"fmt"
	"strings"
)

// ErrInvalidToken is what a [Verifier] wraps to refuse a token.
var ErrInvalidToken = errors.New("invalid token")

// Why a [Transport] could not authorize a request.
var (
	// ErrSignInRequired means that the user must sign in, and could not be asked to.
	ErrSignInRequired = errors.New("sign-in is required")
	// ErrNotRegistered means that the client has no identity at the authorization server.
	ErrNotRegistered = errors.New("the client is not registered")
	// ErrInsufficientScope means that the server wants scopes that were not granted.
	ErrInsufficientScope = errors.New("insufficient scope")
	// ErrTokenRefused means that the server refused a token that had just been issued for it.
	ErrTokenRefused = errors.New("the server refused a new token")
	// ErrUnsafeURL means that a peer named a URL that is not safe to use.
	ErrUnsafeURL = errors.New("unsafe URL")
)

// An Error is a [Transport]'s failure to authorize a request. The server has
// not run that request.
type Error struct {
	Server string // its URL, without the query
	Err    error
}

func (e *Error) Error() string { return "authorizing for " + e.Server + ": " + e.Err.Error() }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// A DiscoveryError means that no URL gave a usable metadata document.
type DiscoveryError struct {
	Tried []string // in order
	Errs  []error  // what was wrong with each
}

func (e *DiscoveryError) Error() string {
	tried := make([]string, len(e.Tried))
	for i, u := range e.Tried {
		tried[i] = fmt.Sprintf("%.300q (%v)", u, e.Errs[i])
	}
	return "found no OAuth metadata; tried " + strings.Join(tried, ", ")
}

// Unwrap returns what was wrong with each URL.
func (e *DiscoveryError) Unwrap() []error { return e.Errs }

// An IssuerError means that an authorization server's metadata, or its answer
// to a sign-in, did not come under the expected name.
type IssuerError struct {
	Want, Got string
}

func (e *IssuerError) Error() string {
	return fmt.Sprintf("the issuer is %.300q, but %.300q was expected", e.Got, e.Want)
}

// An OAuthError is an authorization server's refusal.
type OAuthError struct {
	Status      int    // the HTTP status; 0 if the refusal came by redirect
	Code        string // such as "invalid_grant" or "access_denied"; may be empty
	Description string
}

func (e *OAuthError) Error() string {
	text := "the authorization server answered"
	if e.Status != 0 {
		text += fmt.Sprintf(" HTTP %d", e.Status)
	}
	if e.Code != "" {
		text += fmt.Sprintf(" %.100q", e.Code)
	}
	if e.Description != "" {
		text += fmt.Sprintf(": %.500q", e.Description)
	}
	return text
}

// oauthCode returns the OAuth error code in err, if there is one.
func oauthCode(err error) string {
	if e, ok := errors.AsType[*OAuthError](err); ok {
		return e.Code
	}
	return ""
}

// redact removes secrets from a peer's text. Some servers quote the credential
// that they refuse.
func redact(text string, secrets ...string) string {
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}
