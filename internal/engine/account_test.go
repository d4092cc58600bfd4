package engine_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

func withRules(rules string) string {
	return "default: {limit: 50, window: 1m, rules: [" + rules + "]}"
}

func TestALongCallsChargeKeepsTheUsageOfALongerWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withRules("{name: tokens, unit: tokens, limit: 1000, window: 200ms}"))
		early := acquire(t, l, acme)
		l.Replace(withRules("{name: tokens, unit: tokens, limit: 1000, window: 30d}"))
		spend(t, acquire(t, l, acme), 999)
		time.Sleep(300 * time.Millisecond)
		assert.False(t, spend(t, early, 2).Allowed)
		assert.Zero(t, remaining(t, l, acme)["tokens"])
	})
}

func TestAChargeMeetsTheRulesAsTheyAreNow(t *testing.T) {
	const tokens = "{name: tokens, unit: tokens, window: 1m, reserve: 100, limit: "
	for name, c := range map[string]struct {
		before, after string
		allowed       bool
		left          map[string]int64
	}{
		"a higher limit":      {tokens + "200}", tokens + "1000}", true, map[string]int64{"tokens": 700}},
		"a lower limit":       {tokens + "1000}", tokens + "200}", false, map[string]int64{"tokens": 0}},
		"the first rule":      {"", tokens + "1000}", true, map[string]int64{"tokens": 700}},
		"no rule":             {tokens + "200}", "", true, map[string]int64{}},
		"out of shadow":       {tokens + "200, shadow: true}", tokens + "200}", false, map[string]int64{"tokens": 0}},
		"into shadow":         {tokens + "200}", tokens + "200, shadow: true}", true, map[string]int64{"tokens": 0}},
		"a block beside it":   {tokens + "1000}", tokens + "1000}, {name: b, unit: tokens, limit: 0}", false, map[string]int64{"tokens": 700, "b": 0}},
		"a burst is added":    {tokens + "1000}", tokens + "1000, burst: 500}", true, map[string]int64{"tokens": 700, "tokens:burst": 200}},
		"it is split by user": {tokens + "1000}", tokens + "1000, per: key, key: user}", true, map[string]int64{"tokens": 700}},
	} {
		t.Run(name, func(t *testing.T) {
			l, ann := harness.New(t, withRules(c.before)), user("acme", "ann")
			p := acquire(t, l, ann)
			l.Replace(withRules(c.after))
			assert.Equal(t, c.allowed, spend(t, p, 300).Allowed)
			p.Release()
			c.left["main"] = 49
			assert.Equal(t, c.left, remaining(t, l, ann))
		})
	}
}

func TestAChargeAfterTheReleaseTakesTheReservesPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withRules("{name: tokens, unit: tokens, limit: 1000, window: 1m, reserve: 500}"))
		slow := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			for _, n := range []int64{40, 5} {
				time.Sleep(time.Second)
				_, err := tenantlimit.Charge(r.Context(), "tokens", n)
				assert.NoError(t, err)
			}
		})
		w, ctx := httptest.NewRecorder(), tenantlimit.ContextWithTenant(t.Context(), "acme")
		httplimit.Middleware(l.Limiter)(http.TimeoutHandler(slow, 990*time.Millisecond, "")).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		require.Equal(t, http.StatusServiceUnavailable, w.Code)

		for _, left := range []int64{500, 960, 955} {
			assert.Equal(t, left, remaining(t, l, acme)["tokens"])
			time.Sleep(time.Second)
		}
	})
}

func TestAShadowBlockLeavesRefundsAlone(t *testing.T) {
	l := harness.New(t, `
default: {limit: 100, window: 1h, rules: [{name: trial, limit: 0, shadow: true}]}
capacity: {concurrency: 1, wait: 1ms}`)
	c := tenantlimit.Call{Tenant: "acme", Cost: 2}
	defer acquire(t, l, c).Release()
	assert.Zero(t, l.Offer(5, c))
	assert.EqualValues(t, 98, remaining(t, l, c)["main"])
	assert.NoError(t, l.StoreStatus().Err)
}

func TestABlockedQuotaDoesNotExcuseTheOthersFromACharge(t *testing.T) {
	l := harness.New(t, oneAnHour)
	d, err := l.Charge(t.Context(), "ann", 2, mails, tenantlimit.Quota{Name: "closed", Budget: policy.PerHour(0)})
	require.NoError(t, err)
	assert.Equal(t, tenantlimit.ReasonBlocked, d.Reason)
	d, err = l.Peek(t.Context(), "ann", mails)
	require.NoError(t, err)
	assert.EqualValues(t, 1, d.Remaining)
}

func TestAChargeToABlockedRuleTakesNoneOfItsKeys(t *testing.T) {
	perUser := func(limit string) string {
		return withRules("{name: tokens, unit: tokens, per: key, key: user, window: 1h, limit: " + limit + "}")
	}
	l := harness.New(t, withRules(""), tenantlimit.WithMaxKeysPerRule(1))
	permit, err := l.Acquire(t.Context(), user("acme", "ann"))
	require.NoError(t, err)
	defer permit.Release()
	l.Replace(perUser("0"))
	_, err = permit.Charge(t.Context(), "tokens", 1)
	require.NoError(t, err)

	l.Replace(perUser("1"))
	assert.True(t, l.Decide(user("acme", "bob")).Allowed)
	assert.True(t, l.Decide(user("acme", "cy")).Allowed, "bob has the one key, so the shared counter is cy's")
}
