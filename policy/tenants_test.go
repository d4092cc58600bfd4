package policy_test

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

const withPlans = "default: {limit: 5, window: 1h}\nplans: {pro: {limit: 50, rules: [{name: daily, limit: 99, window: 1d}]}, team: {limit: 20}}"

// mainOf describes the main budget that a call meets.
func mainOf(t *testing.T, l *harness.Limiter, c tenantlimit.Call) string {
	t.Helper()
	usage, err := l.Usage(t.Context(), c)
	require.NoError(t, err)
	return fmt.Sprint(usage.Budgets[0].Limit, " from ", usage.Budgets[0].Source)
}

func entryWithLimit(n int64) policy.Policy {
	return policy.Policy{Budget: policy.Budget{}.WithLimit(n)}
}

func TestAnEntryFromCodeLiesBeneathTheFileAndOverrides(t *testing.T) {
	l, acme := harness.New(t, withPlans), tenantlimit.Call{Tenant: "acme"}
	require.NoError(t, l.Set.SetTenant("acme", entryWithLimit(7)))
	assert.Equal(t, 7, l.Offer(9, acme))
	assert.EqualValues(t, 7, l.Metric("ratelimit.limit")["main acme named"])

	l.Replace(withPlans + "\ntenants: {acme: {limit: 8}}")
	assert.Equal(t, "8 from tenant", mainOf(t, l, acme))
	l.Replace(withPlans)
	assert.Equal(t, "7 from code", mainOf(t, l, acme))

	require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "acme", Budget: policy.PerHour(1), Reason: "r", Until: time.Now().Add(time.Hour)}))
	require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Plan: "pro"}))
	assert.Equal(t, "1 from override", mainOf(t, l, acme))
	l.Set.ClearOverride("acme", "")
	assert.Equal(t, "50 from plan", mainOf(t, l, acme))

	l.Set.DeleteTenant("acme")
	l.Set.DeleteTenant("never set")
	l.Replace(withPlans)
	assert.Equal(t, "5 from default", mainOf(t, l, acme))
}

func TestAnEntryWithNoPlanGoesOnTheCalls(t *testing.T) {
	l := harness.New(t, withPlans)
	require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Concurrency: 3}))
	assert.Equal(t, "20 from plan", mainOf(t, l, tenantlimit.Call{Tenant: "acme", Plan: "team"}))
}

func TestABadEntryIsOneErrorAndChangesNothing(t *testing.T) {
	l := harness.New(t, withPlans)
	require.NoError(t, l.Set.SetTenant("acme", entryWithLimit(7)))
	for want, p := range map[string]policy.Policy{
		`tenants.acme.plan: "por" is unknown`:    {Plan: "por"},
		"tenants.acme.limit: -1 is out of range": entryWithLimit(-1),
		"is not a method pattern":                {Rules: []policy.Rule{{Name: "r", Methods: []string{"Query"}, Budget: policy.PerHour(1)}}},
	} {
		err := l.Set.SetTenant("acme", p)
		require.ErrorContains(t, err, want)
		_, ok := errors.AsType[*policy.FieldError](err)
		assert.True(t, ok)
	}
	require.ErrorContains(t, l.Set.SetTenant("", entryWithLimit(1)), "cannot be empty")
	assert.Equal(t, "7 from code", mainOf(t, l, tenantlimit.Call{Tenant: "acme"}))
	assert.NoError(t, l.Set.Health().Err)
}

func TestEntriesFallBackWhileTheirPlanIsGone(t *testing.T) {
	l := harness.New(t, withPlans)
	blocked := entryWithLimit(0)
	blocked.Plan, blocked.Rules = "pro", []policy.Rule{{Name: "daily", Disabled: new(true)}}
	for id, p := range map[string]policy.Policy{
		"plain": {Plan: "pro"}, "blocked": blocked, "bursty": {Plan: "pro", Budget: policy.Budget{}.WithBurst(30)}, "team": {Plan: "team"},
	} {
		require.NoError(t, l.Set.SetTenant(id, p))
	}
	l.Replace("default: {limit: 5, window: 1h}\nplans: {team: {limit: 20}}")
	for id, want := range map[string]string{"plain": "5 from default", "blocked": "0 from code", "bursty": "5 from default", "team": "20 from plan"} {
		assert.Equal(t, want, mainOf(t, l, tenantlimit.Call{Tenant: id, Plan: "team"}), id)
	}
	assert.Len(t, l.Log.Lines("tenants=3"), 1)
	assert.Equal(t, map[string]int64{"": 3}, l.Metric("ratelimit.policy.fallbacks"))
	l.Set.DeleteTenant("bursty")
	assert.Equal(t, 2, l.Set.Health().Fallbacks)

	l.Replace(withPlans)
	assert.Equal(t, "50 from plan", mainOf(t, l, tenantlimit.Call{Tenant: "plain"}))
	assert.Zero(t, l.Set.Health().Fallbacks)
}

func TestEntriesWithNewPatternsWhileCallsGoOn(t *testing.T) {
	l := harness.New(t, `
default: {limit: 1000000, window: 1h, rules: [{name: search, methods: [/a.Search/*], limit: 3, window: 1h}]}
plans: {pro: {}}
costs: {/a.Reports/*: 2}`)
	var callers sync.WaitGroup
	done := make(chan struct{})
	callers.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-done:
				return
			default:
				assert.True(t, l.Decide(tenantlimit.Call{Tenant: fmt.Sprint(i % 200), Plan: "pro", Method: "/a.Other/Call"}).Allowed)
			}
		}
	})
	for i := range 200 {
		method := fmt.Sprint("/a.Reports/Export", i)
		p := policy.Policy{Rules: []policy.Rule{{Name: "exports", Methods: []string{method}, Budget: policy.PerHour(4)}}}
		require.NoError(t, l.Set.SetTenant(fmt.Sprint(i), p))
		p.Rules[0].Methods[0] = "/changed.Afterwards/*"
		assert.Equal(t, 2, l.Offer(5, tenantlimit.Call{Tenant: fmt.Sprint(i), Method: method}))
		assert.Equal(t, 3, l.Offer(5, tenantlimit.Call{Tenant: fmt.Sprint("unlisted-", i), Method: "/a.Search/Query"}))
	}
	close(done)
	callers.Wait()
}

func TestMistakesInUnitsAndKeys(t *testing.T) {
	const inherited = "default: {limit: 1, window: 1s, rules: [{name: t, unit: tokens, per: key, key: user, limit: 900, window: 1m, reserve: 500}]}\n"
	rule := func(keys string) string { return inherited + "tenants: {a: {rules: [{" + keys + "}]}}" }
	const own = "name: r, limit: 10, window: 1m, "
	for keys, want := range map[string]string{
		own + "unit: bytes, reserve: -1":          "reserve: must be at least 1",
		own + "unit: bytes, reserve: 2e+12":       "is out of range",
		own + "unit: bytes, reserve: 11":          "11 is above the rule's limit or burst of 10",
		own + "unit: bytes, reserve: 6, burst: 5": "6 is above the rule's limit or burst of 5",
		own + "reserve: 2":                        "reserve: is only for a rule with a unit",
		own + "unit: input tokens":                `"input tokens" is not a unit name`,
		own + "unit: , reserve: 2":                "unit: has no value",
		own + "per: key":                          "is key, but the rule names none",
		own + "key: user":                         `key: is only for a rule with "per: key"`,
		own + "per: key, key: a=b":                `"a=b" is not a key name`,
		"name: t, limit: 400":                     "500 is above the rule's limit or burst of 400",
		"name: t, per: address, key: project":     `key: is only for a rule with "per: key"`,
		"name: t, limit: 0":                       "",
		"name: t, per: tenant, unlimited: true":   "",
		"name: t, key: project, reserve: 900":     "",
	} {
		_, err := policyfile.Parse("f", []byte(rule(keys)))
		if want == "" {
			assert.NoError(t, err, keys)
			continue
		}
		assert.ErrorContains(t, err, want, keys)
		assert.Regexp(t, `^f:2: [^\n]*$`, fmt.Sprint(err), keys)
	}
}

// ownEntries are the ways in which a tenant's rule can name something that no other does.
var ownEntries = map[string]func(i int) policy.Rule{
	"method":   func(i int) policy.Rule { return policy.Rule{Methods: []string{fmt.Sprint("/a.Reports/Export", i)}} },
	"wildcard": func(i int) policy.Rule { return policy.Rule{Methods: []string{fmt.Sprintf("/v1/%d/*", i), "/*"}} },
	"unit":     func(i int) policy.Rule { return policy.Rule{Unit: fmt.Sprint("unit", i)} },
}

// loadTenants sets so many tenants, and then reloads the policy beneath them.
func loadTenants(tb testing.TB, tenants int, ruleOf func(int) policy.Rule) {
	config := policy.Config{Default: policy.Policy{Budget: policy.PerHour(5)}}
	set, err := policy.NewSet(config, policy.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(tb, err)
	for i := range tenants {
		rule := ruleOf(i)
		rule.Name, rule.Budget = "own", policy.PerHour(1)
		require.NoError(tb, set.SetTenant(fmt.Sprint(i), policy.Policy{Rules: []policy.Rule{rule}}))
	}
	require.NoError(tb, set.Replace(config))
}

func bytesAllocated(f func()) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestEntriesWithPatternsOfTheirOwnTakeLinearWork(t *testing.T) {
	for name, ruleOf := range ownEntries {
		few := bytesAllocated(func() { loadTenants(t, 500, ruleOf) })
		many := bytesAllocated(func() { loadTenants(t, 2000, ruleOf) })
		assert.Less(t, many/few, 6.0, "four times the tenants, each with its own %s", name)
	}
}

func BenchmarkSetTenantWithItsOwn(b *testing.B) {
	for name, ruleOf := range ownEntries {
		for _, tenants := range []int{2000, 20_000} {
			b.Run(fmt.Sprint(name, "/tenants=", tenants), func(b *testing.B) {
				for b.Loop() {
					loadTenants(b, tenants, ruleOf)
				}
			})
		}
	}
}

func TestPatternsFromCodeMeetWhateverTheirOrder(t *testing.T) {
	const method = "/v1/files/big"
	patterns := []string{method, "/v1/files/*", "/v1/*", "/*"}
	for first := range patterns {
		l := harness.New(t, "default: {limit: 100, window: 1h}\ncosts: {/v1/*: 2}")
		l.Decide(tenantlimit.Call{Method: method}) // The method is now cached, with no rule.
		for _, pattern := range slices.Concat(patterns[first:], patterns[:first]) {
			rule := policy.Rule{Name: "own", Methods: []string{pattern}, Budget: policy.PerHour(6)}
			require.NoError(t, l.Set.SetTenant(pattern, policy.Policy{Rules: []policy.Rule{rule}}))
		}
		for _, tenant := range patterns {
			assert.Equal(t, 3, l.Offer(9, tenantlimit.Call{Tenant: tenant, Method: method}), "%s, with %s set first", tenant, patterns[first])
		}
	}
}

// The policy page states this rule, with these figures.
func TestALongerWindowStartsAtTheTenantsNextCall(t *testing.T) {
	for callsAtOnce, want := range map[int]int{0: 20, 1: 15} {
		synctest.Test(t, func(t *testing.T) {
			l, acme := harness.New(t, withPlans), tenantlimit.Call{Tenant: "acme"}
			require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Budget: policy.PerSecond(5)}))
			require.Equal(t, 5, l.Offer(9, acme))
			require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Budget: policy.PerMinute(20)}))
			passed := l.Offer(callsAtOnce, acme)
			time.Sleep(3 * time.Second)
			assert.Equal(t, want, passed+l.Offer(30, acme))
		})
	}
}
