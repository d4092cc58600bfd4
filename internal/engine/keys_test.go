package engine_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

const oneAnHour = `default: {limit: 1, window: 1h}`

var mails = tenantlimit.Quota{Name: "mails", Budget: policy.PerHour(3)}

func TestTakePeekAndReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, ctx := harness.New(t, oneAnHour), t.Context()
		daily := tenantlimit.Quota{Name: "daily", Budget: policy.PerDay(4)}
		describe := func(d tenantlimit.Decision, err error) string {
			require.NoError(t, err)
			return fmt.Sprint(d.Outcome, " ", d.Rule, " ", d.Remaining, " ", d.RetryAfter)
		}
		assert.Equal(t, "allowed mails 3 0s", describe(l.Peek(ctx, "ann", mails, daily)))
		assert.Equal(t, "allowed mails 1 0s", describe(l.Take(ctx, "ann", 2, mails, daily)))
		assert.Equal(t, "denied mails 1 1h0m0s", describe(l.Take(ctx, "ann", 2, mails, daily)))
		assert.Equal(t, "allowed daily 2 0s", describe(l.Peek(ctx, "ann", daily)))
		assert.Equal(t, "allowed mails 2 0s", describe(l.Take(ctx, "bob", 1, mails)))

		require.NoError(t, l.Reset(ctx, "ann", mails))
		assert.Equal(t, "denied daily 2 24h0m0s", describe(l.Take(ctx, "ann", 3, mails, daily)))
		assert.Equal(t, map[string]int64{"allowed key": 2, "denied mails key": 1, "denied daily key": 1}, l.Metric("ratelimit.decisions"))
	})
}

func TestAKeyNeverSharesWithATenant(t *testing.T) {
	l := harness.New(t, oneAnHour)
	d, err := l.Take(t.Context(), "acme", 1, tenantlimit.Quota{Name: "main", Budget: policy.PerHour(1)})
	require.NoError(t, err)
	assert.True(t, d.Allowed)
	assert.True(t, l.Decide(acme).Allowed)
}

func TestKeysCannotCrowdTenantsOut(t *testing.T) {
	l := harness.New(t, oneAnHour, tenantlimit.WithStore(newMemory(t, store.WithMaxKeys(10))))
	var d tenantlimit.Decision
	var err error
	for i := range 20 {
		d, err = l.Take(t.Context(), fmt.Sprint(i), 1, mails)
	}
	require.ErrorIs(t, err, store.ErrFull)
	assert.Equal(t, tenantlimit.OutcomeFailedOpen, d.Outcome)
	assert.Equal(t, 1, l.Offer(3, acme))
}

func TestAMistakenTakeDoesNotAllow(t *testing.T) {
	l := harness.New(t, oneAnHour)
	for want, c := range map[string]struct {
		key    string
		cost   int64
		quotas []tenantlimit.Quota
	}{
		"the key is empty":         {"", 1, []tenantlimit.Quota{mails}},
		"at least 1, not 0":        {"k", 0, []tenantlimit.Quota{mails}},
		"no quota":                 {"k", 1, nil},
		`"q": budget has no limit`: {"k", 1, []tenantlimit.Quota{mails, {Name: "q"}}},
		"has no window":            {"k", 1, []tenantlimit.Quota{{Budget: policy.Budget{}.WithLimit(5)}}},
		"out of range":             {"k", 1, []tenantlimit.Quota{{Budget: policy.Per(5, time.Microsecond)}}},
		`two quotas are named`:     {"k", 1, []tenantlimit.Quota{mails, mails}},
	} {
		d, err := l.Take(t.Context(), c.key, c.cost, c.quotas...)
		require.ErrorContains(t, err, want)
		assert.False(t, d.Allowed)
		assert.Equal(t, codes.Internal, status.Code(d.Err()))
	}
	d, err := l.Peek(t.Context(), "k", mails)
	require.NoError(t, err)
	assert.EqualValues(t, 3, d.Remaining)
	require.Error(t, l.Reset(t.Context(), "", mails))
}

// takeEach takes one mail for each of n keys, none of which may meet a fault.
func takeEach(ctx context.Context, t *testing.T, l *harness.Limiter, n int, key func(i int) string) (allowed int) {
	t.Helper()
	for i := range n {
		d, err := l.Take(ctx, key(i), 1, mails)
		require.NoError(t, err)
		if d.Allowed {
			allowed++
		}
	}
	return allowed
}

func numbered(prefix string) func(int) string {
	return func(i int) string { return fmt.Sprint(prefix, i) }
}

func TestATenantsKeysShareACounterPastTheBound(t *testing.T) {
	l := harness.New(t, oneAnHour, tenantlimit.WithMaxKeysPerRule(10))
	asAcme, asGlobex := tenantlimit.ContextWithTenant(t.Context(), "acme"), tenantlimit.ContextWithTenant(t.Context(), "globex")
	assert.Equal(t, 10+3, takeEach(asAcme, t, l, 100, numbered("a")))
	assert.Equal(t, map[string]int64{"": 3}, l.Metric("ratelimit.keys.shared"))

	d, err := l.Peek(asAcme, "new", mails)
	require.NoError(t, err)
	assert.False(t, d.Allowed, "Peek agrees with Take")
	d, err = l.Take(asAcme, "new", 1, tenantlimit.Quota{Name: "other", Budget: policy.PerHour(1)})
	require.NoError(t, err)
	assert.True(t, d.Allowed, "each quota has its own bound")

	assert.Equal(t, 2, takeEach(asAcme, t, l, 9, func(int) string { return "a0" }), "an early key keeps its own counter")
	assert.Equal(t, 10+3, takeEach(asGlobex, t, l, 100, numbered("g")))
	assert.Equal(t, 1, l.Offer(3, acme), "the tenant's own budget is untouched")
}

func TestKeysWithNoTenantGetAQuarterOfTheStore(t *testing.T) {
	l := newWithSmallStore(t, oneAnHour)
	assert.Equal(t, 500+3, takeEach(t.Context(), t, l, 5000, numbered("k")))
	asAcme := tenantlimit.ContextWithTenant(t.Context(), "acme")
	assert.Equal(t, 3, takeEach(asAcme, t, l, 9, func(int) string { return "ann" }))
}

func TestManyFloodsOfKeysLeaveRoomInTheStore(t *testing.T) {
	const eachMethod = `default: {limit: 9999, window: 1h, rules: [{name: each, per: method, limit: 1, window: 1h}]}`
	l := harness.New(t, eachMethod, tenantlimit.WithStore(newMemory(t, store.WithMaxKeys(4000))))
	for i := range 2000 {
		_, err := l.Take(t.Context(), fmt.Sprint(i), 1, mails, tenantlimit.Quota{Name: "daily", Budget: policy.PerDay(9)})
		require.NoError(t, err)
		for tenant := range 3 {
			l.Decide(call(fmt.Sprint("noisy-", tenant), fmt.Sprint("/a.B/", i)))
		}
	}
	assert.Equal(t, 1, l.Offer(3, call("acme", "/a.B/C")))
	assert.Equal(t, 1, l.Offer(3, call("acme", "/a.B/D")))
}

func TestOnlyTheFullQuotaOverflows(t *testing.T) {
	l := harness.New(t, oneAnHour, tenantlimit.WithMaxKeysPerRule(2))
	ctx := tenantlimit.ContextWithTenant(t.Context(), "acme")
	texts := tenantlimit.Quota{Name: "texts", Budget: policy.PerHour(2)}
	take := func(key string, q ...tenantlimit.Quota) tenantlimit.Decision {
		d, err := l.Take(ctx, key, 1, q...)
		require.NoError(t, err)
		return d
	}
	take("x", texts)
	take("y", texts)
	require.Equal(t, 3, takeEach(ctx, t, l, 3, func(int) string { return "ann" }))

	d := take("ann", mails, texts)
	assert.False(t, d.Allowed)
	assert.Equal(t, "mails", d.Rule)

	assert.True(t, take("bob", mails, texts).Allowed)
	assert.True(t, take("bob", mails, texts).Allowed, "Ann's refusal spent nothing of the shared counter")
	d = take("bob", mails, texts)
	assert.False(t, d.Allowed)
	assert.Equal(t, "texts", d.Rule)
	assert.Equal(t, 1, takeEach(ctx, t, l, 3, func(int) string { return "bob" }), "and Bob's spent nothing of his own")
}

func TestLeavingTheSharedCounterGivesNoFreshLimit(t *testing.T) {
	for name, offer := range map[string]func(t *testing.T, l *harness.Limiter, key string) int{
		"a rule": func(_ *testing.T, l *harness.Limiter, key string) int { return l.Offer(5, user("acme", key)) },
		"a quota": func(t *testing.T, l *harness.Limiter, key string) int {
			return takeEach(tenantlimit.ContextWithTenant(t.Context(), "acme"), t, l, 5, func(int) string { return key })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, withRules("{name: each, per: key, key: user, limit: 3, window: 1h}"), tenantlimit.WithMaxKeysPerRule(2))
			offer(t, l, "x")
			offer(t, l, "y")
			time.Sleep(110 * time.Minute)
			require.Equal(t, 3, offer(t, l, "ann"), name)
			time.Sleep(20 * time.Minute)
			assert.Zero(t, offer(t, l, "ann"), "%s: the early keys have gone, but Ann's usage has not", name)
			time.Sleep(40 * time.Minute)
			assert.Equal(t, 3, offer(t, l, "ann"), name)
			assert.Equal(t, 3, offer(t, l, "bob"), "%s: each has a counter again", name)
		})
	}
}
