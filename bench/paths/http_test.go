package paths

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/go-chi/httprate"

	tl "github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
)

// A response keeps its header and status, and drops its body.
type response struct {
	header http.Header
	status int
	_      [64]byte // This keeps the callers' responses off each other's cache lines.
}

func (r *response) Header() http.Header         { return r.header }
func (r *response) Write(p []byte) (int, error) { return len(p), nil }
func (r *response) WriteHeader(status int)      { r.status = status }

func overHTTP(name string, wrap func(tb testing.TB, next http.Handler) http.Handler) side {
	return side{name, func(tb testing.TB, tenants []string) func() job {
		handler := wrap(tb, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
		return func() job {
			var requests []*http.Request
			for _, tenant := range tenants {
				requests = append(requests, httptest.NewRequestWithContext(tl.ContextWithTenant(tb.Context(), tenant), http.MethodGet, "/v1/search", nil))
			}
			w := &response{header: http.Header{}}
			return func(i int) bool {
				clear(w.header)
				handler.ServeHTTP(w, requests[i%len(requests)])
				return w.status == http.StatusOK && len(w.header) == 3
			}
		}
	}}
}

func ourHTTP(text string) side {
	return overHTTP("ours", func(tb testing.TB, next http.Handler) http.Handler {
		return httplimit.Middleware(limiter(tb, text))(next)
	})
}

func viaHTTPRate(limit int) side {
	return overHTTP("httprate", func(_ testing.TB, next http.Handler) http.Handler {
		l, counts := httprate.NewRateLimiter(limit, time.Hour), counters()
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			tenant, _ := tl.TenantFromContext(r.Context())
			if counts.find(tenant).count(!l.RespondOnLimit(w, r, tenant)) {
				next.ServeHTTP(w, r)
			}
		})
	})
}

// stockHTTPLimiter sets the headers, and reports whether a request may go on. It refuses with a fixed JSON body.
func stockHTTPLimiter(limit int) func(http.ResponseWriter, *http.Request) bool {
	tenants, limitText := buckets(limit, time.Hour), strconv.Itoa(limit)
	body := []byte(`{"code":8,"message":"rate limit exceeded"}`)
	return func(w http.ResponseWriter, r *http.Request) bool {
		s, ok := decideBucket(r.Context(), tenants)
		w.Header().Set("X-Ratelimit-Limit", limitText)
		w.Header().Set("X-Ratelimit-Remaining", s.remaining)
		w.Header().Set("X-Ratelimit-Reset", s.reset)
		if ok {
			return true
		}
		w.Header().Set("Retry-After", s.retryAfter())
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusTooManyRequests)
		_, _ = w.Write(body)
		return false
	}
}

func stockHTTP(limit int) side {
	return overHTTP("x/time/rate", func(_ testing.TB, next http.Handler) http.Handler {
		admits := stockHTTPLimiter(limit)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if admits(w, r) {
				next.ServeHTTP(w, r)
			}
		})
	})
}

var onlyHTTPHeaders = overHTTP("floor", func(_ testing.TB, next http.Handler) http.Handler {
	value := []string{"1"}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = value, value, value
		next.ServeHTTP(w, r)
	})
})
