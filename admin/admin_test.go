package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/tenantlimittest"
)

const (
	writer, reader = "the-writer's-secret", "the-reader's-secret"

	limits = `
default: {limit: 3, window: 1m}
plans: {pro: {limit: 10, rules: [{name: each, methods: /a.B/*, per: method, limit: 2, window: 1h, shadow: true}]}}
tenants: {free: {unlimited: true}}`
	raise = `{"limit": 5, "for": "2h", "reason": "launch"}`
)

var acme = tenantlimit.Call{Tenant: "acme"}

type console struct {
	*harness.Limiter
	t       *testing.T
	handler http.Handler
}

func open(t *testing.T, l *harness.Limiter, opts ...admin.Option) *console {
	authorize, err := admin.BearerTokens(
		admin.Token{Name: "ops", Secret: writer, Access: admin.Write},
		admin.Token{Name: "dashboard", Secret: reader, Access: admin.Read})
	require.NoError(t, err)
	h, err := admin.New(l.Limiter, authorize, append(opts, admin.WithLogger(l.Log.Logger()))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	return &console{l, t, h}
}

// do sends a request such as "GET /top", as the writer unless header says otherwise.
func (c *console) do(request, body string, header ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	r := httptest.NewRequestWithContext(c.t.Context(), method, target, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer "+writer)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	return w
}

func reply[T adminapi.Reply](c *console, status int, request, body string) (value T) {
	c.t.Helper()
	w := c.do(request, body)
	require.Equal(c.t, status, w.Code, "%s %s: %s", request, body, w.Body)
	require.NoError(c.t, json.Unmarshal(w.Body.Bytes(), &value))
	return value
}

func (c *console) top(query string) (rows []string) {
	for _, t := range reply[adminapi.Top](c, 200, "GET /top"+query, "").Tenants {
		rows = append(rows, fmt.Sprintf("%s %d/%d", t.Name(), t.Recent.Refused, t.Recent.Calls))
	}
	return rows
}

func TestTopCoversTheLastMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, limits))
		c.Offer(5, acme)
		time.Sleep(35 * time.Second)
		c.Offer(9, tenantlimit.Call{Tenant: "free"})
		c.Offer(4, tenantlimit.Call{})
		// These are more tenants than the metrics can name.
		for i := range 3000 {
			c.Decide(tenantlimit.Call{Tenant: fmt.Sprint("quiet-", i)})
		}
		c.Offer(6, tenantlimit.Call{Tenant: "late\xff"})

		assert.Equal(t, []string{`"late\xff" 3/6`, "acme 2/5", "(anonymous) 1/4", "free 0/9"}, c.top("?n=4"))
		assert.Equal(t, []string{"free 0/9", `"late\xff" 3/6`}, c.top("?by=calls&n=2"))
		assert.Equal(t, adminapi.Recent{Calls: 3024, Refused: 6}, reply[adminapi.Health](c, 200, "GET /health", "").Recent)

		time.Sleep(36 * time.Second)
		assert.NotContains(t, c.top(""), "acme 2/5")
		time.Sleep(30 * time.Second)
		assert.Empty(t, c.top(""))
		assert.Zero(t, reply[adminapi.Top](c, 200, "GET /top", "").Active)
	})
}

// The field names are what scripts depend on.
func TestATenantsDetailSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, limits))
		c.Offer(6, tenantlimit.Call{Tenant: "acme", Plan: "pro", Method: "/a.B/C"})
		assert.JSONEq(t, `{
			"tenant": "acme", "changed": true, "scope": "node",
			"warning": "This override is on this node only, and will not survive a restart unless the node uses filestore.",
			"override": {"tenant": "acme", "limit": 5, "reason": "launch", "by": "ops", "until": "2000-01-01T02:00:00Z"}
		}`, c.do("PUT /override?tenant=acme", raise).Body.String())
		time.Sleep(20 * time.Second)

		for range 2 {
			assert.JSONEq(t, `{
				"tenant": "acme", "plan": "pro", "cost": 1, "usage_scope": "node",
				"peaks": {"since": "2000-01-01T00:00:00Z", "in_flight": 0, "budgets": [
					{"rule": "each", "used": 2, "limit": 2, "window": "1h", "split": true, "shadow": true, "cut_off": true},
					{"rule": "main", "used": 6, "limit": 10, "window": "1m"}]},
				"recent": {"calls": 6, "refused": 0, "shadow_denied": 4, "failed_open": 0},
				"override": {"tenant": "acme", "limit": 5, "reason": "launch", "by": "ops", "until": "2000-01-01T02:00:00Z"},
				"budgets": [
					{"rule": "main", "source": "override", "limit": 5, "window": "1m", "algorithm": "sliding", "per": "tenant",
					 "usage": {"used": 6, "overdraft": 1, "remaining": 0, "retry_after_ms": 40000, "reset_after_ms": 40000}},
					{"rule": "each", "source": "plan", "limit": 2, "window": "1h", "algorithm": "sliding", "per": "method", "methods": ["/a.B/*"], "shadow": true,
					 "usage": {"used": 2, "remaining": 0, "retry_after_ms": 3580000, "reset_after_ms": 3580000}}
				]}`, c.do("GET /tenant?tenant=acme&method=/a.B/C", "").Body.String())
		}
	})
}

func TestSetClearAndResetTakeAnyID(t *testing.T) {
	c := open(t, harness.New(t, limits))
	for _, id := range []string{"acme", "", "spiffe://a/b?c&d", "\xff\x00 ", "(anonymous)"} {
		query, call := "?tenant="+url.QueryEscape(id), tenantlimit.Call{Tenant: id}
		if id == "" {
			query = "?anonymous=true"
		}
		reply[adminapi.Change](c, 200, "PUT /override"+query, raise)
		assert.Equal(t, id, reply[adminapi.Overrides](c, 200, "GET /overrides", "").Overrides[0].ID())
		assert.Equal(t, 5, c.Offer(9, call))

		assert.True(t, reply[adminapi.Change](c, 200, "DELETE /override"+query, "").Changed)
		assert.False(t, reply[adminapi.Change](c, 200, "DELETE /override"+query, "").Changed)
		reply[adminapi.Change](c, 200, "POST /reset"+query, "")
		assert.Equal(t, 3, c.Offer(9, call))
	}
	assert.Len(t, c.Log.Lines("by=ops"), 15)
}

func TestBadInputNamesItsFieldAndChangesNothing(t *testing.T) {
	c := open(t, harness.New(t, limits))
	c.Offer(3, acme)
	const put = "PUT /override?tenant=acme"
	with := func(old, replacement string) string { return strings.Replace(raise, old, replacement, 1) }
	for _, bad := range []struct{ field, request, body string }{
		{"tenant", "PUT /override", raise},
		{"tenant", "PUT /override?tenant=", raise},
		{"tenant", "POST /reset?tenant=acme&tenant=globex", ""},
		{"anonymous", "POST /reset?tenant=acme&anonymous=true", ""},
		{"anonymous", "POST /reset?anonymous=false", ""},
		{"methd", "POST /reset?tenant=acme&methd=/a.B/C", ""},
		{"method", "POST /reset?tenant=acme&method=a.B/C", ""},
		{"address", "GET /tenant?tenant=acme&address=home", ""},
		{"query", "GET /tenant?tenant=%zz", ""},
		{"by", "GET /top?by=size", ""},
		{"n", "GET /top?n=201", ""},
		{"body", put, ""},
		{"body", put, "[]"},
		{"body", put, raise + raise},
		{"limt", put, with("limit", "limt")},
		{"limit", put, with("5", `"5"`)},
		{"limit", put, with("5", "1.5")},
		{"limit", put, with("5", "-1")},
		{"limit", put, with("5", "null")},
		{"unlimited", put, with("5", `5, "unlimited": true`)},
		{"window", put, with("5", `5, "window": "60"`)},
		{"window", put, with("5", `5, "window": "0s"`)},
		{"window", "PUT /override?tenant=free", raise},
		{"for", put, with(`"2h"`, `""`)},
		{"for", put, with("2h", "2")},
		{"for", put, with("2h", "-2h")},
		{"for", put, with("2h", "400d")},
		{"until", put, with("for", "until")},
		{"until", put, with(`"for": "2h"`, `"until": "2001-01-01T00:00:00Z"`)},
		{"reason", put, with("launch", " ")},
	} {
		failure := reply[adminapi.Failure](c, http.StatusBadRequest, bad.request, bad.body)
		assert.Equal(t, bad.field, failure.Field, "%+v: %s", bad, failure.Message)
	}
	reply[adminapi.Failure](c, http.StatusRequestEntityTooLarge, put, with("launch", strings.Repeat("x", 1<<20)))
	reply[adminapi.Failure](c, http.StatusNotFound, "GET /nonesuch", "")
	assert.Equal(t, "POST", c.do("GET /reset?tenant=acme", "").Header().Get("Allow"))

	assert.Empty(t, c.Set.Overrides())
	assert.False(t, c.Decide(acme).Allowed)
}

func TestAnOverrideThatMayNotHelpSaysSo(t *testing.T) {
	c := open(t, harness.New(t, `default: {limit: 3, window: 1h, rules: [{name: daily, limit: 1, window: 1d}]}`))
	c.Decide(acme)
	assert.Contains(t, reply[adminapi.Change](c, 200, "PUT /override?tenant=acme", raise).Warning, "Rule daily is still refusing")
	assert.Contains(t, reply[adminapi.Change](c, 200, "PUT /override?tenant=acmee", raise).Warning, "check the id")
}

func TestAnOverridesWarningSaysOnlyWhatTheNodeKnows(t *testing.T) {
	const daily = `default: {limit: 3, window: 1h, rules: [{name: daily, limit: 1, window: 1d}]}`
	for want, limits := range map[string]string{
		"Rule daily has no room now":                        daily,
		"Rule daily would refuse a call that names no plan": daily + "\nplans: {pro: {limit: 9}}",
	} {
		l := harness.New(t, limits)
		// The handler comes after the call, as if that had gone to another node.
		l.Decide(acme)
		warning := reply[adminapi.Change](open(t, l), 200, "PUT /override?tenant=acme", raise).Warning
		assert.Contains(t, warning, want)
		assert.NotContains(t, warning, "still refusing")
	}
}

func TestMountsUnderAnyPrefix(t *testing.T) {
	c, mux := open(t, harness.New(t, limits)), http.NewServeMux()
	mux.Handle("/ops/top/", c.handler)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", c.handler))
	c.handler = mux
	for _, prefix := range []string{"/ops/top/", "/stripped/"} {
		assert.True(t, reply[adminapi.Health](c, 200, "GET "+prefix+"health", "").Healthy)
		assert.Contains(t, c.do("GET "+prefix, "").Body.String(), "<title>tenantlimit</title>")
	}
}

func TestFaultsShowInHealth(t *testing.T) {
	c := open(t, harness.New(t, limits, tenantlimit.WithStore(tenantlimittest.FailingStore(assert.AnError))))
	_, _, _ = c.Admit(t.Context(), acme)
	c.Set.ReportFailure(errors.New("limits.yaml:3: wrong"))

	h := reply[adminapi.Health](c, 200, "GET /health", "")
	assert.False(t, h.Healthy)
	assert.Equal(t, assert.AnError.Error(), h.Store.Error)
	assert.Equal(t, "limits.yaml:3: wrong", h.Policy.Error)
	assert.EqualValues(t, 1, h.Recent.FailedOpen)
	assert.Contains(t, c.do("GET /", "").Body.String(), "The store is failing")

	tenant := reply[adminapi.Tenant](c, 200, "GET /tenant?tenant=acme", "")
	assert.NotEmpty(t, tenant.StoreError)
	assert.Equal(t, "3 per 1m", tenant.Budgets[0].Size())
	reply[adminapi.Failure](c, http.StatusServiceUnavailable, "POST /reset?tenant=acme", "")
}

func TestSharedOverrides(t *testing.T) {
	server, l := redistest.Start(t), harness.New(t, limits)
	shared, err := redisoverrides.New(server.Client(), l.Set, redisoverrides.WithLogger(l.Log.Logger()))
	require.NoError(t, err)
	defer shared.Close()
	c := open(t, l, admin.WithSharedOverrides(shared))

	c.Decide(acme)
	change := reply[adminapi.Change](c, 200, "PUT /override?tenant=acme", raise)
	assert.Equal(t, adminapi.Fleet, change.Scope)
	assert.Empty(t, change.Warning)
	assert.Equal(t, "reason", reply[adminapi.Failure](c, 400, "PUT /override?tenant=acme", `{"limit": 1, "for": "1h"}`).Field)

	server.Kill()
	assert.Contains(t, reply[adminapi.Failure](c, 503, "PUT /override?tenant=globex", raise).Message, "not confirmed")
	assert.Len(t, l.Set.Overrides(), 1)
	redistest.Await(t, "health shows it", func() bool { return !reply[adminapi.Health](c, 200, "GET /health", "").Overrides.Healthy })
}

func TestAPlanThatOnlyACallCanTellIsUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, "default: {limit: 3, window: 1m}\nplans: {pro: {limit: 10}}\ntenants: {listed: {plan: pro}, tuned: {limit: 5}}"))
		unknown := func(query string) bool { return reply[adminapi.Tenant](c, 200, "GET /tenant?"+query, "").PlanUnknown }
		assert.True(t, unknown("tenant=acme"))
		assert.True(t, unknown("tenant=tuned"), "an entry with no plan takes the call's")
		assert.Contains(t, c.do("GET /?tenant=acme", "").Body.String(), "The plan is unknown here")
		assert.False(t, unknown("tenant=acme&plan=pro"))
		assert.False(t, unknown("tenant=listed"))
		assert.False(t, unknown("anonymous=true"))

		c.Decide(tenantlimit.Call{Tenant: "acme", Plan: "pro"})
		c.Decide(tenantlimit.Call{Tenant: "tuned"})
		assert.False(t, unknown("tenant=acme"))
		assert.False(t, unknown("tenant=tuned"), "its call named none")
		assert.NotContains(t, c.do("GET /?tenant=acme", "").Body.String(), "unknown")

		time.Sleep(71 * time.Second)
		assert.True(t, unknown("tenant=acme"))
	})
}

// A distantStore takes a round trip to report usage.
type distantStore struct{ store.Store }

const roundTrip = 30 * time.Millisecond

func (s distantStore) Peek(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	time.Sleep(roundTrip)
	return s.Store.Peek(ctx, group, counters, results)
}

func TestTopTakesOneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory, err := store.NewMemory()
		require.NoError(t, err)
		defer memory.Close()
		c := open(t, harness.New(t, limits, tenantlimit.WithStore(distantStore{memory})))
		for i := range 200 {
			c.Decide(tenantlimit.Call{Tenant: fmt.Sprintf("%03d", i)})
		}

		start := time.Now()
		top := reply[adminapi.Top](c, 200, "GET /top?n=200", "")
		assert.Equal(t, roundTrip, time.Since(start))
		require.Len(t, top.Tenants, 200)
		for i, tenant := range top.Tenants {
			assert.Equal(t, fmt.Sprintf("%03d", i), tenant.Tenant)
			require.Empty(t, tenant.StoreError)
			assert.EqualValues(t, 1, tenant.Budgets[0].Usage.Used)
		}
	})
}
