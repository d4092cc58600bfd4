package proxy_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/examples/proxy"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestAClientGetsOneValueOfEachHeaderAndItIsOurs(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("hints") {
			w.WriteHeader(http.StatusEarlyHints)
		}
		if r.URL.Query().Has("limits") {
			for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
				w.Header().Set(name, "7")
			}
		}
		if r.URL.Query().Has("fail") {
			panic(http.ErrAbortHandler)
		}
	}))
	defer upstream.Close()
	target, err := url.Parse(upstream.URL)
	require.NoError(t, err)

	for query, status := range map[string]int{"": 200, "limits": 200, "hints": 200, "hints&limits": 200, "hints&fail": 502} {
		t.Run(query, func(t *testing.T) {
			l := harness.New(t, `default: {limit: 50, window: 1h}`)
			server := httptest.NewServer(httplimit.Middleware(l.Limiter)(proxy.To(target)))
			defer server.Close()
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/?"+query, nil)
			require.NoError(t, err)
			response, err := server.Client().Do(request)
			require.NoError(t, err)
			defer response.Body.Close()

			assert.Equal(t, status, response.StatusCode)
			assert.Equal(t, []string{"50"}, response.Header.Values("X-RateLimit-Limit"))
			assert.Equal(t, []string{"49"}, response.Header.Values("X-RateLimit-Remaining"))
			assert.Len(t, response.Header.Values("X-RateLimit-Reset"), 1)
		})
	}
}
