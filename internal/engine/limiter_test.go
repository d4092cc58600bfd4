package engine_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/policy"
)

var (
	acme      = tenantlimit.Call{Tenant: "acme"}
	globex    = tenantlimit.Call{Tenant: "globex"}
	anonymous = tenantlimit.Call{}

	unlimited = tenantlimit.Decision{Allowed: true, Outcome: tenantlimit.OutcomeAllowed}
)

func TestEachTenantHasItsOwnBudget(t *testing.T) {
	l := harness.New(t, `
default: {limit: 5, window: 1h}
anonymous: {limit: 2}
tenants:
  initech: {limit: 7}
  internal: {unlimited: true}
  spammer: {limit: 0}`)
	long := strings.Repeat("x", 1<<20)
	for tenant, want := range map[string]int{
		"acme": 5, "ACME": 5, "anonymous": 5, "\xff": 5, "\xfe": 5, long: 5, long + "y": 5,
		"": 2, "initech": 7, "internal": 20, "spammer": 0,
	} {
		assert.Equal(t, want, l.Offer(20, tenantlimit.Call{Tenant: tenant}), "%.20q", tenant)
	}
	assert.Equal(t, unlimited, l.Decide(tenantlimit.Call{Tenant: "internal"}))
	assert.Equal(t, tenantlimit.ReasonBlocked, l.Decide(tenantlimit.Call{Tenant: "spammer"}).Reason)
}

func TestDecisionTellsTheTrueWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 10, window: 1m}`)
		assert.Equal(t, tenantlimit.Decision{
			Allowed: true, Outcome: tenantlimit.OutcomeAllowed, Rule: "main", Limit: 10, Remaining: 9, ResetAfter: time.Minute,
		}, l.Decide(acme))
		for range 9 {
			time.Sleep(2 * time.Second)
			l.Decide(acme)
		}
		time.Sleep(2 * time.Second)
		d := l.Decide(acme)
		assert.Equal(t, tenantlimit.Decision{
			Outcome: tenantlimit.OutcomeDenied, Reason: tenantlimit.ReasonRate, Rule: "main",
			Limit: 10, RetryAfter: 40 * time.Second, ResetAfter: 58 * time.Second,
		}, d)
		time.Sleep(d.RetryAfter)
		assert.NoError(t, l.Decide(acme).Err())
	})
}

func TestBurstIsASecondWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 60, window: 1m, burst: 25}`)
		assert.EqualValues(t, 25, l.Decide(acme).Limit, "the budget with least remaining")
		assert.Equal(t, 24, l.Offer(100, acme))
		d := l.Decide(acme)
		assert.Equal(t, "burst", d.Rule)
		assert.Equal(t, 25*time.Second, d.RetryAfter)

		time.Sleep(25 * time.Second)
		assert.Equal(t, 25, l.Offer(100, acme))
		time.Sleep(25 * time.Second)
		assert.Equal(t, 10, l.Offer(100, acme))
		assert.Equal(t, "main", l.Decide(acme).Rule)
	})
}

func TestCallsAtOnceGetExactlyTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 25, window: 1s}`)
		var (
			passed atomic.Int64
			wg     sync.WaitGroup
		)
		for range 50 {
			wg.Go(func() { passed.Add(int64(l.Offer(1, acme))) })
		}
		wg.Wait()
		assert.EqualValues(t, 25, passed.Load())
	})
}

func TestANewLimitMeetsTheUsageCounted(t *testing.T) {
	l := harness.New(t, `default: {limit: 100, window: 1h}`)
	require.Equal(t, 50, l.Offer(50, acme))

	l.Replace(`default: {limit: 10, window: 1h}`)
	d := l.Decide(acme)
	assert.False(t, d.Allowed)
	assert.Zero(t, d.Remaining)

	l.Replace(`default: {limit: 200, window: 1h}`)
	assert.EqualValues(t, 149, l.Decide(acme).Remaining)
}

func TestAReloadDoesNotRefill(t *testing.T) {
	l := harness.New(t, `default: {limit: 100, window: 1h}`)
	require.Equal(t, 100, l.Offer(100, acme))
	l.Replace("default: {limit: 100, window: 1h}\ntenants: {globex: {limit: 5}}")
	assert.False(t, l.Decide(acme).Allowed)
	assert.Equal(t, 5, l.Offer(10, globex))
}

func TestExemptMethods(t *testing.T) {
	l := harness.New(t, "default: {limit: 0}\nexempt: [/a.Status/*, /a.Shop/Ping]")
	for method, exempt := range map[string]bool{
		"/a.Status/Get": true, "/a.Shop/Ping": true, "/grpc.health.v1.Health/Watch": true,
		"/a.Shop/Buy": false, "/a.Shop/PingAll": false, "/a.StatusPage/Get": false, "": false, "/": false,
	} {
		for range 2 { // the second answer is a remembered one
			assert.Equal(t, exempt, l.Decide(tenantlimit.Call{Method: method}).Allowed, method)
		}
	}
}

func TestACallerThatHasGoneIsNotChargedOrCounted(t *testing.T) {
	l := harness.New(t, `default: {limit: 1, window: 1h}`)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	d, release, err := l.Admit(ctx, acme)
	release()
	require.ErrorIs(t, err, context.Canceled)
	assert.False(t, d.Allowed)
	require.Error(t, d.Err())
	assert.Empty(t, l.Metric("ratelimit.decisions"))
	assert.True(t, l.Decide(acme).Allowed)
}

func TestAdmitAllocatesNothing(t *testing.T) {
	slow.CountsAllocations(t)
	l := harness.New(t, "default: {limit: 1000000000, window: 1d, burst: 500000000}\ntenants: {globex: {limit: 1}}")
	ctx := t.Context()
	for _, c := range []tenantlimit.Call{acme, globex, anonymous} {
		l.Offer(2, c)
		assert.Zero(t, testing.AllocsPerRun(100, func() { _, _, _ = l.Admit(ctx, c) }), c.Tenant)
	}
}

func TestDecidesAfterClose(t *testing.T) {
	l := harness.New(t, `default: {limit: 2, window: 1h}`)
	require.NoError(t, l.Close())
	require.NoError(t, l.Close())
	assert.Equal(t, 2, l.Offer(5, acme))
}

func TestNewRefusesBadArguments(t *testing.T) {
	for _, set := range []*policy.Set{nil, new(policy.Set)} {
		_, err := tenantlimit.New(set)
		require.ErrorContains(t, err, "no policy")
	}
	set := harness.New(t, `default: {limit: 0}`).Set
	_, err := tenantlimit.New(set, tenantlimit.WithStoreTimeout(0))
	require.ErrorContains(t, err, "timeout")
	_, err = tenantlimit.New(set, tenantlimit.WithMaxSeries(1))
	require.ErrorContains(t, err, "series cap")
}

func TestObserve(t *testing.T) {
	l := harness.New(t, oneAnHour)
	l.Observe(func(tenantlimit.Call, tenantlimit.Decision) { panic("boom") })
	var seen []string
	stop := l.Observe(func(c tenantlimit.Call, d tenantlimit.Decision) { seen = append(seen, c.Tenant+" "+d.Outcome.String()) })

	l.Offer(2, acme)
	l.Decide(call("acme", "/grpc.health.v1.Health/Check"))
	stop()
	stop()
	l.Decide(globex)
	assert.Equal(t, []string{"acme allowed", "acme denied"}, seen)
	assert.Equal(t, map[string]int64{"": 3}, l.Metric("ratelimit.callback.panics"))
}

func TestObserveQuotas(t *testing.T) {
	l := harness.New(t, oneAnHour)
	var seen []string
	stop := l.ObserveQuotas(func(d tenantlimit.Decision) { seen = append(seen, d.Outcome.String()+" "+d.Rule) })
	l.ObserveQuotas(func(tenantlimit.Decision) { panic("boom") })
	l.Observe(func(c tenantlimit.Call, _ tenantlimit.Decision) { assert.Equal(t, acme, c) })
	ann := func(int) string { return "ann" }

	takeEach(t.Context(), t, l, 4, ann)
	l.Decide(acme)
	_, err := l.Peek(t.Context(), "ann", mails)
	require.NoError(t, err)
	stop()
	takeEach(t.Context(), t, l, 1, ann)

	assert.Equal(t, []string{"allowed mails", "allowed mails", "allowed mails", "denied mails"}, seen)
	assert.Equal(t, map[string]int64{"": 5}, l.Metric("ratelimit.callback.panics"))
}
