package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// An Option configures [InProcess].
type Option func(*inProcess)

// WithMethodFunc names the RPC that a request is for, as in
// "/shop.v1.Search/Query"; [runtime.HTTPPattern] gives the route that matched.
// Go by that route rather than by the request's verb, since the mux may give a form-encoded POST to a GET route.
// By default a request has no method, so it meets no rule, cost or exemption
// that names one. [InProcess] logs a warning if the policy then has such a rule or cost.
func WithMethodFunc(f func(*http.Request) string) Option {
	return func(p *inProcess) { p.method = f }
}

// InProcess limits a mux whose services are registered with
// RegisterXxxHandlerServer, which skips every interceptor. Authenticate in an
// HTTP middleware that runs before it and calls [tenantlimit.ContextWithTenant].
//
// The route GET /healthz, as of [runtime.WithHealthzEndpoint], is not limited.
// Name any other health route with [WithHealthPaths].
//
// Do not use it on a mux that dials a limited server: each call would be
// charged twice.
func InProcess(limiter *tenantlimit.Limiter, opts ...Option) runtime.ServeMuxOption {
	return func(mux *runtime.ServeMux) {
		p := &inProcess{healthPaths: []string{healthzPath}}
		for _, opt := range opts {
			opt(p)
		}
		if p.method == nil {
			p.method = func(*http.Request) string { return "" }
			warnOfNamedMethods(engine.Of(limiter))
		}
		// The limiter's callbacks are shown what they would see of an RPC.
		identify := func(r *http.Request, method string) tenantlimit.Call { return limiter.Identify(asRPC(r), method, nil) }
		p.middleware = httplimit.Middleware(limiter,
			httplimit.WithMethodFunc(p.method),
			httplimit.WithIdentifyFunc(identify),
			httplimit.WithRefusalFunc(newRefuser(mux).refuse))
		runtime.WithMiddlewares(p.limit)(mux)
	}
}

// warnOfNamedMethods logs if the policy has a rule or a cost that a request with no method cannot meet.
func warnOfNamedMethods(e *engine.Engine) {
	for _, pattern := range e.Policy().Methods.Patterns() {
		if len(pattern.Method.Patterns) > 0 || pattern.Method.Cost > 0 {
			e.Logger().Warn("tenantlimit: the policy names methods, but gateway.InProcess cannot tell a request's; give it gateway.WithMethodFunc",
				"pattern", pattern.Text)
			return
		}
	}
}

type inProcess struct {
	method      func(*http.Request) string
	healthPaths []string
	middleware  func(http.Handler) http.Handler
}

func (p *inProcess) limit(next runtime.HandlerFunc) runtime.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request, params map[string]string) {
		if p.isHealth(r) {
			next(w, r, params)
			return
		}
		p.middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next(w, r, params) })).ServeHTTP(w, r)
	}
}

// ErrorHandler gives the limiter's headers to a refusal that a handler returns,
// as from [tenantlimit.Decision.Err], on a mux that is registered in process. A
// mux that dials its server does not need it. next writes the response, and may
// be [runtime.DefaultHTTPErrorHandler].
func ErrorHandler(limiter *tenantlimit.Limiter, next runtime.ErrorHandlerFunc) runtime.ErrorHandlerFunc {
	return func(ctx context.Context, mux *runtime.ServeMux, m runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error) {
		refusal, ok := errors.AsType[*wire.Refusal](err)
		// InProcess has given its own refusals their headers, from waits that were not rounded.
		hasHeaders := ok && refusal.Announced && w.Header().Get(wire.HTTPRetryAfter) != ""
		if ok && !hasHeaders {
			d, _ := tenantlimit.FromError(refusal)
			limiter.SetHeaders(w.Header(), d)
		}
		next(ctx, mux, m, w, r, err)
	}
}
