package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

func TestAFloodsRefusalsAreHeld(t *testing.T) {
	for _, dials := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, "default: {limit: 0, window: 1m}\nrefusals: {hold: 1s, shared: 1}")
			var mux *runtime.ServeMux
			if dials {
				mux = runtime.NewServeMux(gateway.ServeMuxOption())
				require.NoError(t, testpb.RegisterEchoHandler(t.Context(), mux, harness.ServeInBubble(t, l.Limiter).Dial(gateway.DialOptions()...)))
			} else {
				mux = runtime.NewServeMux(gateway.InProcess(l.Limiter))
				require.NoError(t, testpb.RegisterEchoHandlerServer(t.Context(), mux, new(harness.Echo)))
			}

			start := time.Now()
			var w *httptest.ResponseRecorder
			for range 11 {
				w = httptest.NewRecorder()
				mux.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/test.v1.Echo/Unary", strings.NewReader("{}")))
			}
			assert.Equal(t, time.Second, time.Since(start))
			assert.Equal(t, http.StatusTooManyRequests, w.Code)
			assert.Equal(t, "59", w.Header().Get("Retry-After"))
		})
	}
}
