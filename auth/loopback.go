package auth

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/pkg/browser"
)

const defaultRedirectURL = "http://127.0.0.1/callback"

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

// A redirectListener receives the user's browser on loopback (RFC 8252).
type redirectListener struct {
	net.Listener
	url *url.URL
}

// listenForRedirect listens at the configured URL. If that leaves the port open,
// it prefers the one that was registered before: not every server allows any port.
func listenForRedirect(ctx context.Context, configured, registered string) (*redirectListener, error) {
	u, err := url.Parse(cmp.Or(configured, defaultRedirectURL))
	if err != nil {
		return nil, err
	}
	ports := []string{cmp.Or(u.Port(), "0")}
	if before, err := url.Parse(registered); err == nil && u.Port() == "" && before.Port() != "" {
		ports = []string{before.Port(), "0"}
	}
	for _, port := range ports {
		var l net.Listener
		if l, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(u.Hostname(), port)); err == nil {
			_, port, _ = net.SplitHostPort(l.Addr().String())
			u.Host = net.JoinHostPort(u.Hostname(), port)
			return &redirectListener{l, u}, nil
		}
	}
	return nil, fmt.Errorf("listening at UserSignIn.RedirectURL: %w", err)
}

// wait opens authURL and returns the URL that the browser comes back to.
func (l *redirectListener) wait(ctx context.Context, open func(context.Context, string) error, authURL string, flow *codeFlow) (string, error) {
	if open == nil {
		open = OpenBrowser
	}
	redirected := make(chan string, 1)
	server := &http.Server{Handler: l.handler(flow, redirected), ReadHeaderTimeout: fetchTimeout}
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

func (l *redirectListener) handler(flow *codeFlow, redirected chan<- string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Any page or program can reach this port. Its requests must not end the sign-in.
		if r.URL.Path != cmp.Or(l.url.Path, "/") || !flow.answers(r.URL.Query()) {
			http.Error(w, "This is not the sign-in that the application is waiting for.", http.StatusBadRequest)
			return
		}
		page := "You are signed in. You can close this window.\n"
		if _, err := flow.code(r.URL.String()); err != nil {
			page = "The sign-in failed. The application will tell you why.\n"
		}
		// The whole page leaves before the server is closed.
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Content-Length", fmt.Sprint(len(page)))
		w.Header().Set("Cache-Control", "no-store")
		control := http.NewResponseController(w)
		_ = control.SetWriteDeadline(time.Now().Add(fetchTimeout))
		_, _ = io.WriteString(w, page) // the code is good even if the browser has gone
		_ = control.Flush()
		select {
		case redirected <- r.URL.String():
		default: // a reload
		}
	})
}
