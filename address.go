package tenantlimit

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// address returns the caller's address, or the zero one if it is unknown.
//
// Each proxy appends the address that it saw to x-forwarded-for, after whatever
// the client claimed. So the list is read from the right, for as long as the
// party that wrote an entry is trusted.
func (l *Limiter) address(ctx context.Context, p *peer.Peer) netip.Addr {
	address := peerAddress(p)
	if !l.trusts(address) {
		return address
	}
	for _, hops := range slices.Backward(metadata.ValueFromIncomingContext(ctx, "x-forwarded-for")) {
		for hops != "" && l.trusts(address) {
			comma := strings.LastIndexByte(hops, ',')
			address, hops = parseAddress(strings.TrimSpace(hops[comma+1:])), hops[:max(comma, 0)]
		}
	}
	return address
}

func (l *Limiter) trusts(a netip.Addr) bool {
	return slices.ContainsFunc(l.options.trustedProxies, func(p netip.Prefix) bool { return p.Contains(a) })
}

func peerAddress(p *peer.Peer) netip.Addr {
	if p == nil || p.Addr == nil {
		return netip.Addr{}
	}
	if tcp, ok := p.Addr.(*net.TCPAddr); ok {
		a, _ := netip.AddrFromSlice(tcp.IP)
		return a.Unmap()
	}
	return parseAddress(p.Addr.String())
}

// parseAddress reads an address with or without a port.
func parseAddress(s string) netip.Addr {
	a, err := netip.ParseAddr(s)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(s)
		a = withPort.Addr()
	}
	return a.Unmap().WithZone("")
}
