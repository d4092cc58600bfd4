package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func statusOf(t *testing.T, mux http.Handler, method, target string, header ...string) int {
	r, w := httptest.NewRequestWithContext(t.Context(), method, target, http.NoBody), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	mux.ServeHTTP(w, r)
	return w.Code
}

func emptyReply(http.ResponseWriter, *http.Request, map[string]string) {}

func TestInProcessNeverLimitsHealth(t *testing.T) {
	l := harness.New(t, `default: {limit: 3, window: 1h}`)
	client := grpc_health_v1.NewHealthClient(harness.Serve(t, l.Limiter).Dial())
	limit := gateway.InProcess(l.Limiter, gateway.WithHealthPaths("/healthz", "/ops/ready"))
	healthz, ready := runtime.WithHealthzEndpoint(client), runtime.WithHealthEndpointAt(client, "/ops/ready")
	addedLater := runtime.NewServeMux(limit)
	healthz(addedLater)
	ready(addedLater)

	for name, mux := range map[string]*runtime.ServeMux{
		"limiter first":      runtime.NewServeMux(limit, healthz, ready),
		"limiter last":       runtime.NewServeMux(healthz, ready, limit),
		"another middleware": runtime.NewServeMux(gateway.ServeMuxOption(), limit, healthz, ready),
		"added later":        addedLater,
	} {
		for range 5 {
			assert.Equal(t, http.StatusOK, statusOf(t, mux, http.MethodGet, "/healthz"), name)
			assert.Equal(t, http.StatusOK, statusOf(t, mux, http.MethodGet, "/ops/ready"), name)
		}
	}
	byDefault := runtime.NewServeMux(gateway.InProcess(l.Limiter), gateway.ServeMuxOption(), healthz)
	for range 5 {
		assert.Equal(t, http.StatusOK, statusOf(t, byDefault, http.MethodGet, "/healthz?service="))
	}
	assert.Empty(t, l.Metric("ratelimit.decisions"), "no probe was charged")
}

func TestNoOtherRouteSharesHealthsExemption(t *testing.T) {
	l := harness.New(t, `default: {limit: 0, window: 1h}`)
	client := grpc_health_v1.NewHealthClient(harness.Serve(t, l.Limiter).Dial())
	ownOption := func(mux *runtime.ServeMux) {
		require.NoError(t, mux.HandlePath(http.MethodGet, "/healthz", emptyReply))
	}
	limit := gateway.InProcess(l.Limiter, gateway.WithHealthPaths("/ready", "/files/ready"))
	mux := runtime.NewServeMux(limit, runtime.WithHealthEndpointAt(client, "/ready"), ownOption)
	require.NoError(t, mux.HandlePath(http.MethodPost, "/ready", emptyReply))
	require.NoError(t, mux.HandlePath(http.MethodGet, "/files/{name=**}", emptyReply))
	require.NoError(t, mux.HandlePath(http.MethodGet, "/grpc.health.v1.Health/Check", emptyReply))

	assert.Equal(t, http.StatusOK, statusOf(t, mux, http.MethodGet, "/ready"))
	for _, target := range []string{
		"/healthz", "/files/ready", "/files/../ready", "/files/%2e%2e%2fready", "/files/a?/ready", "/grpc.health.v1.Health/Check",
	} {
		assert.Equal(t, http.StatusTooManyRequests, statusOf(t, mux, http.MethodGet, target), target)
	}
	assert.Equal(t, http.StatusTooManyRequests, statusOf(t, mux, http.MethodPost, "/ready"))
	assert.Equal(t, http.StatusTooManyRequests, statusOf(t, mux, http.MethodPost, "/ready", "X-HTTP-Method-Override", "GET"))
}
