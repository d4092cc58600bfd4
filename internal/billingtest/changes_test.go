package billingtest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestAResetGivesRoomAndLeavesTheBill(t *testing.T) {
	for name, reset := range map[string]func(*testing.T, *node) error{
		"of the tenant": func(t *testing.T, n *node) error { return n.ResetUsage(t.Context(), acme) },
		"of the rule":   func(t *testing.T, n *node) error { return n.ResetRule(t.Context(), acme, "monthly") },
	} {
		t.Run(name, func(t *testing.T) {
			inJanuary(t, func(t *testing.T) {
				n := onFile(t, monthly("limit: 5000000"))
				serve(t, n.Limiter, acme, 3_000_000)
				require.NoError(t, reset(t, n))
				n.deployAt(date(time.January, 11))
				assert.EqualValues(t, 5_000_000, quota(t, n.Limiter, acme, "monthly").Remaining)
				serve(t, n.Limiter, acme, 7)
				assert.Equal(t, sums{"monthly": 3_000_007}, billed(t, n.Limiter, time.January))
			})
		})
	}
}

func TestAResetOfOneRuleLeavesTheOthersAndItsGrants(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, "default: {limit: 9, period: month, rules: [{name: daily, limit: 2, period: day}]}")
		require.NoError(t, l.Grant(t.Context(), acme, "daily", 1))
		assert.Equal(t, 3, l.Offer(9, acme))
		require.NoError(t, l.ResetRule(t.Context(), acme, "daily"))
		assert.Equal(t, 3, l.Offer(9, acme))
		assert.EqualValues(t, 6, quota(t, l, acme, "main").Used)
	})
}

const freeAndPro = `
default: {limit: 1000000, window: 1s}
plans:
  pro: {rules: [{name: quota, limit: 1000, period: month}]}
  free: {rules: [{name: quota, limit: 10, period: day}]}
`

var (
	onPro  = tenantlimit.Call{Tenant: "acme", Plan: "pro"}
	onFree = tenantlimit.Call{Tenant: "acme", Plan: "free"}
)

func TestARuleOfTheSameNameInAnotherPlanDoesNotRefillTheMonth(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		n := onFile(t, freeAndPro)
		tooCostly := onFree
		tooCostly.Cost = 11
		admitted := 0
		for day := range 3 {
			n.deployAt(date(time.January, 11+day))
			admitted += n.Offer(1100, onPro)
			require.Zero(t, n.Offer(1, tooCostly))
			require.Equal(t, 10, n.Offer(11, onFree))
		}
		assert.Equal(t, 1000, admitted)

		used := map[policy.Period]int64{}
		for _, row := range export(t, n.Limiter, 2027, time.January) {
			used[row.Period] += row.Used
		}
		assert.Equal(t, map[policy.Period]int64{policy.Month: 1000, policy.Day: 30}, used)
	})
}

func TestTheMonthIsBilledAfterAFallBackToADailyPlan(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		n := onFile(t, freeAndPro)
		n.Offer(700, onPro)
		for day := 20; day <= 33; day++ {
			n.deployAt(date(time.January, day))
			n.Offer(1, onFree)
		}
		assert.Equal(t, sums{"quota": 700 + 12}, billed(t, n.Limiter, time.January))
		assert.Equal(t, sums{"quota": 2}, billed(t, n.Limiter, time.February))
	})
}

func TestAGrantAddsUpAndEndsWithItsPeriod(t *testing.T) {
	for _, day := range []int{10, 28} {
		startingAt(t, date(time.January, day), func(t *testing.T) {
			n := onFile(t, freeAndPro)
			require.NoError(t, n.Grant(t.Context(), onPro, "quota", 30))
			require.NoError(t, n.Grant(t.Context(), onPro, "quota", 20))

			n.deployAt(date(time.January, 31))
			b := quota(t, n.Limiter, onPro, "quota")
			assert.EqualValues(t, 50, b.Periods.Current.Granted)
			assert.EqualValues(t, 1050, b.Limit)
			assert.Equal(t, 1050, n.Offer(1100, onPro))
			assert.EqualValues(t, 1050, n.Decide(onPro).Limit)

			n.deployAt(date(time.February, 1))
			assert.Equal(t, 1000, n.Offer(1100, onPro))
			assert.Equal(t, sums{"quota": 1050}, billed(t, n.Limiter, time.January))
		})
	}
}

func TestAGrantAddsToThePlanThatComesAfterIt(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, "default: {limit: 10, period: month}\nplans: {pro: {limit: 100}}")
		require.NoError(t, l.Grant(t.Context(), acme, "", 5))
		require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Plan: "pro"}))
		assert.Equal(t, 105, l.Offer(200, acme))
	})
}

func TestAGrantIsForOneKeyAndLiftsNoBlock(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, "default: {limit: 99, window: 1s, rules: [{name: each, per: key, key: user, limit: 2, period: month}]}")
		require.NoError(t, l.Grant(t.Context(), asUser("ann"), "each", 3))
		assert.Equal(t, 2, l.Offer(9, asUser("bob")))
		assert.Equal(t, 4, l.Offer(4, asUser("ann")))
		override(t, l, "acme", "each", policy.Budget{}.WithLimit(0))
		assert.Equal(t, tenantlimit.ReasonBlocked, l.Decide(asUser("ann")).Reason)
	})
}

func TestAMistakenGrantIsAnError(t *testing.T) {
	l := inMemory(t, "default: {limit: 9, window: 1s, rules: [{name: each, per: key, key: user, limit: 2, period: month}]}")
	for mistake, err := range map[string]error{
		"an unknown rule":            l.Grant(t.Context(), acme, "typo", 1),
		"no period":                  l.Grant(t.Context(), acme, "main", 1),
		"no key":                     l.Grant(t.Context(), acme, "each", 1),
		"no units":                   l.Grant(t.Context(), asUser("ann"), "each", 0),
		"units below zero":           l.Grant(t.Context(), asUser("ann"), "each", -1),
		"too many units":             l.Grant(t.Context(), asUser("ann"), "each", store.MaxLimit+1),
		"a reset of an unknown rule": l.ResetRule(t.Context(), acme, "typo"),
	} {
		assert.ErrorIs(t, err, tenantlimit.ErrNoSuchBudget, mistake)
	}
}

func TestGrantsAndOverridesOutlastTheNode(t *testing.T) {
	for name, restart := range map[string]func(*node){
		"a deploy": func(n *node) { n.deployAt(time.Now()) },
		"a crash": func(n *node) {
			time.Sleep(2 * time.Second)
			n.crash()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inJanuary(t, func(t *testing.T) {
				n := onFile(t, "default: {limit: 10, period: month}")
				require.NoError(t, n.Grant(t.Context(), acme, "main", 5))
				override(t, n.Limiter, "spammer", "", policy.Budget{}.WithLimit(0))
				override(t, n.Limiter, "pardoned", "", policy.Budget{}.WithLimit(0))
				require.True(t, n.Set.ClearOverride("pardoned", "on-call"))
				restart(n)
				restart(n)
				assert.Equal(t, 15, n.Offer(20, acme))
				assert.Zero(t, n.Offer(1, tenantlimit.Call{Tenant: "spammer"}))
				assert.Equal(t, 1, n.Offer(1, tenantlimit.Call{Tenant: "pardoned"}))
			})
		})
	}
}

func TestAClockThatIsWrongForOneCallHarmsNoMonth(t *testing.T) {
	for _, wrong := range []time.Time{date(time.January, 10).AddDate(1, 0, 0), date(time.January, 10).AddDate(9, 0, 0), date(time.January, -20)} {
		var clock atomic.Int64
		set := func(at time.Time) { clock.Store(at.Unix()) }
		set(date(time.January, 10))
		memory := newMemory(t, store.WithClock(func() time.Time { return time.Unix(clock.Load(), 0) }))
		l := harness.New(t, "default: {limit: 10, period: month}", tenantlimit.WithStore(memory))
		l.Offer(7, acme)
		set(wrong)
		l.Offer(1, acme)

		set(date(time.January, 11))
		assert.Equal(t, 3, l.Offer(9, acme), wrong)
		assert.Equal(t, 21*24*time.Hour, l.Decide(acme).RetryAfter, wrong)
		set(date(time.February, 1))
		assert.Equal(t, 10, l.Offer(20, acme), wrong)
		assert.Equal(t, sums{"main": 10}, billed(t, l, time.January), wrong)
	}
}

func TestAWrongClockRemovesNoRowsWhereYearsHaveManyAnchors(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		var clock atomic.Int64
		clock.Store(time.Now().Unix())
		memory := newMemory(t, store.WithClock(func() time.Time { return time.Unix(clock.Load(), 0) }))
		l := harness.New(t, monthly("limit: 1000, per: key, key: user"), tenantlimit.WithStore(memory))
		serve(t, l, asUser("ann"), 70)

		clock.Store(time.Now().AddDate(2, 0, 0).Unix())
		for month := time.January; month <= time.December; month++ {
			yearly := policy.Policy{Budget: policy.PerPeriod(9, policy.Year), Anchor: date(month, 1).Format(time.DateOnly)}
			require.NoError(t, l.Set.SetTenant(month.String(), yearly))
			l.Offer(1, tenantlimit.Call{Tenant: month.String()})
		}
		clock.Store(time.Now().Unix())
		assert.Equal(t, sums{"monthly user=ann": 70}, billed(t, l, time.January))
	})
}
