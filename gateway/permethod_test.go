package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// A spelling is one way to ask for a verb.
type spelling struct {
	verb, override string
	isForm         bool
}

var (
	plainGet = spelling{verb: "GET"}
	formPost = spelling{verb: "POST", isForm: true}

	spellings = []spelling{
		formPost, {verb: "POST", isForm: true, override: "get"}, {verb: "POST", isForm: true, override: "DELETE"},
		{verb: "POST", isForm: true, override: "POST"}, {verb: "get"}, plainGet, {verb: "POST"}, {verb: "DELETE"},
	}
)

func (s spelling) send(t *testing.T, handler http.Handler, path string) (code int) {
	ctx := tenantlimit.ContextWithTenant(t.Context(), "acme")
	r, w := httptest.NewRequestWithContext(ctx, s.verb, path, http.NoBody), httptest.NewRecorder()
	r.Header.Set("X-HTTP-Method-Override", s.override)
	if s.isForm {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	handler.ServeHTTP(w, r)
	return w.Code
}

// gatewayWithVerbs serves routes such as "GET /v1/export", and tells run of each that it runs.
func gatewayWithVerbs(t *testing.T, l *harness.Limiter, run func(route string), routes ...string) http.Handler {
	mux := runtime.NewServeMux()
	for _, route := range routes {
		verb, path, _ := strings.Cut(route, " ")
		require.NoError(t, mux.HandlePath(verb, path, func(http.ResponseWriter, *http.Request, map[string]string) { run(route) }))
	}
	return httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(mux)
}

func perMethod(budget string) string {
	return `default: {limit: 9999, window: 1h, rules: [{name: each, per: method, ` + budget + `}]}`
}

func TestNoSpellingOfAVerbGetsMoreOfAHandler(t *testing.T) {
	renamed := tenantlimit.WithCallFunc(func(_ context.Context, _ any, c *tenantlimit.Call) { c.Method += "/renamed" })
	for name, c := range map[string]struct {
		budget string
		opts   []tenantlimit.Option
	}{
		"every method":  {budget: "limit: 3, window: 1h"},
		"a period":      {budget: "limit: 3, period: year"},
		"listed verbs":  {budget: "limit: 3, window: 1h, methods: [/GET/*, /POST/v1/items, /DELETE/v1/items]"},
		"a renamed one": {budget: "limit: 3, window: 1h", opts: []tenantlimit.Option{renamed}},
	} {
		for _, first := range spellings {
			ran := map[string]int{}
			l := harness.New(t, perMethod(c.budget), c.opts...)
			routes := []string{"GET /v1/export", "POST /v1/items", "DELETE /v1/items"}
			handler := gatewayWithVerbs(t, l, func(route string) { ran[route]++ }, routes...)
			for _, s := range append([]spelling{first}, spellings...) {
				for range 5 {
					s.send(t, handler, "/v1/export")
					s.send(t, handler, "/v1/items")
				}
			}
			for _, route := range routes {
				assert.LessOrEqual(t, ran[route], 3, "%s, %s, %+v first", name, route, first)
			}
			if first == formPost || first == plainGet {
				assert.Equal(t, 3, ran["GET /v1/export"], name)
				assert.Equal(t, 3, ran["POST /v1/items"], name)
			}
		}
	}
}

func TestPlainVerbsKeepBudgetsOfTheirOwn(t *testing.T) {
	handler := gatewayWithVerbs(t, harness.New(t, perMethod("limit: 1, window: 1h")), func(string) {}, "GET /a", "POST /a")
	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		assert.Equal(t, want, plainGet.send(t, handler, "/a"))
		assert.Equal(t, want, spelling{verb: "POST"}.send(t, handler, "/a"))
	}
}

func TestAFormMeetsTheCapOfTheGet(t *testing.T) {
	var handler http.Handler
	var codes []int
	handler = gatewayWithVerbs(t, harness.New(t, perMethod("limit: 9, window: 1h, concurrency: 1")), func(string) {
		if codes == nil {
			codes = []int{}
			codes = append(codes, formPost.send(t, handler, "/a"))
		}
	}, "GET /a")
	plainGet.send(t, handler, "/a")
	assert.Equal(t, []int{http.StatusTooManyRequests}, codes)
	assert.Equal(t, http.StatusOK, formPost.send(t, handler, "/a"))
}

func TestAFormIsBilledOnce(t *testing.T) {
	for methods, part := range map[string]string{"/*": "/POST/a", "/GET/a": "/GET/a"} {
		s, err := store.NewMemory()
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
		l := harness.New(t, perMethod("limit: 9, period: year, methods: ["+methods+"]"), tenantlimit.WithStore(s))
		formPost.send(t, gatewayWithVerbs(t, l, func(string) {}, "GET /a"), "/a")

		billed := map[string]int64{}
		for row, err := range s.Rows(t.Context(), store.YearMonth{Year: s.Now().UTC().Year(), Month: time.December}, store.Year) {
			require.NoError(t, err)
			billed[row.Part] += row.Used
		}
		assert.Equal(t, map[string]int64{part: 1}, billed)
	}
}

func TestFormsPastTheBoundOnKeysShareOneBudget(t *testing.T) {
	for _, span := range []string{"window: 1h", "period: year"} {
		for _, onRedis := range []bool{false, true} {
			t.Run(fmt.Sprint(span, ", Redis ", onRedis), func(t *testing.T) {
				opts := []tenantlimit.Option{tenantlimit.WithMaxKeysPerRule(2)}
				if onRedis {
					s, err := redisstore.New(redistest.Start(t).Client(), redisstore.WithTimeout(time.Minute))
					require.NoError(t, err)
					t.Cleanup(func() { assert.NoError(t, s.Close()) })
					opts = append(opts, tenantlimit.WithStore(s))
				}
				ran := 0
				handler := gatewayWithVerbs(t, harness.New(t, perMethod("limit: 5, "+span), opts...), func(string) { ran++ }, "GET /{id}")
				for id := range 20 {
					formPost.send(t, handler, fmt.Sprint("/", id))
				}
				assert.Greater(t, ran, 1)
				assert.LessOrEqual(t, ran, 1+5, "the first path takes both keys, and the rest share a limit of 5")
			})
		}
	}
}
