// Package guard keeps web pages from reaching a server that did not invite
// them: it checks Origin and Host, and answers CORS for the origins allowed.
package guard

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// A Guard holds the origins and hosts that are allowed besides loopback.
type Guard struct {
	origins, hosts []string
}

// New returns a guard. Origins are such as "https://app.example.com". A host
// with no port stands for all its ports. In either list "*" allows everything.
func New(origins, hosts []string) *Guard {
	g := new(Guard)
	for _, origin := range origins {
		g.origins = append(g.origins, canonicalOrigin(origin))
	}
	for _, host := range hosts {
		g.hosts = append(g.hosts, strings.ToLower(host))
	}
	return g
}

// Check returns why r is forbidden, or nil. If r comes from an allowed origin,
// it adds the CORS headers to the response, whatever that turns out to be.
func (g *Guard) Check(response http.Header, r *http.Request) error {
	if !g.allowsHost(r.Host) && (len(g.hosts) > 0 || onLoopback(r)) {
		return fmt.Errorf("the Host %.100q is not allowed (the AllowedHosts option)", r.Host)
	}
	if len(g.origins) > 0 {
		response.Add("Vary", "Origin")
	}
	origins := r.Header["Origin"]
	switch {
	case len(origins) == 0:
		return nil
	case len(origins) > 1:
	case listed(g.origins, canonicalOrigin(origins[0])):
		allowCORS(response, r)
		return nil
	case onLoopback(r) && isLoopbackOrigin(origins[0]):
		return nil
	}
	return fmt.Errorf("the Origin %.100q is not allowed (the AllowedOrigins option)", strings.Join(origins, ", "))
}

// IsPreflight reports whether r is a browser's question about a request to come.
func IsPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

func allowCORS(h http.Header, r *http.Request) {
	h.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	h.Set("Access-Control-Expose-Headers", "Mcp-Session-Id, WWW-Authenticate, Retry-After, DPoP-Nonce")
	if !IsPreflight(r) {
		return
	}
	h.Set("Access-Control-Allow-Methods", "POST, GET, DELETE")
	h.Set("Access-Control-Max-Age", "7200")
	// Mcp-Param-* has no fixed list, and a wildcard would not cover Authorization.
	h["Access-Control-Allow-Headers"] = slices.Clone(r.Header["Access-Control-Request-Headers"])
	h.Add("Vary", "Access-Control-Request-Headers")
}

func (g *Guard) allowsHost(host string) bool {
	host = strings.ToLower(host)
	name := (&url.URL{Host: host}).Hostname()
	return isLoopbackName(name) || listed(g.hosts, name) || listed(g.hosts, host)
}

func listed(list []string, item string) bool {
	return slices.Contains(list, item) || slices.Contains(list, "*")
}

func onLoopback(r *http.Request) bool {
	addr, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ok && addr.IP.IsLoopback()
}

func isLoopbackName(name string) bool {
	if name = strings.TrimSuffix(name, "."); name == "127.0.0.1" || name == "localhost" || strings.HasSuffix(name, ".localhost") {
		return true
	}
	ip, err := netip.ParseAddr(name)
	return err == nil && ip.IsLoopback()
}

func isLoopbackOrigin(origin string) bool {
	u, err := url.Parse(strings.ToLower(origin))
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.User == nil && isLoopbackName(u.Hostname())
}

// canonicalOrigin spells an origin as browsers do.
func canonicalOrigin(origin string) string {
	origin = strings.TrimSuffix(strings.ToLower(origin), "/")
	if strings.HasPrefix(origin, "https://") {
		return strings.TrimSuffix(origin, ":443")
	}
	return strings.TrimSuffix(origin, ":80")
}
