package tenantlimit

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
)

type tenantKey struct{}

// ContextWithTenant says whose call ctx belongs to. Call it once the caller is
// authenticated. An empty id makes the call anonymous.
func ContextWithTenant(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, tenantKey{}, id)
}

// TenantFromContext returns the id given to [ContextWithTenant].
func TenantFromContext(ctx context.Context) (id string, ok bool) {
	id, ok = ctx.Value(tenantKey{}).(string)
	return id, ok
}

// Identify returns the Call that the interceptors would admit for an RPC.
func (l *Limiter) Identify(ctx context.Context, method string, req any) Call {
	p, _ := peer.FromContext(ctx)
	c := Call{Method: method, Address: l.address(ctx, p)}
	if id, ok := TenantFromContext(ctx); ok {
		c.Tenant = id
	} else {
		l.guard(func() { c.Tenant = l.findTenant(ctx, p) })
	}
	if f := l.options.callFunc; f != nil {
		l.guard(func() {
			edited := c
			f(ctx, req, &edited)
			c = edited
		})
	}
	return c
}

func (l *Limiter) findTenant(ctx context.Context, p *peer.Peer) string {
	if f := l.options.tenantFunc; f != nil {
		if id, ok := f(ctx); ok {
			return id
		}
	}
	if f, leaf := l.options.certificateFunc, verifiedLeaf(p); f != nil && leaf != nil {
		if id, ok := f(leaf); ok {
			return id
		}
	}
	return ""
}

// verifiedLeaf does not look at PeerCertificates, where a client can put any
// certificate it likes if the server only requests one.
func verifiedLeaf(p *peer.Peer) *x509.Certificate {
	if p == nil {
		return nil
	}
	info, _ := p.AuthInfo.(credentials.TLSInfo)
	if chains := info.State.VerifiedChains; len(chains) > 0 && len(chains[0]) > 0 {
		return chains[0][0]
	}
	return nil
}

func certificateName(leaf *x509.Certificate) (string, bool) {
	switch {
	case len(leaf.URIs) > 0:
		return leaf.URIs[0].String(), true
	case len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0], true
	}
	return leaf.Subject.CommonName, true
}

// guard runs a user's callback, and counts a panic in place of passing it on.
func (l *Limiter) guard(callback func()) {
	if err := failopen.Catch(callback); err != nil {
		l.panics.Warn(l.options.logger, "tenantlimit: a callback panicked", func() []slog.Attr { return failopen.Attrs(err) })
	}
}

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
