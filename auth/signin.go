package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"
)

const (
	defaultSignInTimeout = 5 * time.Minute
	scopeOffline         = "offline_access"
)

// UserSignIn obtains tokens by having the user sign in: the authorization code
// flow with PKCE. Its zero value opens the browser, and receives the answer on a
// free port of 127.0.0.1.
type UserSignIn struct {
	// RedirectURL is where the authorization server sends the user back. Without
	// Prompt it must be an http URL on loopback, where no port means any free
	// one. The default is http://127.0.0.1/callback.
	RedirectURL string
	// Open shows the user the page at authURL. The default is [OpenBrowser]. Its
	// context ends when the sign-in does.
	Open func(ctx context.Context, authURL string) error
	// Prompt, for a host with its own UI, replaces both Open and the loopback
	// listener. It takes the user to authURL, and returns the whole URL that
	// they were sent back to. It needs RedirectURL.
	Prompt func(ctx context.Context, authURL string) (redirected string, err error)
	// NonInteractive says that nobody is there to sign in. Stored tokens are used
	// and refreshed; where they will not do, the error is [ErrSignInRequired].
	NonInteractive bool
	// Timeout is how long the user has. The default is 5 minutes.
	Timeout time.Duration
}

func (UserSignIn) needsUser() {}

func (s UserSignIn) check(*TransportOptions) error {
	u, err := url.Parse(s.RedirectURL)
	switch {
	case s.Prompt == nil && s.RedirectURL == "":
		return nil
	case err != nil || !u.IsAbs() || u.Fragment != "":
		return errors.New("UserSignIn.RedirectURL must be an absolute URL without a fragment")
	case u.Scheme == "http" && hostZone(u.Hostname()) != zoneLoopback, u.Scheme != "http" && s.Prompt == nil:
		return errors.New("UserSignIn.RedirectURL must be http on loopback or, with a Prompt, of another scheme")
	}
	return nil
}

func (s UserSignIn) run(ctx context.Context, r *grantRequest) (*record, error) {
	if s.NonInteractive {
		return nil, fmt.Errorf("%w at %.300q, and this program cannot ask for it now", ErrSignInRequired, r.Issuer)
	}
	if !slices.Contains(r.PKCEMethods, "S256") {
		return nil, errors.New("the authorization server does not declare PKCE with S256, which MCP requires")
	}
	if err := r.fence.check(ctx, r.AuthorizationURL); err != nil {
		return nil, fmt.Errorf("the authorization endpoint: %w", err)
	}
	flow := &codeFlow{grantRequest: r, redirectURL: cmp.Or(s.RedirectURL, defaultRedirectURL), state: rand.Text(), verifier: oauth2.GenerateVerifier()}
	prompt := s.Prompt
	if prompt == nil {
		l, err := flow.listen(ctx)
		if err != nil {
			return nil, fmt.Errorf("listening at UserSignIn.RedirectURL: %w", err)
		}
		defer l.Close()
		prompt = func(ctx context.Context, authURL string) (string, error) { return flow.await(ctx, l, s.Open, authURL) }
	}
	client, err := r.identify(ctx, flow.redirectURL, r.known)
	if err != nil {
		return nil, err
	}

	timeout := cmp.Or(s.Timeout, defaultSignInTimeout)
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	redirected, err := prompt(waiting, flow.authURL(client.ID))
	if err != nil && ctx.Err() == nil && waiting.Err() != nil {
		return nil, fmt.Errorf("%w, and was not completed in %v (UserSignIn.Timeout)", ErrSignInRequired, timeout)
	} else if err != nil {
		return nil, err
	}
	code, err := flow.code(redirected)
	if err != nil {
		return nil, err
	}
	// The user has done their part, so finish even if the program is closing.
	return r.issue(context.WithoutCancel(ctx), record{Client: client, Scopes: r.scopes}, url.Values{
		"grant_type": {grantCode}, "code": {code}, "code_verifier": {flow.verifier}, "redirect_uri": {flow.redirectURL},
	})
}

// A codeFlow is one sign-in.
type codeFlow struct {
	*grantRequest
	redirectURL, state, verifier string
}

func (f *codeFlow) authURL(clientID string) string {
	config := oauth2.Config{ClientID: clientID, RedirectURL: f.redirectURL, Scopes: f.scopes}
	config.Endpoint.AuthURL = f.AuthorizationURL
	opts := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(f.verifier), oauth2.SetAuthURLParam("resource", f.resource)}
	// On its own, this scope would take the place of the server's default ones.
	if len(f.scopes) > 0 && slices.Contains(f.ScopesSupported, scopeOffline) {
		config.Scopes = union(f.scopes, []string{scopeOffline})
	}
	if slices.Contains(config.Scopes, scopeOffline) {
		opts = append(opts, oauth2.SetAuthURLParam("prompt", "consent")) // or OpenID Connect ignores the scope
	}
	return config.AuthCodeURL(f.state, opts...)
}

// answers reports whether a redirect belongs to this sign-in.
func (f *codeFlow) answers(query url.Values) bool {
	return subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(f.state)) == 1
}

// code checks the authorization response, and returns its code.
func (f *codeFlow) code(redirected string) (string, error) {
	u, err := url.Parse(redirected)
	if err != nil || !f.answers(u.Query()) {
		return "", errors.New("the redirect does not carry the state of this sign-in")
	}
	query := u.Query()
	switch {
	case len(query["iss"]) > 1 || len(query["code"]) > 1:
		return "", errors.New("the redirect repeats a parameter")
	// Before anything else, errors too, is believed (RFC 9207).
	case (f.SendsIssuer || query.Has("iss")) && query.Get("iss") != f.Issuer:
		return "", fmt.Errorf("in the answer to the sign-in, %w", issuerError(query.Get("iss"), f.Issuer))
	case query.Has("error"):
		return "", fmt.Errorf("the sign-in was %w", &OAuthError{Code: query.Get("error"), Description: query.Get("error_description")})
	case query.Get("code") == "":
		return "", errors.New("the redirect carries no authorization code")
	}
	return query.Get("code"), nil
}
