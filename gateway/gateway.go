// Package gateway gives grpc-gateway's responses the limiter's headers:
// Retry-After on a 429, and X-RateLimit-Limit, -Remaining and -Reset.
//
// For a gateway that dials its server, use both halves:
//
//	mux := runtime.NewServeMux(gateway.ServeMuxOption())
//	conn, err := grpc.NewClient(addr, append(gateway.DialOptions(), creds)...)
//
// They leave the mux's error handlers and header matchers to you. A gateway
// registered with RegisterXxxHandlerServer runs no interceptor: see [InProcess].
package gateway

import (
	"context"
	"net/http"
	"sync"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// ServeMuxOption lets a connection made with [DialOptions] reach the headers of
// each HTTP response. It also sees that the server gets the client's address in
// x-forwarded-for, however the request carried it.
func ServeMuxOption() runtime.ServeMuxOption {
	return runtime.WithMiddlewares(func(next runtime.HandlerFunc) runtime.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request, params map[string]string) {
			resp := &response{header: w.Header()}
			defer resp.finish()
			r = r.WithContext(context.WithValue(r.Context(), responseKey{}, resp))
			exposeAddress(r)
			next(w, r, params)
		}
	})
}

type responseKey struct{}

// A response guards an HTTP response's headers. A handler may make several RPCs
// at once with its context, or one that outlives it.
type response struct {
	mu sync.Mutex
	// header is nil once the handler has returned.
	header http.Header
}

func (r *response) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.header = nil
}

var headerKeys = []string{wire.RetryAfter, wire.Limit, wire.Remaining, wire.Reset, wire.Admitted}

func (r *response) set(md metadata.MD) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range headerKeys {
		if values := md[key]; len(values) > 0 && r.header != nil {
			r.header.Set(key, values[0])
		}
	}
}

// strip removes what the gateway would otherwise send again under a prefix.
func strip(md metadata.MD) {
	for _, key := range headerKeys {
		delete(md, key)
	}
	delete(md, wire.Pushback)
	// With "TE: trailers" these raw bytes become an HTTP trailer, which Go's
	// HTTP/1.1 client cannot parse. The body has the same details.
	delete(md, "grpc-status-details-bin")
}
