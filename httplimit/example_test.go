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
