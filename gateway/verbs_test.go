package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestAPostMeetsTheRuleOfTheVerbThatTheGatewayRuns(t *testing.T) {
	const form = "application/x-www-form-urlencoded"
	mux := runtime.NewServeMux()
	for _, route := range [][2]string{
		{"GET", "/v1/export"}, {"DELETE", "/v1/items"}, {"POST", "/v1/items"}, {"POST", "/hooks/sms"}, {"GET", "/hooks/log"},
	} {
		require.NoError(t, mux.HandlePath(route[0], route[1], func(w http.ResponseWriter, _ *http.Request, _ map[string]string) {
			w.Header().Set("Ran", route[0])
		}))
	}
	l := harness.New(t, `
default: {limit: 999, window: 1h, rules: [{name: no, methods: [/GET/v1/export, /DELETE/*, /GET/hooks/log], limit: 0}]}
exempt: [/POST/hooks/*]`)
	limited := httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(mux)

	for _, c := range []struct {
		path, contentType, override string
		runs                        string
		exempt                      bool
	}{
		{path: "/v1/export", contentType: form, runs: "GET"},
		{path: "/v1/%65xport", contentType: form, runs: "GET"},
		{path: "/v1/export", contentType: form, override: "get", runs: "GET"},
		{path: "/v1/export", contentType: form, override: "POST", runs: "GET"},
		{path: "/v1/items", contentType: form, override: "delete", runs: "DELETE"},
		{path: "/v1/items", contentType: "Application/X-WWW-Form-Urlencoded; charset=utf-8", override: "DELETE", runs: "DELETE"},
		{path: "/hooks/log", contentType: form, runs: "GET"},
		{path: "/v1/items", contentType: form, runs: "POST"},
		{path: "/v1/items", contentType: "application/json", runs: "POST"},
		{path: "/hooks/sms", contentType: form, runs: "POST", exempt: true},
	} {
		send := func(handler http.Handler) *httptest.ResponseRecorder {
			r, w := httptest.NewRequestWithContext(t.Context(), http.MethodPost, c.path, http.NoBody), httptest.NewRecorder()
			r.Header.Set("Content-Type", c.contentType)
			r.Header.Set("X-HTTP-Method-Override", c.override)
			handler.ServeHTTP(w, r)
			return w
		}
		// Older gateways take only the plainest spelling of the type for a form.
		if c.contentType == form {
			require.Equal(t, c.runs, send(mux).Header().Get("Ran"), "%+v", c)
		}
		want := http.StatusTooManyRequests
		if c.runs == http.MethodPost {
			want = http.StatusOK
		}
		got := send(limited)
		assert.Equal(t, want, got.Code, "%+v", c)
		assert.Equal(t, c.exempt, got.Header().Get("X-RateLimit-Limit") == "", "%+v", c)
	}
}
