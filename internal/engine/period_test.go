package engine_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A bubble's clock starts at midnight in UTC on Saturday, the first of January 2000.
func in2000(month time.Month, day, hour int) time.Time {
	return time.Date(2000, month, day, hour, 0, 0, 0, time.UTC)
}

const monthlyTokens = `
default:
  limit: 600
  window: 1m
  rules: [{name: monthly, unit: tokens, reserve: 100, limit: 10000, period: month}]
`

func budgetOf(t *testing.T, l *harness.Limiter, c tenantlimit.Call, rule string) tenantlimit.BudgetUsage {
	t.Helper()
	usage, err := l.Usage(t.Context(), c)
	require.NoError(t, err)
	for _, b := range usage.Budgets {
		if b.Rule == rule {
			return b
		}
	}
	require.FailNow(t, "no such budget", "%s among %+v", rule, usage.Budgets)
	return tenantlimit.BudgetUsage{}
}

func serveTokens(t *testing.T, l *harness.Limiter, c tenantlimit.Call, n int64) {
	t.Helper()
	permit, err := l.Acquire(t.Context(), c)
	require.NoError(t, err)
	defer permit.Release()
	require.True(t, permit.Decision().Allowed)
	_, err = permit.Charge(t.Context(), "tokens", n)
	require.NoError(t, err)
}

func TestARefusalNamesThePeriodsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `
default: {limit: 1, period: month}
plans:
  eastern: {zone: America/New_York}
tenants:
  acme: {plan: eastern, anchor: 2025-01-31}
  weekly: {period: week}
  yearly: {period: year, anchor: 2024-02-29}
  ruled: {limit: 9, window: 1s, zone: Asia/Kolkata, rules: [{name: hourly, limit: 1, period: hour}]}
`)
		require.NoError(t, l.Set.SetTenant("code", policy.Policy{Plan: "eastern", Budget: policy.PerPeriod(1, policy.Day)}))
		client := harness.ServeInBubble(t, l.Limiter).Client()
		for tenant, end := range map[string]time.Time{
			"plain": in2000(2, 1, 0), "acme": in2000(1, 31, 5), "weekly": in2000(1, 3, 0), "yearly": in2000(2, 29, 0),
			"ruled": in2000(1, 1, 0).Add(30 * time.Minute), "code": in2000(1, 1, 5),
		} {
			served := harness.Unary(harness.As(t, tenant), client, "")
			require.NoError(t, served.Err)
			assert.Equal(t, fmt.Sprint(end.Unix()), harness.LimiterKeys(served.Header)["reset"], tenant)
			refused := harness.LimiterKeys(harness.Unary(harness.As(t, tenant), client, "").Trailer)
			assert.Equal(t, fmt.Sprint(end.Unix()), refused["reset"], tenant)
			assert.Equal(t, fmt.Sprint(int(time.Until(end).Seconds())), refused["retry-after"], tenant)
		}
	})
}

func TestACallsPlanBringsItsCalendarAndKeepsTheUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 2, period: month}\nplans: {pro: {limit: 5, anchor: 2000-01-15}}")
		assert.Equal(t, 2, l.Offer(9, acme))
		assert.Equal(t, 3, l.Offer(9, tenantlimit.Call{Tenant: "acme", Plan: "pro"}))
		assert.Equal(t, time.Until(in2000(1, 15, 0)), l.Decide(tenantlimit.Call{Tenant: "new", Plan: "pro"}).ResetAfter)
	})
}

func TestAPeriodsBurstRolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 48, period: day, burst: 2}")
		time.Sleep(time.Minute)
		assert.Equal(t, 2, l.Offer(9, acme))
		assert.Equal(t, time.Hour, l.Decide(acme).RetryAfter)
	})
}

func TestUsageShowsUseReservesAndOverdraftApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, monthlyTokens+"tenants: {rolling: {rules: [{name: monthly, window: 30d}]}}")
		inFlight, err := l.Acquire(t.Context(), acme)
		require.NoError(t, err)
		defer inFlight.Release()
		serveTokens(t, l, acme, 15_000)
		b := budgetOf(t, l, acme, "monthly")
		assert.Equal(t, [3]int64{15_000, 5100, 0}, [3]int64{b.Used, b.Overdraft, b.Remaining})
		assert.Equal(t, &store.Periods{Current: store.PeriodUsage{Start: in2000(1, 1, 0), End: in2000(2, 1, 0), Used: 15_000, Reserved: 100}}, b.Periods)

		rolling := tenantlimit.Call{Tenant: "rolling"}
		serveTokens(t, l, rolling, 15_000)
		b = budgetOf(t, l, rolling, "monthly")
		assert.Equal(t, [2]int64{15_000, 5000}, [2]int64{b.Used, b.Overdraft})
	})
}

func TestALongCallsChargesGoToThePeriodsInWhichTheyAreMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, monthlyTokens+"tenants: {acme: {rules: [{name: monthly, period: hour}]}}")
		permit, err := l.Acquire(t.Context(), acme)
		require.NoError(t, err)
		_, err = permit.Charge(t.Context(), "tokens", 30)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		_, err = permit.Charge(t.Context(), "tokens", 20)
		require.NoError(t, err)
		permit.Release()
		assert.Equal(t, &store.Periods{
			Current: store.PeriodUsage{Start: in2000(1, 1, 1), End: in2000(1, 1, 2), Used: 20},
			Last:    store.PeriodUsage{Start: in2000(1, 1, 0), End: in2000(1, 1, 1), Used: 30},
		}, budgetOf(t, l, acme, "monthly").Periods)
	})
}

func TestATenantThatAnOverrideMadeUnlimitedIsStillCounted(t *testing.T) {
	for _, rule := range []string{"", "monthly"} {
		l := harness.New(t, monthlyTokens)
		serveTokens(t, l, acme, 1000)
		require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "acme", Rule: rule, Budget: policy.Unlimited(), Reason: "a launch", Until: time.Now().Add(time.Hour)}))
		for range 4 {
			serveTokens(t, l, acme, 25_000)
		}
		b := budgetOf(t, l, acme, "monthly")
		assert.True(t, b.Unlimited)
		assert.EqualValues(t, 101_000, b.Used)
		require.True(t, l.Set.ClearOverride("acme", "", policy.Target{Rule: rule}))
		assert.False(t, l.Decide(acme).Allowed)
	}
}

func TestTotalsNameTenantsRulesAndKeysButNoQuota(t *testing.T) {
	l := recording(t, "default: {limit: 9, period: year, rules: [{name: each, per: key, key: user, limit: 9, period: year}, {name: rolls, limit: 9, window: 1h}]}")
	ann := acme
	ann.SetKey("user", "ann")
	l.Offer(2, ann)
	d, err := l.Take(t.Context(), "acme", 1, tenantlimit.Quota{Name: "mails", Budget: policy.PerPeriod(1, policy.Year)})
	require.NoError(t, err)
	assert.WithinDuration(t, time.Date(time.Now().UTC().Year()+1, 1, 1, 0, 0, 0, 0, time.UTC), time.Now().Add(d.ResetAfter), time.Hour)

	var rows []string
	for total, err := range l.Totals(t.Context()) {
		require.NoError(t, err)
		rows = append(rows, fmt.Sprint(total.Tenant, " ", total.Rule, " ", total.Part, " ", total.Current.Used))
	}
	assert.ElementsMatch(t, []string{"acme main  2", "acme each user=ann 2"}, rows)
}

func TestAStoreOfThreeMethodsTakesNoQuotaThatItCannotKeep(t *testing.T) {
	l := harness.New(t, oneAnHour, tenantlimit.WithStore(struct{ store.Store }{newMemory(t)}))
	_, err := l.Take(t.Context(), "ann", 1, tenantlimit.Quota{Name: "mails", Budget: policy.PerPeriod(1, policy.Year)})
	require.ErrorContains(t, err, "store.Ledger")
	_, err = l.Charge(t.Context(), "ann", 1, mails)
	require.ErrorContains(t, err, "store.Adjuster")
	d, err := l.Take(t.Context(), "ann", 1, mails)
	require.NoError(t, err)
	assert.True(t, d.Allowed)
}

func override(t *testing.T, l *harness.Limiter, rule, key string, b policy.Budget) {
	t.Helper()
	require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "acme", Rule: rule, Key: key, Budget: b, Reason: "a ticket", Until: time.Now().Add(time.Hour)}))
}

// recording returns a limiter that keeps a record of usage, as one with the default store does not.
func recording(t *testing.T, yaml string, opts ...tenantlimit.Option) *harness.Limiter {
	return harness.New(t, yaml, append(opts, tenantlimit.WithStore(newMemory(t)))...)
}

// billed returns what has been used in the current period, by rule and part.
func billed(t *testing.T, l *harness.Limiter) map[string]int64 {
	t.Helper()
	used := map[string]int64{}
	for total, err := range l.Totals(t.Context()) {
		require.NoError(t, err)
		used[strings.TrimSpace(total.Rule+" "+total.Part)] += total.Current.Used
	}
	return used
}

func TestAHugeReserveDoesNotHideAnUnlimitedTenantsUse(t *testing.T) {
	l := recording(t, monthlyTokens)
	serveTokens(t, l, acme, 1)
	override(t, l, "", "", policy.Unlimited())
	greedy := acme
	greedy.Reserve("tokens", store.MaxLimit)
	serveTokens(t, l, greedy, 500)
	assert.EqualValues(t, 501, billed(t, l)["monthly"])
}

func TestAnUnlimitedTenantsMessagesAreStillCounted(t *testing.T) {
	l := recording(t, "default: {limit: 9, window: 1m, messages: {limit: 2, period: year}}")
	override(t, l, "", "", policy.Unlimited())
	upload, err := harness.Serve(t, l.Limiter).Client().Upload(harness.As(t, "acme"))
	require.NoError(t, err)
	for range 5 {
		require.NoError(t, upload.Send(&testpb.Note{}))
	}
	_, err = upload.CloseAndRecv()
	require.NoError(t, err)
	assert.EqualValues(t, 5, billed(t, l)["messages"])
}

func TestABlockedPeriodKeepsCountingTheCallsInFlight(t *testing.T) {
	for _, block := range []policy.Budget{policy.Budget{}.WithLimit(0), policy.PerMinute(0)} {
		l := recording(t, monthlyTokens)
		inFlight := acquire(t, l, acme)
		override(t, l, "monthly", "", block)
		assert.Equal(t, tenantlimit.ReasonBlocked, spend(t, inFlight, 700).Reason)
		inFlight.Release()
		assert.EqualValues(t, 700, billed(t, l)["monthly"])
		assert.EqualValues(t, 700, budgetOf(t, l, acme, "monthly").Used)
	}
}

func TestAnOverridesWindowLeavesThePeriodOfACallsPlanInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := recording(t, "default: {limit: 9, window: 1m}\nplans: {pro: {limit: 3, period: month}}")
		override(t, l, "", "", policy.PerMinute(2))
		pro := tenantlimit.Call{Tenant: "acme", Plan: "pro"}
		assert.Equal(t, 2, l.Offer(9, pro))
		time.Sleep(time.Minute)
		assert.Equal(t, 1, l.Offer(9, pro))
		assert.EqualValues(t, 3, billed(t, l)["main"])
	})
}

const eachUserDaily = "default: {limit: 9999, window: 1s, rules: [{name: each, per: key, key: user, limit: 2, period: day}]}"

func TestAKeyWithAnOverrideHasItsOwnCounterPastTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := recording(t, eachUserDaily, tenantlimit.WithMaxKeysPerRule(1))
		l.Offer(1, user("acme", "ann"))
		override(t, l, "each", "user=bob", policy.Unlimited())
		assert.Equal(t, 5, l.Offer(5, user("acme", "bob")))
		assert.Equal(t, 2, l.Offer(5, user("acme", "cat")))
		assert.Equal(t, map[string]int64{"each user=ann": 1, "each user=bob": 5, "each shared": 2}, billed(t, l))
	})
}

func TestAKeyIsNotBilledTwiceForTheLastPeriodsOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, eachUserDaily, tenantlimit.WithMaxKeysPerRule(1), tenantlimit.WithStore(unbounded{newMemory(t)}))
		l.Offer(1, user("acme", "ann"))
		time.Sleep(47 * time.Hour)
		l.Offer(1, user("acme", "bob"))
		require.EqualValues(t, 1, billed(t, l)["each shared"])
		time.Sleep(2 * time.Hour)
		l.Offer(1, user("acme", "bob"))
		assert.Equal(t, map[string]int64{"each user=bob": 1, "each shared": 0}, billed(t, l))
	})
}

func TestKeysCountTowardTheirBoundWhileTheStoreKeepsTheirTotals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := recording(t, eachUserDaily, tenantlimit.WithMaxKeysPerRule(10))
		offerKeys := func(n int) {
			for i := range n {
				l.Offer(1, user("acme", fmt.Sprint(time.Now().Day(), "-", i)))
			}
		}
		time.Sleep(time.Hour)
		offerKeys(1)
		time.Sleep(23 * time.Hour)
		offerKeys(9)
		time.Sleep(26 * time.Hour)
		offerKeys(10)
		assert.LessOrEqual(t, len(billed(t, l)), 10+1, "ten keys and the shared counter")
	})
}

// slowSettling takes a while to end a lease.
type slowSettling struct{ *store.Memory }

func (s slowSettling) Renew(ctx context.Context, group string, leases []store.Lease) error {
	time.Sleep(time.Millisecond)
	return s.Memory.Renew(ctx, group, leases)
}

func TestAChargeJustAfterTheReleaseIsAllThatIsBilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, monthlyTokens, tenantlimit.WithStore(slowSettling{newMemory(t)}))
		permit := acquire(t, l, acme)
		permit.Release()
		spend(t, permit, 30)
		assert.EqualValues(t, 30, budgetOf(t, l, acme, "monthly").Used)
		assert.EqualValues(t, 30, billed(t, l)["monthly"])
	})
}

// unbounded is a store with no cap on keys, as Redis is.
type unbounded struct{ *store.Memory }

func (unbounded) Status() store.Status { return store.Status{} }
