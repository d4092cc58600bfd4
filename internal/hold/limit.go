package hold

import (
	"context"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

// deadlineMargin is the least time that a refusal is given to reach its caller.
const deadlineMargin = 50 * time.Millisecond

var grpcTimeoutUnits = strings.NewReplacer("H", "h", "M", "m", "S", "s", "m", "ms", "u", "us", "n", "ns")

// Limit returns how long a call can be held without harm, up to longest. r is nil for an RPC.
func Limit(ctx context.Context, r *http.Request, longest time.Duration) time.Duration {
	within := func(timeout time.Duration) { longest = min(longest, timeout/2, timeout-deadlineMargin) }
	if deadline, ok := ctx.Deadline(); ok {
		within(time.Until(deadline))
	}
	if server := httpServer(ctx); server != nil && server.WriteTimeout > 0 {
		within(server.WriteTimeout)
	}
	if r == nil {
		return longest
	}
	// The handlers of grpc-gateway and connect have not yet made these into deadlines.
	grpcTimeout := grpcTimeoutUnits.Replace(r.Header.Get("Grpc-Timeout"))
	connectTimeout := r.Header.Get("Connect-Timeout-Ms") + "ms"
	for _, header := range []string{grpcTimeout, connectTimeout} {
		if timeout, err := time.ParseDuration(header); err == nil {
			within(timeout)
		}
	}
	return longest
}

// httpServer returns nil unless net/http is serving the call.
func httpServer(ctx context.Context) *http.Server {
	server, _ := ctx.Value(http.ServerContextKey).(*http.Server)
	return server
}

// shutdowns has a flag for each http.Server, since a function given to RegisterOnShutdown cannot be taken back.
var shutdowns sync.Map

// shutdownOf returns a flag that is set when the call's server shuts down. grpc-go's own server gives no such sign.
func shutdownOf(ctx context.Context) *atomic.Bool {
	flag := new(atomic.Bool)
	server := httpServer(ctx)
	if server == nil {
		return flag
	}
	key := weak.Make(server)
	if known, found := shutdowns.LoadOrStore(key, flag); found {
		return known.(*atomic.Bool)
	}
	server.RegisterOnShutdown(func() { flag.Store(true) })
	runtime.AddCleanup(server, func(key weak.Pointer[http.Server]) { shutdowns.Delete(key) }, key)
	return flag
}
