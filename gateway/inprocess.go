package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// An Option configures [InProcess].
type Option func(*inProcess)

// WithMethodFunc names the RPC that a request is for, as in
// "/shop.v1.Search/Query"; [runtime.HTTPPattern] gives the route that matched.
// By default a request has no method, so it meets no rule, cost or exemption
// that names one.
func WithMethodFunc(f func(*http.Request) string) Option {
	return func(p *inProcess) { p.method = f }
}

// InProcess limits a mux whose services are registered with
// RegisterXxxHandlerServer, which skips every interceptor. Authenticate in an
// HTTP middleware that runs before it and calls [tenantlimit.ContextWithTenant].
//
// The routes of [runtime.WithHealthzEndpoint] and [runtime.WithHealthEndpointAt]
// are not limited. Give InProcess after any [runtime.WithMiddlewares], since a
// later middleware hides from it which routes those are.
//
// Do not use it on a mux that dials a limited server: each call would be
// charged twice.
func InProcess(limiter *tenantlimit.Limiter, opts ...Option) runtime.ServeMuxOption {
	return func(mux *runtime.ServeMux) {
		p := &inProcess{limiter: limiter, mux: mux, method: func(*http.Request) string { return "" }}
		for _, opt := range opts {
			opt(p)
		}
		runtime.WithMiddlewares(exceptHealth(p.limit))(mux)
	}
}

type inProcess struct {
	limiter *tenantlimit.Limiter
	mux     *runtime.ServeMux
	method  func(*http.Request) string
}

func (p *inProcess) limit(next runtime.HandlerFunc) runtime.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request, params map[string]string) {
		ctx := r.Context()
		d, release, err := p.limiter.Admit(ctx, p.limiter.Identify(asRPC(r), p.method(r), nil))
		defer release()
		setHeaders(w.Header(), p.limiter.Metadata(d))
		if d.Allowed {
			next(w, r, params)
			return
		}
		refusal := d.Err()
		if err != nil {
			refusal = status.FromContextError(err).Err()
		}
		_, marshaler := runtime.MarshalerForRequest(p.mux, r)
		runtime.HTTPError(runtime.NewServerMetadataContext(ctx, runtime.ServerMetadata{}), p.mux, marshaler, w, r, refusal)
	}
}

// ErrorHandler gives the limiter's headers to a refusal that a handler returns,
// as from [tenantlimit.Decision.Err], on a mux that is registered in process. A
// mux that dials its server does not need it. next writes the response, and may
// be [runtime.DefaultHTTPErrorHandler].
func ErrorHandler(limiter *tenantlimit.Limiter, next runtime.ErrorHandlerFunc) runtime.ErrorHandlerFunc {
	return func(ctx context.Context, mux *runtime.ServeMux, m runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error) {
		if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
			d, _ := tenantlimit.FromError(refusal)
			setHeaders(w.Header(), limiter.Metadata(d))
		}
		next(ctx, mux, m, w, r, err)
	}
}
