package httplimit_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

var ok = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// serve starts a server whose tenant is a request's Authorization header.
func serve(t *testing.T, l *harness.Limiter, next http.Handler, opts ...httplimit.Option) *httptest.Server {
	limited := httplimit.Middleware(l.Limiter, opts...)(next)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(w, r.WithContext(tenantlimit.ContextWithTenant(r.Context(), r.Header.Get("Authorization"))))
	}))
	t.Cleanup(server.Close)
	return server
}

type response struct {
	status int
	header http.Header
	body   string
}

// get sends the target exactly as it is written. The connection stays open until the test ends.
func get(t *testing.T, server *httptest.Server, target string, headers ...string) response {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\n%s\r\n\r\n", target, strings.Join(append(headers, "Host: test"), "\r\n"))
	require.NoError(t, err)
	r, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	require.NoError(t, err)
	return response{r.StatusCode, r.Header, string(body)}
}

func TestARefusalIsTheGatewaysOwn(t *testing.T) {
	l := harness.New(t, `default: {limit: 2, window: 1h}`)
	server := serve(t, l, ok)
	r := get(t, server, "/", "Authorization: acme")
	assert.Equal(t, http.StatusOK, r.status)
	assert.Equal(t, "2", r.header.Get("X-RateLimit-Limit"))
	assert.Equal(t, "1", r.header.Get("X-RateLimit-Remaining"))
	assert.NotEmpty(t, r.header.Get("X-RateLimit-Reset"))

	require.True(t, l.Decide(tenantlimit.Call{Tenant: "acme"}).Allowed, "HTTP and gRPC share a budget")
	r = get(t, server, "/", "Authorization: acme")
	assert.Equal(t, http.StatusTooManyRequests, r.status)
	assert.Regexp(t, `^3(600|59\d)$`, r.header.Get("Retry-After"))
	assert.Equal(t, "application/json", r.header.Get("Content-Type"))
	assert.Regexp(t, `"code": ?8,.*RATE_LIMIT_EXCEEDED`, r.body)
	assert.Equal(t, http.StatusOK, get(t, server, "/", "Authorization: globex").status)
}

func TestNoSpellingDodgesARule(t *testing.T) {
	server := serve(t, harness.New(t, `
default:
  limit: 999
  window: 1h
  rules:
    - {name: files, methods: [/v1/files/*], limit: 0}
    - {name: login, methods: ["/log in"], limit: 0}`), ok)
	for _, target := range []string{
		"/v1/files/upload", "/v1/files/a/b/c", "/v1/files", "/v1/files/", "//v1/files/x", "/v1//files/x", "/v1/./files/x",
		"/x/../v1/files/x", "/v1/%66iles/x", "/v1%2Ffiles%2Fx", "/v1/files/x?y=1", "http://elsewhere/v1/files/x",
		"/v1/files/../../cheap", "/v1/files/..%2F..%2Fcheap", "/v1/files/" + strings.Repeat("x/", 100_000),
		"/log%20in", "/log%20in/", "/log%20in/.", "/./log%20in",
	} {
		assert.Equal(t, http.StatusTooManyRequests, get(t, server, target).status, "%.40s", target)
	}
	for _, target := range []string{"/", "/v1", "/v1/filesystem", "/v2/files/x", "/log%20in/help"} {
		assert.Equal(t, http.StatusOK, get(t, server, target).status, target)
	}
}

func TestNoSpellingGainsAnExemptionOrALowerCost(t *testing.T) {
	l := harness.New(t, `
default: {limit: 999, window: 1h, rules: [{name: login, methods: [/login], limit: 999, window: 1h, standalone: true}]}
exempt: [/healthz, /static/*]
costs: {/*: 2, /v1/*: 10, /v1/ping: 1}`)
	server := serve(t, l, ok)
	left := func() int64 {
		usage, err := l.Usage(t.Context(), tenantlimit.Call{})
		require.NoError(t, err)
		return usage.Budgets[0].Remaining
	}
	for target, cost := range map[string]int64{
		"/healthz": 0, "/static/a/b.css": 0, "/static/docs/": 0, "/login": 0, "/v1/ping": 1, "/v1/a/b": 10, "/": 2,
		"/healthz/": 2, "//healthz": 2, "/%68ealthz": 2, "/static%2Fx": 2, "/static%2Fx/": 2, "/login/../x": 2,
		"/static/../v1/a": 10, "/v1/a/../../healthz": 10, "/v1/a%2F..%2F..%2Fstatic/x": 10, "/v1/a/../ping": 10, "/v1/a/../../login": 10,
	} {
		before := left()
		get(t, server, target)
		assert.Equal(t, cost, before-left(), target)
	}
}

func TestEachAddressHasItsOwnBudget(t *testing.T) {
	const byAddress = `default: {limit: 99, window: 1h, rules: [{name: each, per: address, limit: 1, window: 1h}]}`
	direct := serve(t, harness.New(t, byAddress), ok)
	proxied := serve(t, harness.New(t, byAddress, tenantlimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.0/8"))), ok)
	require.Equal(t, http.StatusOK, get(t, direct, "/").status)
	for _, header := range []string{"X-Forwarded-For: 6.6.6.6, 192.0.2.1", `Forwarded: for="192.0.2.2:80"`, "X-Real-IP: 192.0.2.3"} {
		assert.Equal(t, http.StatusTooManyRequests, get(t, direct, "/", header).status, header)
		assert.Equal(t, http.StatusOK, get(t, proxied, "/", header).status, header)
		assert.Equal(t, http.StatusTooManyRequests, get(t, proxied, "/", header).status, header)
	}
}

func TestOnlyAVerifiedCertificateNamesATenant(t *testing.T) {
	l := harness.New(t, `default: {limit: 9, window: 1h}`)
	leaf := []*x509.Certificate{{Subject: pkix.Name{CommonName: "acme"}}}
	for _, state := range []*tls.ConnectionState{{VerifiedChains: [][]*x509.Certificate{leaf}}, {PeerCertificates: leaf}} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		r.TLS = state
		httplimit.Middleware(l.Limiter)(ok).ServeHTTP(httptest.NewRecorder(), r)
	}
	assert.Equal(t, map[string]int64{"allowed acme named": 1, "allowed anonymous": 1}, l.Metric("ratelimit.decisions"))
}

func TestAHandlerChargesEachUser(t *testing.T) {
	l := harness.New(t, `default: {limit: 9, window: 1h, rules: [{name: t, unit: tokens, per: key, key: user, limit: 100, window: 1h}]}`,
		tenantlimit.WithCallFunc(func(_ context.Context, req any, c *tenantlimit.Call) {
			query := req.(*http.Request).URL.Query()
			c.SetKey("user", query.Get("user"))
			if query.Has("negative") {
				c.Reserve("tokens", -1)
			}
		}))
	server := serve(t, l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if d, _ := tenantlimit.Charge(r.Context(), "tokens", 60); !d.Allowed {
			httplimit.Refuse(w, l.Limiter, d)
		}
	}))
	assert.Equal(t, http.StatusOK, get(t, server, "/?user=ann").status)
	r := get(t, server, "/?user=ann")
	assert.Equal(t, http.StatusTooManyRequests, r.status)
	assert.Equal(t, "100", r.header.Get("X-RateLimit-Limit"))
	assert.NotEmpty(t, r.header.Get("Retry-After"))
	assert.Equal(t, http.StatusOK, get(t, server, "/?user=bob").status)
	assert.Equal(t, http.StatusBadRequest, get(t, server, "/?negative").status)
}

func TestOptionsNameTheMethodAndWriteTheRefusal(t *testing.T) {
	l := harness.New(t, `default: {limit: 9, window: 1h, rules: [{name: reads, methods: [/GET/*], limit: 0}]}`)
	server := serve(t, l, ok,
		httplimit.WithMethodFunc(func(r *http.Request) string { return "/" + r.Method + r.URL.Path }),
		httplimit.WithRefusalFunc(func(w http.ResponseWriter, _ *http.Request, err error) {
			d, _ := tenantlimit.FromError(err)
			http.Error(w, d.Rule, http.StatusTeapot)
		}))
	r := get(t, server, "/x")
	assert.Equal(t, http.StatusTeapot, r.status)
	assert.Equal(t, "reads\n", r.body)
	assert.Equal(t, "60", r.header.Get("Retry-After"))
}

func TestAClientHearsOfTheTighterOfTwoLimiters(t *testing.T) {
	tight, loose := harness.New(t, `default: {limit: 5, window: 1h}`), harness.New(t, `default: {limit: 50, window: 1h}`)
	for _, pair := range [][2]*harness.Limiter{{tight, loose}, {loose, tight}} {
		server := serve(t, pair[0], httplimit.Middleware(pair[1].Limiter)(ok))
		assert.Equal(t, []string{"5"}, get(t, server, "/").header.Values("X-RateLimit-Limit"))
	}
}

func TestOnlyAConnectionThatIsReallyUpgradedGivesItsPlaceBack(t *testing.T) {
	l := harness.New(t, "default: {limit: 99, window: 1h, concurrency: 9}\ncapacity: {concurrency: 1}")
	server := serve(t, l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/socket" {
			_, _ = fmt.Fprintf(w, "%T holds %d", w, l.CapacityStatus().InUse)
			return
		}
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}
	}))
	upgrade := []string{"Connection: Upgrade", "Upgrade: websocket"}
	for range 3 {
		require.Equal(t, http.StatusSwitchingProtocols, get(t, server, "/socket", upgrade...).status)
	}
	assert.Zero(t, l.CapacityStatus().InUse)
	usage, err := l.Usage(t.Context(), tenantlimit.Call{})
	require.NoError(t, err)
	assert.EqualValues(t, 6, usage.Budgets[1].Remaining, "the tenant's cap still counts them")

	assert.Equal(t, "*http.response holds 1", get(t, server, "/").body)
	assert.Contains(t, get(t, server, "/", upgrade...).body, "holds 1")
}

func TestAPanicGivesThePlaceBack(t *testing.T) {
	l := harness.New(t, "default: {limit: 99, window: 1h}\ncapacity: {concurrency: 1}")
	handler := httplimit.Middleware(l.Limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") }))
	assert.PanicsWithValue(t, "boom", func() {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	})
	assert.Zero(t, l.CapacityStatus().InUse)
}
