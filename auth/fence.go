package auth

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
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
	localName = regexp.MustCompile(`(?i)(^|\.)localhost\.?$`)
	// A browser or a proxy may take 0x7f.1, or letters outside ASCII, for an address that DNS never shows us.
	disguisedName = regexp.MustCompile(`(?i)[^ -~]|(^|\.)(\d+|0x[\da-f]*)\.?$`)
)

// hostZone is what a host's spelling alone tells of its zone.
func hostZone(host string) zone {
	ip, err := netip.ParseAddr(host)
	if ip = ip.Unmap().WithZone(""); nat64.Contains(ip) {
		ip = netip.AddrFrom4([4]byte(ip.AsSlice()[12:]))
	}
	switch {
	case ip.IsLoopback(), localName.MatchString(host):
		return zoneLoopback
	case err != nil && !disguisedName.MatchString(host):
		return zonePublic
	case !ip.IsGlobalUnicast(), thisHost.Contains(ip):
		return zoneForbidden
	case ip.IsPrivate(), slices.ContainsFunc(internalRanges, func(p netip.Prefix) bool { return p.Contains(ip) }):
		return zonePrivate
	}
	return zonePublic
}

// onConnect returns a context under which seen learns where req is really going,
// before any of it is sent. If a proxy makes the connection, there is no telling.
func onConnect(ctx context.Context, base *http.Transport, req *http.Request, seen func(zone, net.Conn)) context.Context {
	if base.Proxy != nil {
		if proxy, _ := base.Proxy(req); proxy != nil { // an error fails the request itself
			return ctx
		}
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		host, _, _ := net.SplitHostPort(info.Conn.RemoteAddr().String())
		seen(hostZone(host), info.Conn)
	}})
}

// A fence is the RoundTripper for URLs that a server named.
type fence struct {
	base    *http.Transport
	reach   zone     // the innermost zone that is allowed
	trusted []string // origins that the user named, which may lie anywhere
}

func (f fence) allow(u *url.URL, z zone) error {
	if z <= f.reach || slices.Contains(f.trusted, origin(u)) {
		return nil
	}
	return fmt.Errorf("%w: %.300q is at an internal address that this server may not send the client to; "+
		"if it is your authorization server, set TransportOptions.Issuer", ErrUnsafeURL, bareURL(u))
}

// check judges a URL by its spelling and by what DNS says, without connecting.
func (f fence) check(ctx context.Context, address string) error {
	u, err := parseSecureURL(address)
	if err != nil {
		return err
	}
	z := hostZone(u.Hostname())
	ips, _ := net.DefaultResolver.LookupHost(ctx, u.Hostname()) // a proxy may know the name
	for _, ip := range ips {
		z = max(z, hostZone(ip))
	}
	return f.allow(u, z)
}

// RoundTrip also judges the connection, since DNS may answer otherwise the second time.
func (f fence) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := f.check(req.Context(), req.URL.String()); err != nil {
		return nil, abandon(req, err)
	}
	ctx, refuse := context.WithCancelCause(req.Context()) // ends with the client's timeout at the latest
	resp, err := f.base.RoundTrip(req.WithContext(onConnect(ctx, f.base, req, func(z zone, conn net.Conn) {
		if err := f.allow(req.URL, z); err != nil {
			refuse(err)
			conn.Close()
		}
	})))
	if err != nil {
		refuse(err)
		return nil, context.Cause(ctx)
	}
	return resp, nil
}
