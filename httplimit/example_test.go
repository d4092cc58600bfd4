package httplimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func ExampleMiddleware() {
	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{
		Budget: policy.PerMinute(600),
		Rules:  []policy.Rule{{Name: "files", Methods: []string{"/v1/files/*"}, Budget: policy.PerHour(1)}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/files/upload", func(http.ResponseWriter, *http.Request) {})
	handler := httplimit.Middleware(limiter)(mux)

	// The middleware that authenticates goes in front, and makes a context like this.
	// CORS goes in front of both.
	ctx := tenantlimit.ContextWithTenant(context.Background(), "acme")
	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1/files/upload", nil))
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Limit"))
	}
	// Output:
	// 200 1
	// 429 1
}

func newLimiter(p policy.Policy) *tenantlimit.Limiter {
	policies, err := policy.NewSet(policy.Config{Default: p, Anonymous: policy.Policy{Budget: policy.PerMinute(20)}})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	return limiter
}

func ExampleWithVerbs() {
	limiter := newLimiter(policy.Policy{
		Budget: policy.PerMinute(600),
		Rules:  []policy.Rule{{Name: "exports", Methods: []string{"/GET/v1/export"}, Budget: policy.PerHour(1)}},
	})
	defer limiter.Close()
	handler := httplimit.Middleware(limiter, httplimit.WithVerbs())(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	ctx := tenantlimit.ContextWithTenant(context.Background(), "acme")
	for _, verb := range []string{http.MethodGet, http.MethodHead, http.MethodDelete} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, verb, "/v1/export", nil))
		fmt.Println(verb, w.Code)
	}
	// Output:
	// GET 200
	// HEAD 429
	// DELETE 200
}

// CORS goes outside the limiter. A preflight has no credentials, so inside it would spend the
// anonymous budget, here 20 a minute. A browser also hides a 429 that lacks the CORS headers.
func ExampleMiddleware_cors() {
	limiter := newLimiter(policy.Policy{Budget: policy.PerMinute(600)})
	defer limiter.Close()
	cors := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Access-Control-Allow-Origin", "https://app.example")
			if r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "" {
				w.Header().Set("Access-Control-Allow-Headers", "Authorization")
				return
			}
			w.Header().Set("Access-Control-Expose-Headers", "Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset")
			next.ServeHTTP(w, r)
		})
	}
	handler := cors(httplimit.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))

	preflight := httptest.NewRequestWithContext(context.Background(), http.MethodOptions, "/v1/files", nil)
	preflight.Header.Set("Access-Control-Request-Method", http.MethodGet)
	fetch := httptest.NewRequestWithContext(tenantlimit.ContextWithTenant(context.Background(), "acme"), http.MethodGet, "/v1/files", nil)
	statuses := map[int]int{}
	for range 50 {
		for _, r := range []*http.Request{preflight, fetch} {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, r)
			statuses[w.Code]++
		}
	}
	fmt.Println(statuses)
	// Output: map[200:100]
}
