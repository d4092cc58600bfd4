package paths

// This file has the path of a call that comes through a proxy.

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	tl "github.com/tenantlimit/tenantlimit"
)

// proxies has the peer of every call that callContext makes.
var proxies = netip.MustParsePrefix("192.0.2.0/24")

// viaProxy gives each call the metadata that a proxy would send, with a client's address for each tenant.
func viaProxy(u unary) side {
	return inProcessWith(u, func(tenant int) metadata.MD {
		client := netip.AddrFrom4([4]byte{198, 18, 0, byte(tenant)})
		return metadata.Pairs(
			":authority", "api.example", "content-type", "application/grpc", "user-agent", "grpc-go", "authorization", "token",
			"x-request-id", "1", "x-forwarded-proto", "https", "x-forwarded-for", "203.0.113.7, "+client.String())
	})
}

// ourUnaryBehindProxy has a hold, and so also notes whose calls each connection carries.
var ourUnaryBehindProxy = ourUnary(perAddress+"\nrefusals: {hold: 1s}", tl.WithTrustedProxies(proxies), tl.WithoutHeaders())

// middlewareBehindProxy does less than we do: it reads one hop of one header, and holds no refusal.
var middlewareBehindProxy = unary{"grpc-middleware", func(testing.TB) grpc.UnaryServerInterceptor {
	decide := stockAddresses()
	return ratelimit.UnaryServerInterceptor(limitFunc(func(ctx context.Context) error {
		p, _ := peer.FromContext(ctx)
		address := p.Addr.(*net.TCPAddr).AddrPort().Addr().Unmap()
		if values := metadata.ValueFromIncomingContext(ctx, "x-forwarded-for"); len(values) > 0 && proxies.Contains(address) {
			hops := values[len(values)-1]
			address = must(netip.ParseAddr(strings.TrimSpace(hops[strings.LastIndexByte(hops, ',')+1:])))
		}
		if tenant, _ := tl.TenantFromContext(ctx); !decide(tenant, address) {
			return errLimited
		}
		return nil
	}))
}}
