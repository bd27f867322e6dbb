package auth

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/towpath-mcp/towpath/transport"
)

// Scopes that a grant has just failed to bring are not asked for again so soon.
const stepUpPause = time.Minute

var errNotBegun = errors.New("the request that wanted a token has given up")

// A credential is the token that requests carry for now, or the lack of one.
type credential struct {
	*record
	authority *authority
	minted    bool // issued to this Transport, not found in the store
}

// renew makes a better credential than used the current one. c is nil if the
// server has not refused that one yet. Requests with the same aim share one
// attempt, which belongs to the Transport: a user who is signing in may finish
// after the request that began it has given up.
func (t *Transport) renew(ctx context.Context, used *credential, c *challenge) error {
	var wanted []string
	if c != nil && c.stepUp {
		wanted = c.scopes
	}
	attempt := func() (any, error) {
		if t.renewing.Acquire(ctx, 1) != nil {
			return nil, errNotBegun // so attempts that nobody awaits do not pile up
		}
		defer t.renewing.Release(1)
		if t.open.Err() != nil {
			return nil, transport.ErrClosed
		}
		if current := t.current.Load(); current != used && current.AccessToken != "" && covers(current.Scopes, wanted) {
			return nil, nil
		}
		return nil, t.obtain(used, c, wanted)
	}
	for ctx.Err() == nil {
		select {
		case result := <-t.renewals.DoChan(fmt.Sprint(c == nil, wanted), attempt):
			if !errors.Is(result.Err, errNotBegun) {
				return result.Err
			}
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// obtain uses the cheapest means: a stored token, a refresh, or a new grant.
func (t *Transport) obtain(used *credential, c *challenge, wanted []string) (err error) {
	a := used.authority
	if c != nil { // each challenge may lead elsewhere: servers change their authorization server
		if a, err = t.discover(t.open, c); err != nil {
			return err
		}
	}
	request, err := t.reuse(a, used, wanted)
	switch {
	case request == nil || err != nil:
		return err
	case c == nil && t.needsUser: // no user is troubled until the server insists
		return nil
	case wanted != nil && covers(t.asked, wanted) && time.Since(t.askedAt) < stepUpPause:
		return scopeError(wanted)
	}
	granted, err := t.opts.Grant.run(t.open, request)
	if code, _ := refused(err); err == nil || code == "access_denied" || code == "invalid_scope" {
		t.asked, t.askedAt = request.scopes, time.Now()
	}
	if err != nil {
		return err
	}
	t.current.Store(&credential{granted, a, true})
	return t.update(a, func(context.Context, *record) (*record, error) { return granted, nil })
}

// reuse adopts the stored token, refreshed if need be, or else returns what a new
// grant must bring. The store stays locked, so two processes never spend the same refresh token.
func (t *Transport) reuse(a *authority, used *credential, wanted []string) (request *grantRequest, err error) {
	err = t.update(a, func(ctx context.Context, held *record) (*record, error) {
		request = &grantRequest{authority: a, scopes: union(a.scopes, t.opts.Scopes, held.Scopes)}
		untried := held.AccessToken != "" && held.AccessToken != used.AccessToken
		switch {
		case wanted != nil && (!untried || !covers(held.Scopes, wanted)): // a refresh never adds scopes
			request.known = held.Client
			return nil, nil
		case untried && !passed(held.RenewAt):
			request = nil
			t.current.Store(&credential{held, a, false})
			return nil, nil
		case held.RefreshToken == "":
			return nil, nil
		}
		fresh, err := a.issue(ctx, *held, url.Values{"grant_type": {grantRefresh}, "refresh_token": {held.RefreshToken}})
		switch code, _ := refused(err); {
		case err == nil:
			request = nil
		case code == "invalid_grant":
			fresh = &record{Version: recordVersion, Issuer: a.Issuer, Resource: a.resource, Scopes: held.Scopes}
		case code == "": // it may pass
			return nil, err
		default: // such as a forgotten client; the tokens stay until a new grant has brought others
			return nil, nil
		}
		t.current.Store(&credential{fresh, a, true})
		return fresh, nil
	})
	return request, err
}

func scopeError(scopes []string) error {
	return fmt.Errorf("%w: the server wants %.300q, which was not granted", ErrInsufficientScope, strings.Join(scopes, " "))
}
