package admin_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// hold keeps n of a tenant's calls in flight until the test ends.
func (c *console) hold(n int, tenant string) {
	for range n {
		d, release, err := c.Admit(c.t.Context(), tenantlimit.Call{Tenant: tenant})
		require.NoError(c.t, err)
		require.True(c.t, d.Allowed)
		c.t.Cleanup(release)
	}
}

func TestAFullServerIsToldFromASpentBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, `
capacity: {concurrency: 3, wait: 1s}
default: {limit: 100, window: 1h}
tenants:
  big: {weight: 4}
  named: {rules: [{name: capacity, limit: 1, window: 1h}]}`))
		c.Offer(1, tenantlimit.Call{Tenant: "named"})
		c.hold(2, "big")
		c.hold(1, "<i>")
		c.Offer(2, acme)
		assert.Equal(t, "The server is full: 2 of 6 calls were refused for capacity in the last minute. No call was over a budget.", c.health().Verdict())

		c.Offer(1, tenantlimit.Call{Tenant: "named"})
		assert.Equal(t, adminapi.Recent{Calls: 7, Refused: 3, RefusedForCapacity: 2}, c.health().Recent, "a rule named capacity is a budget")
		assert.Regexp(t, `^The server is full: 2 of 7 .* Throttling: 1 of 7 calls were over a budget`, c.health().Verdict())

		go c.Offer(1, acme)
		synctest.Wait()
		assert.Contains(t, c.do("GET /health", "").Body.String(),
			`"capacity":{"places":3,"in_use":3,"waiting":1,"holders":[{"tenant":"big","in_use":2,"waiting":0,"weight":4},`)
		assert.Equal(t, []string{"big 0/2", "<i> 0/1", "acme 2/2"}, c.top("?by=places"))
		assert.Equal(t, []string{"big 0/2"}, c.top("?by=places&n=1"))
		assert.Equal(t, &adminapi.Places{Waiting: 1, Weight: 1}, reply[adminapi.Tenant](c, 200, "GET /tenant?tenant=acme", "").Places)
		assert.Regexp(t, `(?s)class="bad">The server is full.*3 of 3 places in use, 1 waiting.*<bdi>&lt;i&gt;</bdi>`, c.do("GET /?by=places", "").Body.String())
		assert.Contains(t, c.do("GET /?tenant=acme", "").Body.String(), "2 of the refusals were because the server was full")

		assert.Contains(t, reply[adminapi.Change](c, 200, "PUT /override?tenant=acme", raise).Warning, "found the server full")

		time.Sleep(72 * time.Second)
		assert.Zero(t, c.health().Recent)
		assert.Equal(t, []string{"big 0/0", "<i> 0/0"}, c.top("?by=places"), "long calls outlast the counts")
	})
}

func TestACapacityInShadowIsNotFull(t *testing.T) {
	c := open(t, harness.New(t, "capacity: {concurrency: 1, shadow: true}\ndefault: {limit: 100, window: 1h}"))
	c.hold(3, "acme")
	assert.Equal(t, adminapi.Recent{Calls: 3, ShadowDenied: 2, ShadowDeniedForCapacity: 2}, c.health().Recent)
	assert.Regexp(t, `^Not throttling.* The capacity, in shadow, would have refused 2\.$`, c.health().Verdict())
}

func TestAFailingStoreDoesNotHideAFullServer(t *testing.T) {
	h := adminapi.Health{Recent: adminapi.Recent{Calls: 9, Refused: 4, RefusedForCapacity: 4}}
	assert.Regexp(t, `^The store is failing.* The server is full: 4 of 9 `, h.Verdict())
}

func TestHealthNamesTenHolders(t *testing.T) {
	c := open(t, harness.New(t, "capacity: {concurrency: 50}\ndefault: {limit: 100, window: 1h}"))
	for i := range 13 {
		c.hold(1, fmt.Sprint("tenant-", i))
	}
	assert.Len(t, c.health().Capacity.Holders, 10)
	assert.Equal(t, 3, c.health().Capacity.OtherHolders)
	assert.Len(t, c.top("?by=places"), 13)
}

func TestWithNoCapacityTheRepliesLeaveItOut(t *testing.T) {
	c := open(t, harness.New(t, limits))
	c.Offer(5, acme)
	for _, request := range []string{"GET /health", "GET /top", "GET /tenant?tenant=acme", "GET /"} {
		assert.NotRegexp(t, `(?i)capacity|places`, c.do(request, "").Body.String(), request)
	}
	assert.Empty(t, c.top("?by=places"))
}
