package admin_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestTheFullPoolIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, `
default: {limit: 100, window: 1h}
capacity:
  concurrency: 4
  pools: [{name: db, methods: /db/*, concurrency: 1}]`))
		_, release, err := c.Admit(t.Context(), tenantlimit.Call{Tenant: "<i>", Method: "/db/x"})
		require.NoError(t, err)
		defer release()
		c.Offer(2, tenantlimit.Call{Tenant: "acme", Method: "/db/x"})
		c.hold(1, "acme")

		assert.Regexp(t, `^The server is full in pool db: 2 of 4 calls`, c.health().Verdict())
		for _, route := range []string{"GET /health", "GET /top"} {
			body := c.do(route, "").Body.String()
			assert.Contains(t, body, `"capacity":{"places":5,"in_use":2,"waiting":0,`)
			assert.Regexp(t, `"pools":\[{"name":"","places":4,"in_use":1,.*"refused":0,.*{"name":"db","places":1,"in_use":1,.*"refused":2,`, body)
		}
		assert.Contains(t, c.do("GET /tenant?tenant=acme", "").Body.String(),
			`"places":{"in_use":1,"waiting":0,"weight":1,"pools":[{"name":"","in_use":1,"waiting":0}],"last_refused_by":"db"}`)
		assert.Regexp(t, `(?s)id="pools".*\(default\)\s+<td><b class="good">has room.*db\s+<td><b class="bad">full.*<bdi>&lt;i&gt;</bdi></a> holds 1.*last refused by pool db`,
			c.do("GET /", "").Body.String())
		assert.Contains(t, c.do("GET /?tenant=acme", "").Body.String(), "pool (default): 1 held, 0 waiting; last refused by pool db.")

		time.Sleep(72 * time.Second)
		assert.False(t, c.health().Capacity.Pools[1].Full())
		assert.NotContains(t, c.do("GET /tenant?tenant=acme", "").Body.String(), "last_refused_by")
	})
}

func TestWithNoPoolsTheRepliesLeaveThemOut(t *testing.T) {
	c := open(t, harness.New(t, "capacity: {concurrency: 1, wait: 0s}\ndefault: {limit: 100, window: 1h}"))
	c.hold(1, "acme")
	require.Zero(t, c.Offer(2, acme))
	for _, request := range []string{"GET /health", "GET /top", "GET /tenant?tenant=acme", "GET /"} {
		assert.NotRegexp(t, `(?i)pool|refused_by`, c.do(request, "").Body.String(), request)
	}
}
