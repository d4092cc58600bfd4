package httplimit_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// expectStatus sends requests such as "GET /v1/export".
func expectStatus(t *testing.T, handler http.Handler, want int, requests ...string) {
	t.Helper()
	for _, request := range requests {
		verb, target, _ := strings.Cut(request, " ")
		r, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil), httptest.NewRecorder()
		r.Method = verb
		handler.ServeHTTP(w, r)
		assert.Equal(t, want, w.Code, request)
	}
}

var waysToAddVerbs = map[string]httplimit.Option{
	"WithVerbs":     httplimit.WithVerbs(),
	"concatenation": httplimit.WithMethodFunc(func(r *http.Request) string { return "/" + r.Method + r.URL.Path }),
	"path.Join":     httplimit.WithMethodFunc(func(r *http.Request) string { return path.Join("/", r.Method, r.URL.Path) }),
}

func TestNoSpellingDodgesARuleOnAVerb(t *testing.T) {
	l := harness.New(t, `default: {limit: 999, window: 1h, rules: [{name: no, methods: [/GET/v1/export, /GET/v1/files/*, /DELETE/*, /PUT], limit: 0}]}`)
	for name, option := range waysToAddVerbs {
		t.Run(name, func(t *testing.T) {
			handler := httplimit.Middleware(l.Limiter, option)(ok)
			expectStatus(t, handler, http.StatusTooManyRequests,
				"GET /v1/export", "GET //v1/export", "GET /v1//export", "GET /v1/export/", "GET /x/../v1/export", "GET /../v1/export",
				"GET /v1/%65xport", "GET /v1/files/../../cheap", "DELETE /../GET/x", "DELETE /%2e%2e/GET/x", "PUT /", "PUT //")
			expectStatus(t, handler, http.StatusOK, "POST /v1/export", "GET /v1/exports", "GET /", "PUT /x")
		})
	}
	expectStatus(t, httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(ok), http.StatusTooManyRequests, "HEAD /v1/export")
}

func TestNoSpellingGainsAnotherVerbsExemption(t *testing.T) {
	l := harness.New(t, "default: {limit: 0}\nexempt: [/GET/static/*]")
	for name, option := range waysToAddVerbs {
		t.Run(name, func(t *testing.T) {
			handler := httplimit.Middleware(l.Limiter, option)(ok)
			expectStatus(t, handler, http.StatusOK, "GET /static/a.css", "GET /static/docs/", "GET /static/logo(1).png", "GET /static/a%40b")
			expectStatus(t, handler, http.StatusTooManyRequests, "POST /static/a.css", "POST /../GET/static/a.css", "GET /x/../static/a.css")
		})
	}
	expectStatus(t, httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(ok), http.StatusTooManyRequests, "GET/static /v1/export")
}

func TestAFunctionThatNamesRoutesIsAskedAboutBothReadings(t *testing.T) {
	l := harness.New(t, `default: {limit: 999, window: 1h, rules: [{name: no, methods: [/a.Files/Get, /GET/a.Files/Get], limit: 0}]}`)
	route := httplimit.WithMethodFunc(func(r *http.Request) string {
		if strings.HasPrefix(r.URL.Path, "/files/") {
			return "/a.Files/Get"
		}
		return "/a.Other/Get"
	})
	for _, opts := range [][]httplimit.Option{{route}, {route, httplimit.WithVerbs()}} {
		handler := httplimit.Middleware(l.Limiter, opts...)(ok)
		expectStatus(t, handler, http.StatusTooManyRequests, "GET /files/", "GET //files/", "GET /x/../files/a", "GET /files/../x")
		expectStatus(t, handler, http.StatusOK, "GET /files", "GET //x")
	}
}

func TestAFunctionThatReadsTheBodyAndPutsItBackLosesNothing(t *testing.T) {
	byBody := httplimit.WithMethodFunc(func(r *http.Request) string {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		return "/" + string(body)
	})
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	handler, w := httplimit.Middleware(harness.New(t, `default: {limit: 1, window: 1h}`).Limiter, byBody)(echo), httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "//rpc", strings.NewReader("search")))
	assert.Equal(t, "search", w.Body.String())
}

func TestOnlyTheRealHealthMethodsAreExempt(t *testing.T) {
	const health = "POST /grpc.health.v1.Health"
	handler := httplimit.Middleware(harness.New(t, `default: {limit: 1, window: 1h}`).Limiter)(ok)
	expectStatus(t, handler, http.StatusOK, health+"/anything")
	expectStatus(t, handler, http.StatusTooManyRequests, health+"/anything", health, health+"/Check/more", health+"/Check/", health+"//Check")
	methods := grpc_health_v1.File_grpc_health_v1_health_proto.Services().ByName("Health").Methods()
	for i := range methods.Len() {
		expectStatus(t, handler, http.StatusOK, health+"/"+string(methods.Get(i).Name()))
	}
}

func TestAPathThatEveryRouterReadsAlikeKeepsItsExemption(t *testing.T) {
	handler := httplimit.Middleware(harness.New(t, "default: {limit: 0}\nexempt: [/static/*, /logo(1).png, /a@b]").Limiter)(ok)
	expectStatus(t, handler, http.StatusOK,
		"GET /static/logo(1).png", "GET /static/[id].js", "GET /static/a%40b", "GET /static/it's!*", "GET /static/caf%c3%a9",
		"GET /static/café", "GET /static/%7Eann/", "GET /static/a%20(1).png", "GET /logo(1).png", "GET /a@b")
	expectStatus(t, handler, http.StatusTooManyRequests,
		"GET /%73tatic/a", "GET /a%40b", "GET /static/a%2Fb", "GET /static/%2e%2e/static/a", "GET /static//(1)",
		`GET /static/..\admin`, "GET /static/..%5Cadmin", "GET /static/..;/admin")
}

func TestAnExemptionWithNoVerbCoversEveryVerb(t *testing.T) {
	l := harness.New(t, "default: {limit: 0}\nexempt: [/healthz, /static/*, /GET/public/*]")
	handler := httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(ok)
	expectStatus(t, handler, http.StatusOK,
		"GET /healthz", "HEAD /healthz", "POST /healthz", "GET /static/docs/", "GET /public/a", "POST /grpc.health.v1.Health/Check")
	expectStatus(t, handler, http.StatusTooManyRequests,
		"GET /healthz/more", "GET /x/../healthz", "GET /static/../admin", "GET /static/a%2Fb", "POST /public/a", "POST /GET/public/a")
}

func TestAPatternWithNoVerbIsLoggedOnce(t *testing.T) {
	const yaml = `
default:
  limit: 999
  window: 1h
  rules: [{name: a, methods: [/v1/export, /v1/files/*, /GET/v1/items, /shop.v1.Search/*, /*], limit: 99, window: 1h}]
exempt: [/healthz]`
	l := harness.New(t, yaml)
	handler := httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(ok)
	expectStatus(t, handler, http.StatusOK, "GET /v1/items", "GET /GET/v1/items", "GET /healthz", "GET /other")
	assert.Empty(t, l.Log.Lines("has no verb"))

	expectStatus(t, handler, http.StatusOK, "GET /v1/export", "POST /v1/export", "GET /v1/files/a", "GET /v1/files/b")
	assert.Len(t, l.Log.Lines("has no verb"), 2)
	assert.Len(t, l.Log.Lines("pattern=/v1/export example=/GET/v1/export"), 1)
	assert.Len(t, l.Log.Lines("pattern=/v1/files/* example=/GET/v1/files/*"), 1)
}

func TestAVerbInLowerCaseMeetsTheRulesOfItsCapitals(t *testing.T) {
	l := harness.New(t, `default: {limit: 999, window: 1h, rules: [{name: no, methods: [/GET/v1/export], limit: 0}]}`)
	handler := httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(ok)
	expectStatus(t, handler, http.StatusTooManyRequests, "get /v1/export", "Head /v1/export")
	expectStatus(t, handler, http.StatusOK, "put /v1/export")
}

func TestAFormPastTheBoundOnKeysIsChargedOnce(t *testing.T) {
	const yaml = `default: {limit: 999, window: 1h, rules: [{name: each, per: method, limit: 4, window: 1h}]}`
	l := harness.New(t, yaml, tenantlimit.WithMaxKeysPerRule(1))
	handler := httplimit.Middleware(l.Limiter, httplimit.WithVerbs())(ok)
	expectStatus(t, handler, http.StatusOK, "GET /first")

	var statuses []int
	for range 5 {
		form := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/second", http.NoBody)
		form.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, form)
		statuses = append(statuses, response.Code)
	}
	assert.Equal(t, []int{200, 200, 200, 200, 429}, statuses)
}
