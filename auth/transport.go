package auth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// One request is sent at most this often, and leads to at most this many step-ups.
const (
	maxSends   = 8
	maxStepUps = 2
)

// TransportOptions configures a [Transport].
type TransportOptions struct {
	// Client is who the application is to the authorization server. If it has
	// neither ID nor MetadataURL, the application registers dynamically.
	Client Client
	// Grant is how tokens are obtained. The default is a zero [UserSignIn].
	Grant Grant
	// Issuer is the only authorization server to use for this MCP server. It is
	// required with Client.ID and [WorkloadIdentity]; without it the MCP server
	// could have those credentials sent anywhere. It may lie on a private
	// network, and it settles the matter when the MCP server advertises the
	// issuer under another spelling than the issuer's metadata has.
	Issuer string
	// Scopes are asked for in addition to those that the server names.
	Scopes []string
	// Store keeps a user's tokens between runs; by default they are kept in
	// memory. Grants that need no user do not use it.
	Store Store
	// Base makes the connections, to the MCP server and the authorization
	// server. The default honours the proxy variables of the environment.
	Base *http.Transport
}

// A Transport is an [http.RoundTripper] that authorizes one user's requests to
// one MCP server. Requests to other origins, and those that already have an
// Authorization header, pass through untouched. Its own failures are an [*Error].
type Transport struct {
	server   *url.URL
	opts     TransportOptions
	ownsBase bool

	current atomic.Pointer[credential] // nil until the store has been read
	nonce   atomic.Pointer[string]     // the server's latest for DPoP
	zone    atomic.Pointer[zone]       // where the server is, once it has been reached

	mu     sync.Mutex
	flight *flight
	closed bool

	// The last grant that ran to its end. Only flights touch these.
	asked   []string
	askedAt time.Time
}

// A credential is the token that requests carry for now, or the lack of one.
type credential struct {
	*record
	id        string
	authority *authority // nil until a challenge has led to discovery
	minted    bool       // issued to this Transport, not found in the store
}

func newCredential(r *record, a *authority, minted bool) *credential {
	c := &credential{record: r, authority: a, minted: minted}
	if r.AccessToken != "" {
		c.id = rand.Text()
	}
	return c
}

// NewTransport returns a transport for the MCP server at serverURL. It contacts
// nobody, and costs next to nothing if that server never asks for a token.
func NewTransport(serverURL string, opts *TransportOptions) (*Transport, error) {
	server, err := url.Parse(serverURL)
	if err != nil || server.Host == "" {
		return nil, errors.New("auth: the server's URL is not an absolute URL")
	}
	t := &Transport{server: server}
	if opts != nil {
		t.opts = *opts
	}
	if t.opts.Grant == nil {
		t.opts.Grant = &UserSignIn{}
	}
	if err := t.opts.check(); err != nil {
		return nil, fmt.Errorf("auth: %w", err)
	}
	if t.opts.Store == nil || !t.opts.Grant.needsUser() {
		t.opts.Store = &memoryStore{}
	}
	if t.ownsBase = t.opts.Base == nil; t.ownsBase {
		t.opts.Base = &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			ForceAttemptHTTP2:   true,
			MaxIdleConnsPerHost: 100,
			IdleConnTimeout:     90 * time.Second,
			TLSHandshakeTimeout: 10 * time.Second,
		}
	}
	return t, nil
}

func (o *TransportOptions) check() error {
	if o.Issuer != "" {
		if _, err := parseSecureURL(o.Issuer); err != nil {
			return fmt.Errorf("TransportOptions.Issuer: %w", err)
		}
	} else if o.Client.ID != "" {
		return errors.New("Client.ID needs TransportOptions.Issuer, the authorization server that it is registered at")
	}
	if err := o.Client.check(); err != nil {
		return err
	}
	return o.Grant.check(o)
}

// Client returns an HTTP client that sends its requests through t.
func (t *Transport) Client() *http.Client { return &http.Client{Transport: t} }

// AuthorizationContext changes whenever requests begin to carry another token,
// which may be another user's. A cache keeps private results apart by it.
func (t *Transport) AuthorizationContext() string {
	if c := t.current.Load(); c != nil {
		return c.id
	}
	return ""
}

// RoundTrip sends req with the current token. If the server asks for a token or
// a better one, it obtains that and sends req again, which needs req.GetBody.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if origin(req.URL) != origin(t.server) || req.Header.Get("Authorization") != "" {
		return t.opts.Base.RoundTrip(req)
	}
	cred, err := t.credential(req.Context())
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, t.wrap(err)
	}
	var call attempts
	for {
		resp, err := t.send(req, cred, call.sends > 0)
		if err != nil {
			return nil, err
		}
		r := refusalIn(resp)
		if r == nil || req.GetBody == nil && req.Body != nil && req.Body != http.NoBody {
			return resp, nil
		}
		resp.Body.Close()
		if cred, err = t.answer(req.Context(), &call, cred, r); err != nil {
			return nil, t.wrap(err)
		}
	}
}

func (t *Transport) wrap(err error) error { return &Error{Server: bareURL(t.server), Err: err} }

// attempts is what has been tried for one request.
type attempts struct {
	sends, stepUps int
	renewed        bool
}

// answer returns the credential with which to try again after a refusal.
func (t *Transport) answer(ctx context.Context, call *attempts, used *credential, r *refusal) (*credential, error) {
	call.sends++
	r.stepUp = r.stepUp && used.AccessToken != ""
	if r.stepUp {
		call.stepUps++
	}
	spent := call.sends >= maxSends
	switch {
	case r.stepUp && (spent || call.stepUps > maxStepUps || len(r.scopes) == 0):
		return nil, scopeError(r.scopes)
	case r.wantsNonce && used.DPoPBound && !spent:
		return used, nil // send has noted the nonce
	case spent, !r.stepUp && call.renewed && used.minted && used == t.current.Load():
		return nil, fmt.Errorf("%w: %.300q", ErrTokenRefused, redact(r.description, used.AccessToken))
	}
	call.renewed = true
	return t.renew(ctx, used, r)
}

func scopeError(scopes []string) error {
	return fmt.Errorf("%w: the server wants %.300q, which was not granted", ErrInsufficientScope, strings.Join(scopes, " "))
}

// send sends a copy of req that carries cred.
func (t *Transport) send(req *http.Request, cred *credential, again bool) (*http.Response, error) {
	out := req.Clone(t.locate(req))
	if out.Header == nil {
		out.Header = http.Header{}
	}
	err := t.present(out, cred)
	if err == nil && again && req.GetBody != nil {
		out.Body, err = req.GetBody()
	}
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, t.wrap(err)
	}
	resp, err := t.opts.Base.RoundTrip(out)
	if err != nil {
		return nil, err
	}
	// Whoever follows a redirect or logs the response must not find the token there.
	resp.Request = req
	if nonce := resp.Header[headerNonce]; len(nonce) > 0 {
		t.nonce.Store(&nonce[0])
	}
	return resp, nil
}

func (t *Transport) present(req *http.Request, cred *credential) error {
	switch {
	case cred.DPoPBound:
		var nonce string
		if latest := t.nonce.Load(); latest != nil {
			nonce = *latest
		}
		req.Header.Set("Authorization", "DPoP "+cred.AccessToken)
		return addProof(req, cred.DPoPKey, nonce, cred.AccessToken)
	case cred.AccessToken != "":
		req.Header.Set("Authorization", "Bearer "+cred.AccessToken)
	}
	return nil
}

// locate returns a context under which req notes the server's zone, if that is
// not known yet. It is taken from the connection, since DNS may answer otherwise
// the next time, and only the first: over TLS, that one was really the server.
func (t *Transport) locate(req *http.Request) context.Context {
	if t.zone.Load() != nil {
		return req.Context()
	}
	proxied := usesProxy(t.opts.Base, req)
	return httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		z := hostZone(t.server.Hostname())
		if z == zonePublic && !proxied {
			// A name that leads to loopback is as likely a tunnel to a stranger.
			z = min(peerZone(info.Conn.RemoteAddr().String()), zonePrivate)
		}
		t.zone.CompareAndSwap(nil, new(min(z, zoneLoopback)))
	}})
}

// credential returns what a new request should carry.
func (t *Transport) credential(ctx context.Context) (*credential, error) {
	cred := t.current.Load()
	if cred == nil {
		stored, err := t.restore(ctx)
		if err != nil {
			return nil, err
		}
		t.current.CompareAndSwap(nil, newCredential(stored, nil, false))
		return t.current.Load(), nil
	}
	silent := cred.RefreshToken != "" || !t.opts.Grant.needsUser()
	if !passed(cred.RenewAt) || cred.authority == nil || !silent {
		return cred, nil // if it has expired, the server's challenge will say what to do
	}
	renewed, err := t.renew(ctx, cred, nil)
	if err != nil && !passed(cred.Expiry) && t.current.Load() == cred {
		return cred, nil
	}
	return renewed, err
}

// key names a record of this client.
func (t *Transport) key(issuer, resource string) StoreKey {
	return StoreKey{Issuer: issuer, Resource: resource, ClientID: t.opts.Client.ID}
}

// linkKey names the record that leads from the server's URL to its tokens.
func (t *Transport) linkKey() StoreKey { return t.key("", bareURL(t.server)) }

// restore returns the record that this server last used, or an empty one.
func (t *Transport) restore(ctx context.Context) (*record, error) {
	link, err := loadRecord(ctx, t.opts.Store, t.linkKey())
	if err != nil {
		return nil, err
	}
	if link.Issuer == "" || t.opts.Issuer != "" && t.opts.Issuer != link.Issuer {
		return &record{}, nil
	}
	return loadRecord(ctx, t.opts.Store, t.key(link.Issuer, link.Resource))
}

// SignOut forgets the tokens for this server, here and in the store. It does
// not revoke them at the authorization server.
func (t *Transport) SignOut(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ground()
	t.asked = nil
	last := t.current.Swap(newCredential(&record{}, nil, false))
	keys := []StoreKey{t.linkKey()}
	if last != nil && last.Issuer != "" {
		keys = append(keys, t.key(last.Issuer, last.Resource))
	}
	data, err := t.opts.Store.Load(ctx, t.linkKey())
	if link, damage := decodeRecord(data); damage == nil && link.Issuer != "" {
		keys = append(keys, t.key(link.Issuer, link.Resource))
	}
	for _, key := range keys {
		err = errors.Join(err, putRecord(ctx, t.opts.Store, key, nil))
	}
	return err
}

// Close abandons a sign-in that is under way, and waits until a refresh has
// been saved. A program should call it before it exits.
func (t *Transport) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.ground()
	if t.ownsBase {
		t.opts.Base.CloseIdleConnections()
	}
	return nil
}
