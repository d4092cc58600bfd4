// Package taplimit refuses a flood of gRPC calls on their headers alone, before a
// goroutine is started or a request is read. It is for floods that a delayed refusal (the policy's hold)
// cannot slow down, such as those from clients that ignore replies.
//
// A tap is a grpc-go hook that sees a call's headers before they are authenticated. So this tap decides
// nothing itself. When the interceptor refuses a call for being over a budget, the tap repeats that refusal
// for up to 500 ms, to calls on the same connection with the same method and headers. It keeps only a keyed
// hash of the method and headers.
//
// grpc-go calls its tap experimental, and lets it send a status but no trailers. An early refusal
// has the usual code, message and details, but no retry-after or pushback. So a client's automatic
// retries, and the calls of grpc-gateway and package pace, are left to the interceptor. Before 1.79, grpc-go
// drops the details too. Before 1.86, calls with deadlines over 30 s are left to the interceptor.
package taplimit

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// An Option configures [Handle].
type Option func(*handle)

// WithHeadersOnly promises that the function given to [tenantlimit.WithCallFunc] does not
// read its req. If the limiter has such a function and this option is not given, the tap refuses no unary
// call.
func WithHeadersOnly() Option { return func(h *handle) { h.headersOnly = true } }

// Handle returns the tap to give to [grpc.InTapHandle]. The server needs the limiter's interceptors too,
// earlier in the chain than those of any other limiter. A server has only one tap: if you have your own, call
// this from it, and return the context that this returns. It has no effect under ServeHTTP.
//
// credential names the header that your authentication reads, such as "authorization". With "" it is
// the client's certificate. Calls that lack it are never refused early. Do not use a tap if your
// authentication takes the tenant from the request, or from a tracing header.
//
// The limiter's observers and decision function are called for each early refusal, with a context that is not
// authenticated. The whole connection waits until they return.
func Handle(l *tenantlimit.Limiter, credential string, opts ...Option) tap.ServerInHandle {
	h := &handle{key: wire.TapKey{Limiter: l}, credential: strings.ToLower(credential), memory: newMemory()}
	for _, opt := range opts {
		opt(h)
	}
	return h.tap
}

type handle struct {
	key         wire.TapKey
	credential  string
	headersOnly bool
	memory      *memory
}

func (h *handle) tap(ctx context.Context, info *tap.Info) (context.Context, error) {
	conn, ok := peer.FromContext(ctx)
	if !ok || !h.hasCredential(conn, info) || needsTrailer(info) || wouldLeak(ctx) {
		return ctx, nil
	}
	if repeat := h.memory.find(conn, info); repeat != nil {
		if err := repeat(ctx); err != nil {
			return ctx, err
		}
	}
	return &tappedCall{ctx, h, conn, info}, nil
}

func (h *handle) hasCredential(conn *peer.Peer, info *tap.Info) bool {
	if h.credential != "" {
		return len(info.Header[h.credential]) > 0
	}
	tls, _ := conn.AuthInfo.(credentials.TLSInfo)
	return len(tls.State.PeerCertificates) > 0
}

// needsTrailer reports whether the caller is known to take its wait from the trailer: it is a retry policy, a gateway or a pacer.
func needsTrailer(info *tap.Info) bool {
	return len(info.Header["grpc-previous-rpc-attempts"]) > 0 || len(info.Header["x-forwarded-host"]) > 0 || len(info.Header[wire.Paced]) > 0
}

// keepsContexts is set for the releases of grpc-go that keep a refused call's context until its deadline.
var keepsContexts = func() bool {
	var major, minor int
	_, _ = fmt.Sscanf(grpc.Version, "%d.%d", &major, &minor) // A version that cannot be read counts as old.
	return major <= 1 && minor < 86
}()

// wouldLeak reports whether refusing the call here would let its caller pin memory for long.
func wouldLeak(ctx context.Context) bool {
	const longest = 30 * time.Second
	deadline, ok := ctx.Deadline()
	return keepsContexts && ok && time.Until(deadline) > longest
}

// A tappedCall is the context of a call that the tap let through, by which the interceptor tells it of a refusal.
type tappedCall struct {
	context.Context
	handle *handle
	conn   *peer.Peer
	info   *tap.Info
}

func (c *tappedCall) Value(key any) any {
	if key == c.handle.key {
		return c
	}
	return c.Context.Value(key)
}

// Remember implements [wire.Tap].
func (c *tappedCall) Remember(r wire.Repeatable) {
	if c.handle.headersOnly || !r.SawRequest {
		c.handle.memory.add(c.conn, c.info, r)
	}
}
