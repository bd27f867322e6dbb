package auth

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

const tokenTypeIDJAG = "urn:ietf:params:oauth:token-type:id-jag"

// A Grant is a way to obtain tokens: [UserSignIn], [ClientCredentials],
// [WorkloadIdentity] or [EnterpriseIdentity].
type Grant interface {
	check(*TransportOptions) error
	run(context.Context, *grantRequest) (*record, error)
}

// A grantRequest is what a Grant is asked to obtain.
type grantRequest struct {
	*authority
	scopes []string
	// known is an earlier registration, if there is reason to think that it still
	// stands. A sign-in as a forgotten client ends on an error page, and never comes back.
	known registration
}

// form completes the parameters of a grant that carries its scopes itself.
func (r *grantRequest) form(grantType string, form url.Values) url.Values {
	form.Set("grant_type", grantType)
	if len(r.scopes) > 0 {
		form.Set("scope", strings.Join(r.scopes, " "))
	}
	return form
}

// redeem sends a grant as the configured client.
func (r *grantRequest) redeem(ctx context.Context, form url.Values) (*record, error) {
	client, err := r.configured()
	if err != nil {
		return nil, err
	}
	return r.issue(ctx, record{Client: client, Scopes: r.scopes}, form)
}

// ClientCredentials obtains tokens for the application itself, by Client.Secret
// or Client.Key.
type ClientCredentials struct{}

func (ClientCredentials) check(o *TransportOptions) error {
	if o.Client.Secret == "" && o.Client.Key == nil {
		return errors.New("ClientCredentials needs Client.Secret or Client.Key")
	}
	return nil
}

func (ClientCredentials) run(ctx context.Context, r *grantRequest) (*record, error) {
	return r.redeem(ctx, r.form(grantClient, url.Values{}))
}

// WorkloadIdentity obtains tokens with a JWT that the workload's platform issued
// to it, such as a Kubernetes service account token (RFC 7523). A client id is optional.
type WorkloadIdentity struct {
	// Assertion returns a current JWT whose audience is TransportOptions.Issuer.
	Assertion func(ctx context.Context) (string, error)
}

func (w WorkloadIdentity) check(o *TransportOptions) error {
	if w.Assertion == nil || o.Issuer == "" {
		return errors.New("WorkloadIdentity needs an Assertion and TransportOptions.Issuer")
	}
	return nil
}

func (w WorkloadIdentity) run(ctx context.Context, r *grantRequest) (*record, error) {
	assertion, err := w.Assertion(ctx)
	if err != nil {
		return nil, fmt.Errorf("WorkloadIdentity.Assertion: %w", err)
	}
	client, _ := r.configured() // the assertion alone may do
	return r.issue(ctx, record{Client: client, Scopes: r.scopes}, r.form(grantJWT, url.Values{"assertion": {assertion}}))
}

// EnterpriseIdentity obtains tokens for a user who is signed in to the
// application through their organization's identity provider. That provider
// decides, by trading the user's ID token for a grant (an ID-JAG) that the MCP
// server's authorization server accepts. The user is asked nothing.
type EnterpriseIdentity struct {
	// Issuer is the identity provider.
	Issuer string
	// Client is the application's pre-registered identity at that provider.
	Client Client
	// IDToken returns the user's current ID token.
	IDToken func(ctx context.Context) (string, error)
}

func (e EnterpriseIdentity) check(*TransportOptions) error {
	if e.Issuer == "" || e.IDToken == nil || e.Client.ID == "" {
		return errors.New("EnterpriseIdentity needs an Issuer, an IDToken and a Client.ID")
	}
	return e.Client.check()
}

// run trades the ID token for an ID-JAG (RFC 8693), and that for an access token.
func (e EnterpriseIdentity) run(ctx context.Context, r *grantRequest) (*record, error) {
	idToken, err := e.IDToken(ctx)
	if err != nil {
		return nil, fmt.Errorf("EnterpriseIdentity.IDToken: %w", err)
	}
	// The user named this provider, so it may lie on their own network.
	idp := &authority{client: &e.Client, fence: fence{base: r.fence.base, reach: zoneLoopback}}
	if idp.issuerMetadata, err = discoverIssuer(ctx, idp.fence, e.Issuer, e.Issuer); err != nil {
		return nil, fmt.Errorf("EnterpriseIdentity.Issuer: %w", err)
	}
	jag, err := idp.requestToken(ctx, registration{ID: e.Client.ID}, nil, r.form(grantExchange, url.Values{
		"requested_token_type": {tokenTypeIDJAG}, "audience": {r.Issuer}, "resource": {r.resource},
		"subject_token_type": {"urn:ietf:params:oauth:token-type:id_token"}, "subject_token": {idToken},
	}))
	if err != nil {
		return nil, fmt.Errorf("asking the identity provider %s for an ID-JAG: %w", e.Issuer, err)
	}
	// Any other token is for the provider's own services, and must not be passed on.
	if jag.Extra("issued_token_type") != tokenTypeIDJAG {
		return nil, fmt.Errorf("the identity provider %s issued a token that is not an ID-JAG", e.Issuer)
	}
	return r.redeem(ctx, r.form(grantJWT, url.Values{"assertion": {jag.AccessToken}}))
}
