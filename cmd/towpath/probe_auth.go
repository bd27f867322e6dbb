package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/towpath-mcp/towpath/auth"
	"github.com/towpath-mcp/towpath/client"
	"github.com/towpath-mcp/towpath/streamablehttp"
)

// probeAuth comes as a stranger, with none of the user's headers or tokens.
func (p *prober) probeAuth(ctx context.Context, address string) {
	err := p.listTools(ctx, address, http.DefaultTransport)
	refusal, ok := errors.AsType[*streamablehttp.StatusError](err)
	if err == nil {
		p.Auth = "not needed to list tools"
	}
	if !ok || !unauthorized(err) {
		return
	}
	challenge := strings.Join(refusal.Header.Values("WWW-Authenticate"), ", ")
	p.Auth = strings.TrimSpace("required: " + refusal.Error() + " " + challenge)

	if !strings.Contains(challenge, "resource_metadata") && !p.hasWellKnownMetadata(ctx, address) {
		err = errors.New("it has no protected resource metadata")
	} else {
		err = p.discoverSignIn(ctx, address)
	}
	if err != nil {
		p.found(advice, "auth", "hosts cannot sign in by themselves: "+p.explain(err),
			"unless it takes only API keys, answer 401 with a WWW-Authenticate header whose resource_metadata names an authorization server")
	}
}

func (p *prober) listTools(ctx context.Context, address string, via http.RoundTripper) (listing error) {
	t := &streamablehttp.Transport{URL: address, HTTPClient: p.httpClient(via)}
	err := p.try(ctx, t, "", func(ctx context.Context, c *client.Client) { _, listing = offered(c.Tools(ctx)) })
	return errors.Join(err, listing)
}

// discoverSignIn goes as far as a host would before it opens the browser.
func (p *prober) discoverSignIn(ctx context.Context, address string) error {
	t, err := auth.NewTransport(address, &auth.TransportOptions{Issuer: p.issuer, Grant: auth.UserSignIn{NonInteractive: true}})
	if err != nil {
		return err
	}
	defer t.Close()
	if err := p.listTools(ctx, address, t); !errors.Is(err, auth.ErrSignInRequired) {
		return err
	}
	return nil
}

func (p *prober) hasWellKnownMetadata(ctx context.Context, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	server, _ := url.Parse(address) // it has answered
	for _, path := range []string{server.Path, ""} {
		document := url.URL{Scheme: server.Scheme, Host: server.Host, Path: "/.well-known/oauth-protected-resource" + path}
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, document.String(), nil) // the URL is valid
		// A bare round trip, since a redirect could lead anywhere.
		if res, err := p.httpClient(http.DefaultTransport).Transport.RoundTrip(req); err == nil {
			if res.Body.Close(); res.StatusCode == http.StatusOK {
				return true
			}
		}
	}
	return false
}
