// Package address finds out where a call comes from.
package address

import (
	"context"
	"iter"
	"net"
	"net/http"
	"net/netip"
	"net/textproto"
	"slices"
	"strings"

	"google.golang.org/grpc/peer"
)

// OfCaller returns the address of an RPC's caller, or the zero one if it is unknown.
func OfCaller(ctx context.Context, p *peer.Peer, proxies []netip.Prefix) netip.Addr {
	return behind(proxies, ofPeer(p), inCall(ctx))
}

// OfRequest is OfCaller for an HTTP request.
func OfRequest(r *http.Request, proxies []netip.Prefix) netip.Addr {
	return behind(proxies, OfRemote(r.RemoteAddr), InRequest(r))
}

// OfRemote reads a request's RemoteAddr, which is an address and a port unless a middleware has changed it.
func OfRemote(remoteAddr string) netip.Addr {
	if remote, err := netip.ParseAddrPort(remoteAddr); err == nil {
		return remote.Addr().Unmap().WithZone("")
	}
	return Parse(remoteAddr)
}

// behind returns the address of the client behind a peer that may be a proxy.
//
// Each proxy appends the address that it saw, after whatever the client claimed.
// So the list is read from the right, for as long as the party that wrote an
// entry is trusted.
func behind(proxies []netip.Prefix, address netip.Addr, valuesOf Lookup) netip.Addr {
	if !trusts(proxies, address) {
		return address
	}
	for address = range Hops(valuesOf) {
		if !trusts(proxies, address) {
			break
		}
	}
	return address
}

// Hops returns the addresses that a call's headers list, the last first. An entry that
// cannot be read keeps its place as the zero address, so that the one before it gains no trust.
func Hops(valuesOf Lookup) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		for _, header := range Headers {
			values := valuesOf(header)
			for _, hops := range slices.Backward(values) {
				for hops != "" {
					var hop string
					hops, hop = cutLast(hops, ',')
					// RFC 9110 has a recipient ignore a list's empty elements.
					if hop != "" && !yield(parseHop(header, hop)) {
						return
					}
				}
			}
			if len(values) > 0 {
				return
			}
		}
	}
}

// cutLast cuts the last element from a list, at a separator that is not in a quoted string. Going
// backwards, it reads what a proxy appended in the same way whatever the client put before it.
func cutLast(list string, separator byte) (rest, last string) {
	quoted := false
	for i := len(list) - 1; i >= 0; i-- {
		switch {
		case list[i] == separator && !quoted:
			return list[:i], textproto.TrimString(list[i+1:])
		case list[i] == '"':
			// The quote that opens a string never follows a backslash, and any inside it does.
			quoted = !quoted || strings.HasSuffix(list[:i], `\`)
		}
	}
	return "", textproto.TrimString(list)
}

// trusts also takes an IPv4 range that is written as IPv6.
func trusts(proxies []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(proxies, func(p netip.Prefix) bool {
		return p.Contains(a) || a.Is4() && p.Addr().Is4In6() && p.Contains(netip.AddrFrom16(a.As16()))
	})
}

func ofPeer(p *peer.Peer) netip.Addr {
	if p == nil || p.Addr == nil {
		return netip.Addr{}
	}
	if tcp, ok := p.Addr.(*net.TCPAddr); ok {
		a, _ := netip.AddrFromSlice(tcp.IP)
		return a.Unmap()
	}
	return Parse(p.Addr.String())
}

// parseHop reads one entry of a header. In Forwarded, that is such as
// for="[2001:db8::1]:443";proto=https.
func parseHop(header Header, hop string) (a netip.Addr) {
	if header != forwarded {
		return Parse(hop)
	}
	for hop != "" {
		var pair string
		hop, pair = cutLast(hop, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
			a = Parse(strings.ReplaceAll(value, `\`, ""))
		}
	}
	return a
}

// Parse reads an address with or without a port, brackets, a zone or quotes. It
// returns the zero address for anything else.
func Parse(s string) netip.Addr {
	s = strings.Trim(s, " \t\"")
	// Most hops have no port, and SplitHostPort would allocate an error to say so.
	if mayHavePort := strings.Count(s, ":") == 1 || strings.Contains(s, "]:"); mayHavePort {
		if host, _, err := net.SplitHostPort(s); err == nil {
			s = host
		}
	}
	a, _ := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
	return a.Unmap().WithZone("")
}
