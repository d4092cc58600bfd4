package policy_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

func override(tenant string, b policy.Budget) policy.Override {
	return policy.Override{Tenant: tenant, Budget: b, Reason: "launch day", By: "ops", Until: time.Now().Add(10 * time.Minute)}
}

func limitOf(n int64) policy.Budget { return policy.Budget{}.WithLimit(n) }

func TestAnOverrideSurvivesReloadsAndEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, acme := harness.New(t, `default: {limit: 2, window: 1h}`), tenantlimit.Call{Tenant: "acme"}
		require.Equal(t, 2, l.Offer(9, acme))
		require.NoError(t, l.Set.SetOverride(override("acme", limitOf(5))))
		assert.Equal(t, 3, l.Offer(9, acme), "usage is left alone")
		assert.Equal(t, 2, l.Offer(9, tenantlimit.Call{Tenant: "globex"}))
		assert.Equal(t, map[string]int64{"": 1}, l.Metric("ratelimit.policy.overrides"))

		l.Replace(`default: {limit: 3, window: 2h}`)
		time.Sleep(10*time.Minute - 1)
		assert.Equal(t, []string{"main 5/2h"}, budgets(t, l, acme))
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		assert.Equal(t, []string{"main 3/2h"}, budgets(t, l, acme))
		assert.Empty(t, l.Set.Overrides())

		assert.Len(t, l.Log.Lines(`override set" tenant=acme budget="5 per inherited window"`), 1)
		assert.Len(t, l.Log.Lines(`by=ops reason="launch day"`), 1)
		assert.Len(t, l.Log.Lines(`override ended" tenant=acme set_by=ops`), 1)
	})
}

const overridable = `
default:
  limit: 4
  window: 1h
  burst: 2
  rules: [{name: own, methods: /a.B/Own, limit: 3, window: 1h, standalone: true}]
plans: {pro: {limit: 8, window: 1d}}
tenants:
  trial: {shadow: true}
  exact: {algorithm: exact}
  free: {unlimited: true}
  spammer: {limit: 0}`

func TestWhatAnOverrideChanges(t *testing.T) {
	for _, c := range []struct {
		tenant, plan string
		budget       policy.Budget
		// Each of these counts is out of 20 calls.
		main, own int
	}{
		{"acme", "", limitOf(6), 6, 3},
		{"acme", "", policy.Budget{}.WithWindow(time.Minute), 4, 3},
		{"acme", "pro", policy.Budget{}.WithWindow(time.Minute), 8, 3},
		{"acme", "", limitOf(0), 0, 0},
		{"acme", "", policy.Unlimited(), 20, 20},
		{"", "", limitOf(1), 1, 3},
		{"trial", "", limitOf(1), 1, 20},
		{"exact", "", limitOf(50_000), 20, 3},
		{"free", "", policy.PerHour(7), 7, 0},
		{"spammer", "", limitOf(7), 7, 3},
	} {
		l := harness.New(t, overridable)
		require.NoError(t, l.Set.SetOverride(override(c.tenant, c.budget)))
		assert.Equal(t, c.main, l.Offer(20, tenantlimit.Call{Tenant: c.tenant, Plan: c.plan}), "%+v", c)
		assert.Equal(t, c.own, l.Offer(20, tenantlimit.Call{Tenant: c.tenant, Plan: c.plan, Method: "/a.B/Own"}), "%+v", c)
	}
}

func TestAMistakenOverrideChangesNothing(t *testing.T) {
	l := harness.New(t, overridable)
	for want, edit := range map[string]func(*policy.Override){
		"limit: is missing: give":            func(o *policy.Override) { o.Budget = policy.Budget{} },
		"limit: -1 is out of range":          func(o *policy.Override) { o.Budget = limitOf(-1) },
		"not a burst":                        func(o *policy.Override) { o.Budget = o.Budget.WithBurst(1) },
		"reason: is missing":                 func(o *policy.Override) { o.Reason = "" },
		"reason: must be text":               func(o *policy.Override) { o.Reason = strings.Repeat("x", 1001) },
		"by: must be text":                   func(o *policy.Override) { o.By = "\xff" },
		"until: must be in the future":       func(o *policy.Override) { o.Until = time.Time{} },
		"within 366 days":                    func(o *policy.Override) { o.Until = time.Now().AddDate(2, 0, 0) },
		"window: is missing, and the tenant": func(o *policy.Override) { o.Tenant = "free" },
		"limit: is missing, and the tenant":  func(o *policy.Override) { o.Tenant, o.Budget = "free", policy.Budget{}.WithWindow(time.Hour) },
	} {
		o := override("acme", limitOf(5))
		edit(&o)
		require.ErrorContains(t, l.Set.SetOverride(o), want)
	}
	assert.Empty(t, l.Set.Overrides())
}

func TestClearAndReplaceOverrides(t *testing.T) {
	l := harness.New(t, overridable)
	a, b, ended := override("a", limitOf(1)), override("b", limitOf(1)), override("c", limitOf(1))
	ended.Until = time.Now().Add(-time.Second)
	for range 2 {
		require.NoError(t, l.Set.ReplaceOverrides([]policy.Override{b, a, ended}))
	}
	assert.Len(t, l.Log.Lines("override"), 2, "only changes are logged")
	require.Error(t, l.Set.ReplaceOverrides([]policy.Override{{Tenant: "d"}}))

	assert.True(t, l.Set.ClearOverride("a", "night shift"))
	assert.False(t, l.Set.ClearOverride("a", "night shift"))
	assert.Len(t, l.Log.Lines(`override cleared" tenant=a by="night shift"`), 1)
	require.Len(t, l.Set.Overrides(), 1)
	assert.True(t, b.Equal(l.Set.Overrides()[0]))

	var many []policy.Override
	for i := range 10_000 {
		many = append(many, override(fmt.Sprint(i), limitOf(1)))
	}
	require.NoError(t, l.Set.ReplaceOverrides(many))
	require.ErrorContains(t, l.Set.SetOverride(a), "10,000 overrides already")
	require.NoError(t, l.Set.ReplaceOverrides(nil))
	assert.Empty(t, l.Set.Overrides())
}

func TestOverridesTakeLinearWork(t *testing.T) {
	eachUser := policy.Rule{Name: "each", Per: policy.ByKey, Key: "user", Budget: policy.PerHour(2)}
	config := policy.Config{Default: policy.Policy{Budget: policy.PerHour(5), Rules: []policy.Rule{eachUser}}}
	aims := map[string]func(o *policy.Override, i int){
		"tenants":           func(o *policy.Override, i int) { o.Tenant = fmt.Sprint(i) },
		"one tenant's keys": func(o *policy.Override, i int) { o.Rule, o.Key = "each", fmt.Sprint("user=", i) },
	}
	endings := map[string]func(set *policy.Set){
		"cleared": func(set *policy.Set) {
			for _, o := range set.Overrides() {
				set.ClearOverride(o.Tenant, "ops", o.Target())
			}
		},
		"ending in turn": func(*policy.Set) { time.Sleep(time.Hour) },
	}
	for aimName, aim := range aims {
		for endingName, end := range endings {
			synctest.Test(t, func(t *testing.T) {
				work := func(overrides int) float64 {
					return bytesAllocated(func() {
						set, err := policy.NewSet(config, policy.WithLogger(slog.New(slog.DiscardHandler)))
						require.NoError(t, err)
						for i := range overrides {
							o := override("acme", policy.PerHour(1))
							o.Until = time.Now().Add(time.Duration(overrides-i) * time.Second)
							aim(&o, i)
							require.NoError(t, set.SetOverride(o))
						}
						end(set)
						require.Empty(t, set.Overrides())
					})
				}
				ratio := work(3000) / work(300)
				t.Logf("%s, %s: %.1f", aimName, endingName, ratio)
				assert.Less(t, ratio, 14.0, "ten times the overrides of %s, %s", aimName, endingName)
			})
		}
	}
}

func TestAnOverrideAmongOthersStartsAndEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withPlans)
		for _, length := range []time.Duration{time.Hour, time.Second, 15 * time.Second, 2 * time.Hour} {
			o := policy.Override{Tenant: length.String(), Budget: policy.PerHour(1), Reason: "r", Until: time.Now().Add(length)}
			require.NoError(t, l.Set.SetOverride(o))
		}
		start := time.Now()
		for _, length := range []time.Duration{time.Second, 15 * time.Second} {
			call := tenantlimit.Call{Tenant: length.String()}
			time.Sleep(time.Until(start.Add(length - 1)))
			assert.Equal(t, "1 from override", mainOf(t, l, call))
			time.Sleep(time.Nanosecond)
			synctest.Wait()
			assert.Equal(t, "5 from default", mainOf(t, l, call))
		}
		l.Set.ClearOverride("1h0m0s", "")
		assert.Equal(t, "5 from default", mainOf(t, l, tenantlimit.Call{Tenant: "1h0m0s"}))
		assert.Equal(t, map[string]int64{"": 1}, l.Metric("ratelimit.policy.overrides"))
	})
}
