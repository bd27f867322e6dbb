package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/browser"
	"golang.org/x/oauth2"
)

const (
	defaultSignInTimeout = 5 * time.Minute
	defaultRedirectURL   = "http://127.0.0.1/callback"
	scopeOffline         = "offline_access"
)

// UserSignIn obtains tokens by having the user sign in: the authorization code
// flow with PKCE. Its zero value opens the browser, and receives the answer on a
// free port of 127.0.0.1.
type UserSignIn struct {
	// RedirectURL is where the authorization server sends the user back: an http
	// URL on loopback, where no port means any free one, or with Prompt an https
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
	if s.Prompt == nil && s.RedirectURL == "" {
		return nil
	}
	u, err := parseSecureURL(s.RedirectURL)
	if err == nil && u.Scheme != "http" && s.Prompt == nil {
		err = errors.New("https can be received only with a Prompt")
	}
	if err != nil {
		return fmt.Errorf("UserSignIn.RedirectURL: %w", err)
	}
	return nil
}

func (s UserSignIn) run(ctx context.Context, a *authority, want record) (*record, error) {
	if s.NonInteractive {
		return nil, fmt.Errorf("%w at %.300q for the scopes %.300q, and this program cannot ask for it now",
			ErrSignInRequired, a.Issuer, strings.Join(want.Scopes, " "))
	}
	if !slices.Contains(a.PKCEMethods, "S256") {
		return nil, errors.New("the authorization server does not declare PKCE with S256, which MCP requires")
	}
	if err := a.fence.check(ctx, a.AuthorizationURL); err != nil {
		return nil, fmt.Errorf("the authorization endpoint: %w", err)
	}
	flow := &codeFlow{authority: a, redirectURL: cmp.Or(s.RedirectURL, defaultRedirectURL), state: rand.Text(), verifier: oauth2.GenerateVerifier()}
	prompt := s.Prompt
	if prompt == nil {
		l, err := flow.listen(ctx, want.Client.RedirectURL)
		if err != nil {
			return nil, fmt.Errorf("listening at UserSignIn.RedirectURL: %w", err)
		}
		defer l.Close()
		prompt = func(ctx context.Context, authURL string) (string, error) { return flow.await(ctx, l, s.Open, authURL) }
	}
	client, err := a.identify(ctx, flow.redirectURL, want.Client)
	if err != nil {
		return nil, err
	}

	timeout := cmp.Or(s.Timeout, defaultSignInTimeout)
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	redirected, err := prompt(waiting, flow.authURL(client.ID, want.Scopes))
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
	return a.issue(context.WithoutCancel(ctx), record{Client: client, Scopes: want.Scopes}, grantCode, url.Values{
		"code": {code}, "code_verifier": {flow.verifier}, "redirect_uri": {flow.redirectURL},
	})
}

// A codeFlow is one sign-in.
type codeFlow struct {
	*authority
	redirectURL, state, verifier string
}

func (f *codeFlow) authURL(clientID string, scopes []string) string {
	config := oauth2.Config{ClientID: clientID, RedirectURL: f.redirectURL, Scopes: scopes}
	config.Endpoint.AuthURL = f.AuthorizationURL
	opts := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(f.verifier), oauth2.SetAuthURLParam("resource", f.resource)}
	// On its own, this scope would take the place of the server's default ones.
	if len(scopes) > 0 && slices.Contains(f.ScopesSupported, scopeOffline) {
		config.Scopes = union(scopes, []string{scopeOffline})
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

// Standard output may be carrying a protocol.
var quietBrowser = sync.OnceFunc(func() { browser.Stdout = os.Stderr })

// OpenBrowser shows an https URL, or an http one on loopback, in the user's browser.
func OpenBrowser(ctx context.Context, address string) error {
	u, err := parseSecureURL(address)
	if err != nil {
		return err
	}
	quietBrowser()
	// Some launchers return only when the browser quits, so this one goroutine
	// may outlive the call.
	launched := make(chan error, 1)
	go func() { launched <- browser.OpenURL(u.String()) }()
	select {
	case err := <-launched:
		if err != nil {
			return fmt.Errorf("%w, and no browser could be opened: %w", ErrSignInRequired, err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// listen opens the port for the user's browser (RFC 8252), and puts it in the
// redirect URL. If any port will do, it prefers the one that was registered before.
func (f *codeFlow) listen(ctx context.Context, registered string) (l net.Listener, err error) {
	u, _ := url.Parse(f.redirectURL) // checked by NewTransport
	ports := []string{cmp.Or(u.Port(), "0")}
	if before, err := url.Parse(registered); err == nil && u.Port() == "" {
		ports = []string{before.Port(), "0"}
	}
	for _, port := range ports {
		if l, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(u.Hostname(), port)); err == nil {
			_, port, _ = net.SplitHostPort(l.Addr().String())
			u.Host = net.JoinHostPort(u.Hostname(), port)
			f.redirectURL = u.String()
			break
		}
	}
	return l, err
}

// await opens authURL and returns the URL that the browser comes back to.
func (f *codeFlow) await(ctx context.Context, l net.Listener, open func(context.Context, string) error, authURL string) (string, error) {
	if open == nil {
		open = OpenBrowser
	}
	redirected := make(chan string, 1)
	server := &http.Server{Handler: f.landingPage(redirected), ReadTimeout: fetchTimeout, WriteTimeout: fetchTimeout}
	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer server.Close()
	defer cancel(nil)
	running.Go(func() { cancel(server.Serve(l)) })
	running.Go(func() {
		if err := open(ctx, authURL); err != nil {
			cancel(err)
		}
	})
	select {
	case address := <-redirected:
		return address, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (f *codeFlow) landingPage(redirected chan<- string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// Any page or program can reach this port. Its requests must not end the sign-in.
		if !f.answers(r.URL.Query()) {
			http.Error(w, "This is not the sign-in that the application is waiting for.", http.StatusBadRequest)
			return
		}
		page := "You are signed in. You can close this window.\n"
		if _, err := f.code(r.URL.String()); err != nil {
			page = "The sign-in failed. The application will tell you why.\n"
		}
		// The whole page leaves before the server is closed.
		w.Header().Set("Content-Length", fmt.Sprint(len(page)))
		_, _ = io.WriteString(w, page) // the code is good even if the browser has gone
		_ = http.NewResponseController(w).Flush()
		select {
		case redirected <- r.URL.String():
		default: // a reload
		}
	}
}
