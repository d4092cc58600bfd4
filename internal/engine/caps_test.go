package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// keepOpen offers n calls, and keeps those that are admitted in flight until the test ends.
func keepOpen(t *testing.T, l *harness.Limiter, n int, c tenantlimit.Call) (admitted int) {
	for range n {
		d, release, err := l.Admit(t.Context(), c)
		require.NoError(t, err)
		t.Cleanup(release)
		if d.Allowed {
			admitted++
		}
	}
	return admitted
}

func TestARulesCapKeepsIdleStreamsFromUsingUpTheTenants(t *testing.T) {
	watch := tenantlimit.Call{Tenant: "acme", Method: "/a.B/Watch", Stream: true}
	for rule, left := range map[string]int{"concurrency: 2": 3, "concurrency: 2, standalone: true": 5} {
		l := harness.New(t, "default: {limit: 99, window: 1h, concurrency: 5, rules: [{name: watches, methods: /a.B/Watch, "+rule+"}]}")
		assert.Equal(t, 2, keepOpen(t, l, 9, watch))
		d := l.Decide(watch)
		assert.Equal(t, "watches concurrency", d.Rule+" "+d.Reason.String())
		b := budgetOf(t, l, watch, "watches")
		assert.Equal(t, [2]int64{2, 2}, [2]int64{b.Limit, b.Used})
		assert.Equal(t, left, keepOpen(t, l, 9, tenantlimit.Call{Tenant: "acme", Method: "/a.B/Get"}), rule)
	}
}

func TestARulesCapIsInheritedSplitAndShadowedAsItsBudgetIs(t *testing.T) {
	l := harness.New(t, `
default: {limit: 99, window: 1h, rules: [{name: each, per: key, key: user, limit: 4, window: 1h, concurrency: 1}]}
tenants:
  more: {rules: [{name: each, concurrency: 3}]}
  uncapped: {rules: [{name: each, concurrency: unlimited}]}
  trial: {rules: [{name: each, shadow: true}]}
  off: {rules: [{name: each, disabled: true}]}
`)
	for tenant, want := range map[string]int{"acme": 1, "more": 3, "uncapped": 4, "trial": 6, "off": 6} {
		for _, user := range []string{"ann", "bob"} {
			c := tenantlimit.Call{Tenant: tenant}
			c.SetKey("user", user)
			assert.Equal(t, want, keepOpen(t, l, 6, c), tenant)
		}
	}
	assert.True(t, budgetOf(t, l, acme, "each:concurrency").Cap)
}

const oneExport = "default: {limit: 99, window: 1h, rules: [{name: exports, concurrency: 1, fleet: true}]}"

func TestAFleetsPlaceIsHeldForAsLongAsItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := tenantlimit.WithStore(newMemory(t))
		one, other := harness.New(t, oneExport, shared), harness.New(t, oneExport, shared)
		_, release, err := one.Admit(t.Context(), acme)
		require.NoError(t, err)
		one.Replace(oneExport + "\ncosts: {/a.B/C: 2}")
		for range 20 {
			time.Sleep(3100 * time.Millisecond)
			require.Equal(t, tenantlimit.ReasonConcurrency, other.Decide(acme).Reason)
			require.EqualValues(t, 1, budgetOf(t, other, acme, "exports").Used)
		}
		release()
		release()
		assert.EqualValues(t, 97, other.Decide(acme).Remaining, "the headers are the budget's, and refusals cost nothing")
		assert.Zero(t, budgetOf(t, other, acme, "exports").Used)
	})
}

func TestACallThatFindsTheServerFullGivesBackItsFleetsPlaceOnce(t *testing.T) {
	const two = "default: {limit: 99, window: 1h, rules: [{name: exports, concurrency: 2, fleet: true}]}\ncapacity: {concurrency: 1, wait: 0s}"
	l := harness.New(t, two)
	assert.Equal(t, 1, keepOpen(t, l, 5, acme))
	assert.EqualValues(t, 1, budgetOf(t, l, acme, "exports").Used)
}

func TestAFleetsCapAndItsRulesLimitNeverShareACounter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capped = "{name: exports, concurrency: 2, fleet: true"
		shared := tenantlimit.WithStore(newMemory(t))
		one, other := harness.New(t, withRules(capped+"}"), shared), harness.New(t, withRules(capped+", limit: 3, window: 1h}"), shared)
		require.Equal(t, 1, keepOpen(t, one, 1, acme))
		assert.Equal(t, 1, keepOpen(t, other, 9, acme), "the place that was taken before the rule had a limit counts")
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, budgetOf(t, other, acme, "exports").Used, "renewing the place leaves the hour's usage alone")
	})
}
