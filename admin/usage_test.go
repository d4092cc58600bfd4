package admin_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/store"
)

const monthlyLimits = `
default:
  limit: 100
  window: 1m
  rules: [{name: monthly, unit: tokens, limit: 10000, reserve: 600, period: month}]`

// acquire admits a call of acme's, which is in flight until its permit is released.
func (c *console) acquire() *tenantlimit.Permit {
	permit, err := c.Acquire(c.t.Context(), acme)
	require.NoError(c.t, err)
	require.True(c.t, permit.Decision().Allowed)
	return permit
}

func (c *console) spend(tokens int64) {
	permit := c.acquire()
	defer permit.Release()
	_, err := tenantlimit.Charge(tenantlimit.ContextWithPermit(c.t.Context(), permit), "tokens", tokens)
	require.NoError(c.t, err)
}

// firstRule returns the budget after the main one.
func (c *console) firstRule() adminapi.Budget {
	return reply[adminapi.Tenant](c, 200, "GET /tenant?tenant=acme", "").Budgets[1]
}

// The field names are what scripts depend on.
func TestUsageByTheCalendar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var days atomic.Int64
		memory, err := store.NewMemory(store.WithClock(func() time.Time { return time.Now().AddDate(0, 0, int(days.Load())) }))
		require.NoError(t, err)
		defer memory.Close()
		c := open(t, harness.New(t, monthlyLimits, tenantlimit.WithStore(memory)))
		c.spend(700)
		days.Store(59)
		defer c.acquire().Release()
		c.spend(15000)

		var tenant struct{ Budgets []json.RawMessage }
		require.NoError(t, json.Unmarshal(c.do("GET /tenant?tenant=acme", "").Body.Bytes(), &tenant))
		assert.JSONEq(t, `{
			"rule": "monthly", "source": "default", "limit": 10000, "window": "31d", "period": "month", "per": "tenant", "unit": "tokens", "reserve": 600,
			"usage": {
				"used": 15000, "overdraft": 5600, "remaining": 0, "retry_after_ms": 86400000, "reset_after_ms": 86400000,
				"current": {"start": "2000-02-01T00:00:00Z", "end": "2000-03-01T00:00:00Z", "used": 15000, "reserved": 600},
				"last": {"start": "2000-01-01T00:00:00Z", "end": "2000-02-01T00:00:00Z", "used": 700, "reserved": 0}}
		}`, string(tenant.Budgets[1]))
		page := c.do("GET /?tenant=acme", "").Body.String()
		assert.Contains(t, page, "10000 tokens per month")
		assert.Contains(t, page, "</meter>15000<")
		assert.Contains(t, page, "600 more reserved, overdraft 5600, 2000-02-01 00:00:00 UTC to 2000-03-01 00:00:00 UTC, last period 700")
	})
}

func TestALiftedBudgetShowsItsUse(t *testing.T) {
	for _, query := range []string{"", "&rule=monthly"} {
		synctest.Test(t, func(t *testing.T) {
			c := open(t, harness.New(t, monthlyLimits))
			reply[adminapi.Change](c, 200, "PUT /override?tenant=acme"+query, `{"unlimited": true, "for": "1h", "reason": "launch"}`)
			c.spend(101000)
			assert.Equal(t, "101000", c.firstRule().Used())
			assert.Positive(t, c.firstRule().Usage.Remaining)
			assert.Contains(t, c.do("GET /?tenant=acme", "").Body.String(), "<td>monthly<td>unlimited<td>override<td>101000<")
		})
	}
}

func TestABlockedBudgetShowsItsPeriodsUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, monthlyLimits))
		c.spend(700)
		reply[adminapi.Change](c, 200, "PUT /override?tenant=acme&rule=monthly", block)
		b := c.firstRule()
		assert.Equal(t, []string{"blocked", "700", ""}, []string{b.Size(), b.Used(), b.Wait()})
		assert.Zero(t, b.Usage.Remaining)
	})
}

func TestARulesCapIsShownAsOne(t *testing.T) {
	c := open(t, harness.New(t, `default: {limit: 9, window: 1m, rules: [{name: exports, concurrency: 2, fleet: true}]}`))
	defer c.acquire().Release()
	b := c.firstRule()
	assert.Equal(t, []string{"exports", "2 in flight", "1", "on each node"}, []string{b.Rule, b.Size(), b.Used(), b.Notes()}, "this store is not shared")
	assert.Contains(t, c.do("GET /", "").Body.String(), "exports, from default, this node")
}

func TestTotalsShowKeysValuesOnlyWithWriteAccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, `default: {limit: 9, window: 1m, rules: [{name: each-user, per: key, key: user, limit: 5, period: day}]}`, inMemory(t)))
		c.Offer(2, callBy("private"))
		listed := reply[adminapi.Change](c, 200, "PUT "+eachUser+"&key=user=private", raise).Override.Key
		asReader := []string{"Authorization", "Bearer " + reader}

		assert.Contains(t, c.do("GET /totals", "", asReader...).Body.String(),
			`{"tenant":"acme","rule":"each-user","part":"`+listed+`","start":"2000-01-01T00:00:00Z","end":"2000-01-02T00:00:00Z","used":2,"reserved":0,`+
				`"unit":"calls","period":"day","final":false,"incomplete":false}`)
		assert.Contains(t, c.do("GET /totals?key_values=true", "").Body.String(), `"part":"user=private"`)
		for query, status := range map[string]int{
			"key_values=true":                  http.StatusForbidden,
			"key_values=false&key_values=true": http.StatusBadRequest,
			"key_values=1":                     http.StatusBadRequest,
			"last=yes":                         http.StatusBadRequest,
			"period=last":                      http.StatusBadRequest,
		} {
			assert.Equal(t, status, c.do("GET /totals?"+query, "", asReader...).Code, query)
		}
	})
}

func TestTotalsOutlastTheServersWriteTimeout(t *testing.T) {
	server := httptest.NewUnstartedServer(open(t, harness.New(t, monthlyLimits, inMemory(t))).handler)
	server.Config.WriteTimeout = time.Nanosecond
	server.Start()
	defer server.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/totals", nil)
	require.NoError(t, err)
	request.SetBasicAuth("", reader)
	response, err := server.Client().Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	var list adminapi.Totals
	require.NoError(t, json.NewDecoder(response.Body).Decode(&list))
	assert.True(t, list.Complete)
}
