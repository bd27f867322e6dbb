package auth

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
)

// A zone says how far inside the user's network an address lies. A server may
// send the client to its own zone and outwards, never further in.
type zone int32

const (
	zonePublic zone = iota
	zonePrivate
	zoneLoopback
	zoneForbidden // link-local, where clouds keep their credentials, and what is no host at all
)

var (
	nat64    = netip.MustParsePrefix("64:ff9b::/96")
	thisHost = netip.MustParsePrefix("0.0.0.0/8")
	// Ranges that netip calls global, but that are not routed on the internet.
	internalRanges = []netip.Prefix{
		netip.MustParsePrefix("100.64.0.0/10"),
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("240.0.0.0/4"),
		netip.MustParsePrefix("64:ff9b:1::/48"),
		netip.MustParsePrefix("fec0::/10"),
	}
)

func addrZone(ip netip.Addr) zone {
	ip = ip.Unmap().WithZone("")
	if nat64.Contains(ip) {
		ip = netip.AddrFrom4([4]byte(ip.AsSlice()[12:]))
	}
	switch {
	case ip.IsLoopback():
		return zoneLoopback
	case !ip.IsGlobalUnicast(), thisHost.Contains(ip):
		return zoneForbidden
	case ip.IsPrivate():
		return zonePrivate
	}
	for _, internal := range internalRanges {
		if internal.Contains(ip) {
			return zonePrivate
		}
	}
	return zonePublic
}

// hostZone is what a host's spelling alone tells of its zone.
func hostZone(host string) zone {
	if ip, err := netip.ParseAddr(host); err == nil {
		return addrZone(ip)
	}
	if strings.EqualFold(host, "localhost") {
		return zoneLoopback
	}
	return zonePublic
}

// peerZone is the zone of a socket's host:port.
func peerZone(address string) zone {
	host, _, _ := net.SplitHostPort(address)
	return hostZone(host)
}

// A fence is the RoundTripper for URLs that a server named.
type fence struct {
	base    *http.Transport
	reach   zone   // the innermost zone that is allowed
	trusted string // an origin that the user named, which may lie anywhere
}

func (f *fence) allow(u *url.URL, z zone) error {
	if z <= f.reach || origin(u) == f.trusted {
		return nil
	}
	return fmt.Errorf("%w: %.300q is at an internal address that this server may not send the client to; "+
		"if it is your authorization server, set TransportOptions.Issuer", ErrUnsafeURL, bareURL(u))
}

// check judges a URL by its spelling.
func (f *fence) check(address string) error {
	u, err := parseSecureURL(address)
	if err != nil {
		return err
	}
	return f.allow(u, hostZone(u.Hostname()))
}

func (f *fence) RoundTrip(req *http.Request) (*http.Response, error) {
	err := f.check(req.URL.String())
	proxied := usesProxy(f.base, req)
	if err == nil && proxied {
		err = f.checkResolved(req.Context(), req.URL)
	}
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	// A connection of its own, so that the address is judged for this very request.
	once := f.base.Clone()
	once.DisableKeepAlives = true
	if !proxied {
		once.DialContext = f.dialer(req.URL, once.DialContext)
		if once.DialTLSContext != nil {
			once.DialTLSContext = f.dialer(req.URL, once.DialTLSContext)
		}
	}
	return once.RoundTrip(req)
}

// checkResolved is the best that can be done when a proxy makes the connection.
// A name that only the proxy can resolve is left to the proxy.
func (f *fence) checkResolved(ctx context.Context, u *url.URL) error {
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	for _, ip := range ips {
		if err := f.allow(u, addrZone(ip)); err != nil {
			return err
		}
	}
	return nil
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// dialer judges the address that is really connected to, whatever DNS said before.
func (f *fence) dialer(u *url.URL, dial dialFunc) dialFunc {
	if dial == nil {
		return (&net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
			return f.allow(u, peerZone(address))
		}}).DialContext
	}
	// The user's dialer shows the address only once it has connected.
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if err := f.allow(u, peerZone(conn.RemoteAddr().String())); err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
}

func usesProxy(base *http.Transport, req *http.Request) bool {
	if base.Proxy == nil {
		return false
	}
	proxy, _ := base.Proxy(req) // an error fails the request itself
	return proxy != nil
}
