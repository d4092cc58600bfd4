package address

import (
	"context"
	"net/http"
	"net/netip"

	"google.golang.org/grpc/peer"
)

// CallIsProxied reports whether an RPC comes from one of proxies, or has a header that proxies
// add. Any client can send such a header, so the answer must earn a caller no trust.
func CallIsProxied(ctx context.Context, proxies []netip.Prefix) bool {
	p, _ := peer.FromContext(ctx)
	return trusts(proxies, ofPeer(p)) || hasProxyHeader(inCall(ctx))
}

// RequestIsProxied is CallIsProxied for an HTTP request. It also takes HTTP/1.0
// for a proxy's, because nginx speaks that and adds no header unless it is told to.
func RequestIsProxied(r *http.Request, proxies []netip.Prefix) bool {
	return !r.ProtoAtLeast(1, 1) || trusts(proxies, OfRemote(r.RemoteAddr)) || hasProxyHeader(InRequest(r))
}

func hasProxyHeader(valuesOf Lookup) bool {
	for _, header := range proxyHeaders {
		if len(valuesOf(header)) > 0 {
			return true
		}
	}
	return false
}
