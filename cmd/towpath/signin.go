package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/config"
)

// authorizer returns what answers a server's challenges, with the stored tokens.
func (a *app) authorizer(serverURL string, maySignIn bool) (*auth.Transport, error) {
	if a.clientID != "" && a.issuer == "" {
		return nil, usagef("--client-id needs --issuer, so that no server can have the credentials sent elsewhere")
	}
	opts := &auth.TransportOptions{
		Client: auth.Client{Name: "towpath", ID: a.clientID},
		Issuer: a.issuer, Scopes: a.scopes,
		Grant: auth.UserSignIn{Open: a.openSignIn, NonInteractive: !maySignIn},
	}
	if a.clientID != "" {
		opts.Client.Secret = os.Getenv("TOWPATH_CLIENT_SECRET")
	}
	if dir, err := tokenDir(); err == nil { // with no home, tokens last for this run
		opts.Store = auth.NewFileStore(dir)
	}
	t, err := auth.NewTransport(serverURL, opts)
	if err != nil {
		return nil, &exitError{exitUsage, err}
	}
	a.atExit(func() { _ = t.Close() }) // it only waits
	return t, nil
}

func tokenDir() (string, error) {
	if dir := os.Getenv("TOWPATH_TOKEN_DIR"); dir != "" {
		return dir, nil
	}
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "towpath", "tokens"), err
}

func (a *app) openSignIn(ctx context.Context, address string) error {
	a.notef("Sign in at %s", address)
	a.browse(ctx, address)
	return nil
}

// browse opens a page whose address the user has been shown, and so can open by hand.
func (a *app) browse(ctx context.Context, address string) {
	var err error
	if browser := os.Getenv("BROWSER"); browser == "" {
		err = auth.OpenBrowser(ctx, address)
	} else if cmd := exec.Command(browser, address); cmd.Start() == nil {
		go cmd.Wait() //nolint:errcheck // a browser may outlive us
	} else {
		err = errors.New("$BROWSER did not start")
	}
	if err != nil && ctx.Err() == nil {
		a.notef("Open that address yourself: %v", err)
	}
}

var errNotRemote = usagef("only a target that is a URL has a sign-in")

func (a *app) loginCommand() *cobra.Command {
	return &cobra.Command{
		Use: "login TARGET", Short: "Sign in to a server, and store the tokens",
		ValidArgsFunction: a.complete(nil),
		RunE: a.withTarget(0, 0, func(ctx context.Context, t config.Server, _ []string) error {
			if t.HTTP == nil {
				return errNotRemote
			}
			if len(a.scopes) > 0 { // a stored token would be taken as it is
				if err := a.signOut(ctx, t, nil); err != nil {
					return err
				}
			}
			if err := a.equip(t, true); err != nil {
				return err
			}
			c, err := client.Connect(ctx, t, a.clientOptions())
			if err != nil {
				return connectionError(err)
			}
			defer c.Close()
			if c.Capabilities().Tools != nil { // some servers let anyone connect
				if _, err := client.Collect(c.Tools(ctx)); err != nil {
					return err
				}
			}
			a.notef("%s lets you in", a.describeTarget(t))
			return nil
		}),
	}
}

func (a *app) logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout TARGET", Short: "Forget the stored tokens for a server",
		ValidArgsFunction: a.complete(nil),
		RunE:              a.withTarget(0, 0, a.signOut),
	}
}

func (a *app) signOut(ctx context.Context, t config.Server, _ []string) error {
	if t.HTTP == nil {
		return errNotRemote
	}
	signedIn, err := a.authorizer(t.HTTP.URL, false)
	if err != nil {
		return err
	}
	return signedIn.SignOut(ctx)
}
