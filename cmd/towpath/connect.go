package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
	"github.com/towpath-mcp/towpath/mcp"
)

// connect reaches the target on the user's behalf. The client is closed at exit.
func (a *app) connect(ctx context.Context, t config.Server, u *user) (*client.Client, error) {
	if err := a.equip(t, a.interactive); err != nil {
		return nil, err
	}
	opts, err := a.userOptions(u)
	if err != nil {
		return nil, err
	}
	c, err := client.Connect(ctx, t, opts)
	if err != nil {
		return nil, connectionError(err)
	}
	a.atExit(func() { _ = c.Close() }) // the work is done
	return c, nil
}

// connectionError keeps a refusal to connect apart from that of a request.
func connectionError(err error) error {
	if unauthorized(err) {
		return &exitError{exitUnauthorized, err}
	}
	return &exitError{exitConnection, err}
}

// clientOptions are those of every connection.
func (a *app) clientOptions() *client.Options {
	return &client.Options{
		Info:      mcp.Implementation{Name: "towpath", Version: version()},
		Revision:  mcp.Revision(a.revision),
		Logger:    a.log,
		CacheSize: -1,
		Timeout:   -1, // --timeout is the only limit
	}
}

// equip gives a target its sign-in, its trace, and a place for a child's stderr.
func (a *app) equip(t config.Server, maySignIn bool) error {
	a.learnSecrets(t)
	if t.HTTP != nil {
		signedIn, err := a.authorizer(t.HTTP.URL, maySignIn)
		t.HTTP.HTTPClient = a.httpClient(signedIn)
		return err
	}
	if !a.quiet {
		stderr := &lineWriter{emit: func(line string) { a.notef("%s", a.secrets.hideKnown(line)) }}
		a.atExit(stderr.flush)
		t.Stdio.Stderr = stderr
	}
	if a.trace {
		t.Stdio.Trace = func(sent bool, line []byte) { a.traceLine(sent, shorten(string(line), maxShownLine)) }
	}
	return nil
}

func (a *app) httpClient(next http.RoundTripper) *http.Client {
	if a.trace {
		next = a.traceHTTP(next)
	}
	return &http.Client{Transport: next}
}

// learnSecrets records the credentials that a target is given, since a server may repeat them.
func (a *app) learnSecrets(target config.Server) {
	if t := target.Stdio; t != nil {
		for _, setting := range slices.Concat(os.Environ(), t.Env, t.Args) {
			name, value, _ := strings.Cut(setting, "=")
			a.secrets.addNamed(name, value)
		}
		for i, arg := range t.Args {
			if flag := t.Args[max(i-1, 0)]; i > 0 && strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") {
				a.secrets.addNamed(flag, arg)
			} else {
				a.secrets.addNamed("", arg)
			}
		}
	}
	if t := target.HTTP; t != nil {
		for name, values := range t.Header {
			for _, value := range values {
				a.secrets.addNamed(name, value)
			}
		}
		if u, err := url.Parse(t.URL); err == nil {
			for name, values := range u.Query() {
				a.secrets.addNamed(name, values[0])
			}
		}
		a.secrets.addNamed("", t.URL)
	}
}

// showLog prints a server's log message.
func (a *app) showLog(_ context.Context, m mcp.LogMessage) {
	text := string(m.Data)
	_ = json.Unmarshal(m.Data, &text) // a string is shown bare
	if !a.quiet {
		a.notef("[%s] %s", oneLine(strings.TrimSpace(string(m.Level)+" "+m.Logger)), a.secrets.hideKnown(text))
	}
}
