package gateway

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/tenantlimit/tenantlimit/internal/address"
)

// asRPC returns r's context with what a gRPC server would know of the caller.
func asRPC(r *http.Request) context.Context {
	caller := new(peer.Peer)
	if remote := address.OfRemote(r.RemoteAddr); remote.IsValid() {
		caller.Addr = &net.TCPAddr{IP: remote.AsSlice()}
	}
	if r.TLS != nil {
		caller.AuthInfo = credentials.TLSInfo{State: *r.TLS}
	}
	forwarded := metadata.MD{}
	for _, header := range address.Headers {
		if values := r.Header[header.HTTP]; len(values) > 0 {
			forwarded[header.GRPC] = values
		}
	}
	return metadata.NewIncomingContext(peer.NewContext(r.Context(), caller), forwarded)
}

// exposeAddress edits r, which must be a copy, so that grpc-gateway passes its
// addresses on. The gateway sends only X-Forwarded-For, followed by RemoteAddr if
// that has a port. Without RemoteAddr, a client's own claim would come last, and
// the server would believe it.
func exposeAddress(r *http.Request) {
	remote := address.OfRemote(r.RemoteAddr)
	if !remote.IsValid() {
		return
	}
	if _, _, err := net.SplitHostPort(r.RemoteAddr); err != nil {
		r.RemoteAddr = netip.AddrPortFrom(remote, 0).String()
	}
	if len(r.Header.Values("X-Forwarded-For")) > 0 {
		return
	}
	var hops []string
	for hop := range address.Hops(address.InRequest(r)) {
		if hop.IsValid() {
			hops = append(hops, hop.String())
		} else {
			hops = append(hops, "unknown")
		}
	}
	if len(hops) > 0 {
		slices.Reverse(hops)
		r.Header = r.Header.Clone()
		r.Header.Set("X-Forwarded-For", strings.Join(hops, ", "))
	}
}
