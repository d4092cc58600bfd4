package gateway

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/tenantlimit/tenantlimit/internal/address"
)

// asRPC returns r's context with what a gRPC server would know of the caller.
func asRPC(r *http.Request) context.Context {
	caller := new(peer.Peer)
	if remote := address.Parse(r.RemoteAddr); remote.IsValid() {
		caller.Addr = &net.TCPAddr{IP: remote.AsSlice()}
	}
	if r.TLS != nil {
		caller.AuthInfo = credentials.TLSInfo{State: *r.TLS}
	}
	forwarded := metadata.MD{}
	for _, header := range address.Headers {
		forwarded[header] = r.Header.Values(header)
	}
	return metadata.NewIncomingContext(peer.NewContext(r.Context(), caller), forwarded)
}

// exposeAddress edits r, which must be a copy, so that grpc-gateway passes its
// addresses on. The gateway sends only X-Forwarded-For, followed by RemoteAddr if
// that has a port. Without RemoteAddr, a client's own claim would come last, and
// the server would believe it.
func exposeAddress(r *http.Request) {
	remote := address.Parse(r.RemoteAddr)
	if !remote.IsValid() {
		return
	}
	if _, _, err := net.SplitHostPort(r.RemoteAddr); err != nil {
		r.RemoteAddr = netip.AddrPortFrom(remote, 0).String()
	}
	if len(r.Header.Values("X-Forwarded-For")) > 0 {
		return
	}
	if hops := otherHops(r.Header); len(hops) > 0 {
		r.Header = r.Header.Clone()
		r.Header.Set("X-Forwarded-For", strings.Join(hops, ", "))
	}
}

// otherHops returns the addresses in Forwarded, or else in X-Real-IP. An entry
// that cannot be read keeps its place, so that the one before it gains no trust.
func otherHops(header http.Header) (hops []string) {
	for _, name := range address.Headers[1:] {
		for _, value := range header.Values(name) {
			for entry := range strings.SplitSeq(value, ",") {
				hop := "unknown"
				if a := address.ParseHop(name, entry); a.IsValid() {
					hop = a.String()
				}
				hops = append(hops, hop)
			}
		}
		if len(hops) > 0 {
			break
		}
	}
	return hops
}
