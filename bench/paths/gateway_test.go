package paths

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	tl "github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// overGateway sends requests to generated gateway code. Each names its tenant in its context, and in a header for a server behind.
func overGateway(name string, newMux func(testing.TB) *runtime.ServeMux) side {
	return side{name, func(tb testing.TB, tenants []string) func() job {
		mux := newMux(tb)
		return func() job {
			var requests []*http.Request
			for _, tenant := range tenants {
				ctx := tl.ContextWithTenant(tb.Context(), tenant)
				r := httptest.NewRequestWithContext(ctx, http.MethodPost, testpb.Echo_Unary_FullMethodName, http.NoBody)
				r.Header.Set("Authorization", tenant)
				requests = append(requests, r)
			}
			w := &response{header: http.Header{}}
			return func(i int) bool {
				clear(w.header)
				w.status = http.StatusOK
				mux.ServeHTTP(w, requests[i%len(requests)])
				return w.status == http.StatusOK && len(w.header["X-Ratelimit-Remaining"]) == 1
			}
		}
	}}
}

func inProcessMux(option runtime.ServeMuxOption) *runtime.ServeMux {
	mux := runtime.NewServeMux(option)
	check(testpb.RegisterEchoHandlerServer(bg, mux, echo{}))
	return mux
}

// ourGateway calls the service directly.
func ourGateway(text string) side {
	return overGateway("ours", func(tb testing.TB) *runtime.ServeMux {
		return inProcessMux(gateway.InProcess(limiter(tb, text)))
	})
}

// stockGateway does too, with the middleware of the HTTP paths in front of each route.
func stockGateway(limit int) side {
	return overGateway("x/time/rate", func(testing.TB) *runtime.ServeMux {
		admits := stockHTTPLimiter(limit)
		return inProcessMux(runtime.WithMiddlewares(func(next runtime.HandlerFunc) runtime.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request, params map[string]string) {
				if admits(w, r) {
					next(w, r, params)
				}
			}
		}))
	})
}

func tenantFromMetadata(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	return next(tl.ContextWithTenant(ctx, metadata.ValueFromIncomingContext(ctx, "authorization")[0]), req)
}

func dialingGateway(u unary, option runtime.ServeMuxOption, dialOptions ...grpc.DialOption) side {
	return overGateway(u.name, func(tb testing.TB) *runtime.ServeMux {
		mux := runtime.NewServeMux(option)
		conn := dial(tb, serve(tb, tenantFromMetadata, u.make(tb)), dialOptions...)
		check(testpb.RegisterEchoHandler(bg, mux, conn))
		return mux
	})
}

// dialingGateways reach a limited server over loopback. The peer passes the headers on with the gateway's own matcher.
func dialingGateways() []side {
	passLimits := runtime.WithOutgoingHeaderMatcher(func(key string) (string, bool) {
		return key, strings.HasPrefix(key, "x-ratelimit-")
	})
	return []side{
		dialingGateway(ourUnary(oneBudget), gateway.ServeMuxOption(), gateway.DialOptions()...),
		dialingGateway(middleware(roomy, false), passLimits),
	}
}
