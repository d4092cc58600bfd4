package admin_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

const shadowLimits = `
default:
  limit: 100
  window: 1m
  rules:
    - {name: tighter, limit: 2, window: 1m, shadow: true}
    - {name: retired, methods: /old.B/*, limit: 0, shadow: true}`

func (c *console) shadow(query string) adminapi.Shadow {
	return reply[adminapi.Shadow](c, 200, "GET /shadow"+query, "")
}

func TestShadowListsEveryTenantLongAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, shadowLimits))
		time.Sleep(time.Second)
		want, at := map[string]int64{}, time.Now()
		for i := range 20_000 {
			tenant, calls := fmt.Sprint("tenant-", i), 1
			if i%10 == 0 {
				calls = 3 + i%3
				want[tenant] = int64(calls - 2)
			}
			c.Offer(calls, tenantlimit.Call{Tenant: tenant})
		}
		time.Sleep(time.Hour)
		require.Empty(t, c.top(""))

		list, got := c.shadow(""), map[string]int64{}
		require.Len(t, list.Entries, 2000)
		for _, e := range list.Entries {
			got[e.ID()] = e.Count
			require.Equal(t, "tighter", e.Rule)
			require.True(t, at.Equal(e.Last))
		}
		assert.Equal(t, want, got)
		assert.True(t, list.Complete)
		assert.Equal(t, int64(3), list.Entries[0].Count, "the most come first")
	})
}

func TestShadowKeepsRulesApartUntilCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, shadowLimits))
		const tenant = "odd\xff"
		retired := tenantlimit.Call{Tenant: tenant, Method: "/old.B/C"}
		c.Offer(1, retired)
		c.Offer(4, tenantlimit.Call{Tenant: tenant})
		first := time.Now().UTC()
		time.Sleep(time.Hour)
		c.Offer(1, retired)

		entries := c.shadow("").Entries
		require.Len(t, entries, 2)
		assert.Equal(t, []any{tenant, "tighter", int64(3), first}, []any{entries[0].ID(), entries[0].Rule, entries[0].Count, entries[0].Last})
		assert.Equal(t, []any{"retired", int64(2), time.Now().UTC()}, []any{entries[1].Rule, entries[1].Count, entries[1].Last})
		assert.Equal(t, entries[1:], c.shadow("?rule=retired").Entries)

		assert.Equal(t, 403, c.do("DELETE /shadow", "", "Authorization", "Bearer "+reader).Code)
		assert.Equal(t, 400, c.do("DELETE /shadow?rule=retired", "").Code)
		assert.Len(t, c.shadow("").Entries, 2)
		assert.Equal(t, time.Now().UTC(), reply[adminapi.Shadow](c, 200, "DELETE /shadow", "").Since)
		assert.Empty(t, c.shadow("").Entries)
	})
}

func TestShadowListsStreamMessages(t *testing.T) {
	c := open(t, harness.New(t, "default: {limit: 9, window: 1h, shadow: true, messages: {limit: 2, window: 1h}}"))
	assert.Empty(t, c.shadow("?rule=messages").Entries)
	client := harness.Serve(t, c.Limiter.Limiter).Client()
	require.NoError(t, harness.Upload(harness.As(t, "acme"), client, 5).Err)

	entries := c.shadow("?rule=messages").Entries
	require.Len(t, entries, 1)
	assert.Equal(t, []any{"acme", "messages", int64(3)}, []any{entries[0].ID(), entries[0].Rule, entries[0].Count})
	assert.EqualValues(t, 1, reply[adminapi.Health](c, 200, "GET /health", "").Recent.Calls, "a message is not a call")
}

func TestShadowListsCharges(t *testing.T) {
	for _, span := range []string{"window: 1h", "period: month"} {
		c := open(t, harness.New(t, "default: {limit: 9, window: 1h, rules: [{name: tokens, unit: tokens, limit: 100, shadow: true, "+span+"}]}"))
		permit, err := c.Acquire(t.Context(), acme)
		require.NoError(t, err)
		charge := func(tokens int64) {
			d, err := permit.Charge(t.Context(), "tokens", tokens)
			require.NoError(t, err)
			require.True(t, d.Allowed)
		}
		charge(100)
		assert.Empty(t, c.shadow("").Entries, span)
		charge(1)
		permit.Release()

		entries := c.shadow("?rule=tokens").Entries
		require.Len(t, entries, 1, span)
		assert.Equal(t, []any{"acme", int64(1)}, []any{entries[0].ID(), entries[0].Count}, span)
	}
}

func TestShadowSaysWhenNothingWasOnTrial(t *testing.T) {
	c := open(t, harness.New(t, shadowLimits))
	assert.Empty(t, c.shadow("").Warning)
	assert.Empty(t, c.shadow("?rule=tighter:burst").Warning)
	assert.Contains(t, c.shadow("?rule=main").Warning, "main is not in shadow")
	assert.Contains(t, c.shadow("?rule=capacity").Warning, "capacity is not in shadow")

	c.Replace("default: {limit: 9, window: 1h}")
	assert.Contains(t, c.shadow("").Warning, "Nothing is in shadow")
	c.Replace("{default: {limit: 9, window: 1h}, plans: {trial: {shadow: true}}}")
	assert.Empty(t, c.shadow("?rule=main").Warning)
	c.Replace("{default: {limit: 9, window: 1h}, capacity: {concurrency: 1, shadow: true}}")
	assert.Empty(t, c.shadow("").Warning)
	assert.Empty(t, c.shadow("?rule=capacity").Warning)
}

func TestShadowSaysWhenItIsIncomplete(t *testing.T) {
	c := open(t, harness.New(t, "default: {limit: 0, shadow: true}"))
	c.Decide(tenantlimit.Call{Tenant: strings.Repeat("x", 513)})
	assert.False(t, c.shadow("").Complete)
	c.do("DELETE /shadow", "")

	c.Decide(acme)
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range 25_010 {
				_, release, _ := c.Admit(t.Context(), tenantlimit.Call{Tenant: fmt.Sprint(caller, "-", i)})
				release()
			}
		})
	}
	callers.Wait()
	c.Decide(acme)

	list := c.shadow("")
	require.Len(t, list.Entries, 100_000)
	assert.Equal(t, 100_000, list.MaxEntries)
	assert.False(t, list.Complete)
	assert.Equal(t, int64(41), list.Unlisted)
	assert.Equal(t, int64(2), list.Entries[0].Count, "a listed tenant is still counted")
}

func TestShadowListsATenantUnderEveryRuleThatWouldRefuse(t *testing.T) {
	c := open(t, harness.New(t, shadowLimits))
	c.Offer(5, tenantlimit.Call{Tenant: "acme", Method: "/old.B/C"})

	counts := map[string]int64{}
	for _, e := range c.shadow("").Entries {
		counts[e.Rule] = e.Count
	}
	assert.Equal(t, map[string]int64{"retired": 5, "tighter": 3}, counts)
	assert.EqualValues(t, 5, c.health().Recent.ShadowDenied, "each call is one decision")
}
