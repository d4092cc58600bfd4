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
