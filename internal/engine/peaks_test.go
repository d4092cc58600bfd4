package engine_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// watched returns a limiter whose activity is kept, as it is for the admin routes.
func watched(t *testing.T, yaml string, opts ...tenantlimit.Option) (*harness.Limiter, *engine.Engine) {
	t.Helper()
	l := harness.New(t, yaml, opts...)
	e := engine.Of(l.Limiter)
	_, stop := e.Watch()
	t.Cleanup(stop)
	return l, e
}

// begin admits a call that goes on until its Permit is released.
func begin(t *testing.T, l *harness.Limiter, c tenantlimit.Call) *tenantlimit.Permit {
	t.Helper()
	p, err := l.Acquire(t.Context(), c)
	require.NoError(t, err)
	require.True(t, p.Decision().Allowed)
	return p
}

func TestPeaksCoverEachKindOfBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, e := watched(t, `
default:
  limit: 600
  window: 1m
  burst: 100
  rules:
    - {name: daily, limit: 1000, period: day}
    - {name: each, limit: 50, window: 1m, per: method}
    - {name: trial, limit: 4, window: 1m, shadow: true}`)
		l.Offer(7, call("acme", "/a.S/One"))
		time.Sleep(30 * time.Second)
		l.Offer(2, call("acme", "/a.S/Two"))
		time.Sleep(2 * time.Minute)
		l.Offer(1, call("acme", "/a.S/One"))

		assert.Equal(t, []activity.Peak{
			{Rule: "burst", Window: 10 * time.Second, Used: 7, Limit: 100},
			{Rule: "daily", Period: "day", Used: 10, Limit: 1000},
			{Rule: "each", Window: time.Minute, Split: true, Used: 7, Limit: 50},
			{Rule: "main", Window: time.Minute, Used: 9, Limit: 600},
			{Rule: "trial", Window: time.Minute, Used: 4, Limit: 4, Shadow: true, CutOff: true},
		}, e.Activity("acme").Peaks())
		assert.Equal(t, map[string]int64{
			"burst acme named": 7, "daily acme named": 10, "each acme named": 7, "main acme named": 9, "trial acme named": 4,
		}, l.Metric("ratelimit.peak"))
	})
}

func TestAPeakOfTokensIsWhatWasCharged(t *testing.T) {
	for _, span := range []string{"window: 1h", "period: day"} {
		synctest.Test(t, func(t *testing.T) {
			l, e := watched(t, "default: {limit: 9, window: 1h, rules: [{name: llm, unit: tokens, limit: 1000, reserve: 400, "+span+"}]}")
			for _, step := range []struct{ charge, peak int64 }{{30, 30}, {450, 480}, {700, 1180}} {
				p := begin(t, l, acme)
				_, err := p.Charge(t.Context(), "tokens", step.charge)
				require.NoError(t, err)
				p.Release()
				assert.Equal(t, step.peak, e.Activity("acme").Peaks()[0].Used, span)
				assert.Equal(t, step.peak, l.Metric("ratelimit.peak")["llm acme named"], span)
			}
			assert.False(t, e.Activity("acme").Peaks()[0].CutOff)
			l.Decide(acme)
			assert.True(t, e.Activity("acme").Peaks()[0].CutOff)
		})
	}
}

func TestPeaksFollowOverridesAndReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, e := watched(t, `default: {limit: 5, window: 1h}`)
		l.Offer(9, acme)
		assert.Equal(t, []activity.Peak{{Rule: "main", Window: time.Hour, Used: 5, Limit: 5, CutOff: true}}, e.Activity("acme").Peaks())

		require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "acme", Budget: policy.PerHour(50), Reason: "launch", Until: time.Now().Add(time.Minute)}))
		l.Offer(3, acme)
		hourly := activity.Peak{Rule: "main", Window: time.Hour, Used: 8, Limit: 50}
		assert.Equal(t, []activity.Peak{hourly}, e.Activity("acme").Peaks())

		time.Sleep(3 * time.Hour)
		l.Replace(`default: {limit: 5, window: 1s}`)
		l.Offer(2, acme)
		assert.Equal(t, []activity.Peak{{Rule: "main", Window: time.Second, Used: 2, Limit: 5}, hourly}, e.Activity("acme").Peaks())
	})
}

func TestPeaksOutlastAnIdleTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, e := watched(t, "default: {limit: 100, window: 1s}\nplans: {pro: {limit: 200}}")
		pro := tenantlimit.Call{Tenant: "acme", Plan: "pro"}
		first, second := begin(t, l, pro), begin(t, l, pro)
		first.Release()
		second.Release()
		time.Sleep(time.Hour)
		require.Zero(t, l.StoreStatus().Keys)

		var ids []string
		for seen := range e.Activities() {
			ids = append(ids, seen.ID())
			assert.EqualValues(t, 2, seen.Peaks()[0].Used)
			assert.EqualValues(t, 2, seen.PeakInFlight())
			assert.Equal(t, "pro", seen.LastPlan())
		}
		assert.Equal(t, []string{"acme"}, ids)

		l.Offer(1, acme)
		assert.EqualValues(t, 2, e.Activity("acme").Peaks()[0].Used)
		assert.Empty(t, e.Activity("acme").LastPlan())
	})
}

func TestThePeakGaugeLastsFiveToTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 100, window: 1s}`)
		time.Sleep(5*time.Minute - time.Second)
		l.Offer(40, acme)
		time.Sleep(5 * time.Minute)
		l.Offer(3, acme)
		for range 2 {
			assert.Equal(t, map[string]int64{"main acme named": 40}, l.Metric("ratelimit.peak"), "reading resets nothing")
		}
		time.Sleep(time.Second)
		assert.Equal(t, map[string]int64{"main acme named": 3}, l.Metric("ratelimit.peak"))
		time.Sleep(5 * time.Minute)
		assert.Empty(t, l.Metric("ratelimit.peak"))
	})
}

func TestThePeakGaugeStaysWithinTheCap(t *testing.T) {
	l := harness.New(t, `default: {limit: 100, window: 1h, burst: 50, rules: [{name: a, limit: 99, window: 1h}]}`, tenantlimit.WithMaxSeries(32))
	for i := range 200 {
		l.Offer(1+i%9, tenantlimit.Call{Tenant: fmt.Sprint(i)})
	}
	peaks := l.Metric("ratelimit.peak")
	assert.Len(t, peaks, 31)
	assert.EqualValues(t, 9, peaks["main overflow"], "the busiest tenant that has no series")
}

func TestARefusalSaysItsWindow(t *testing.T) {
	for yaml, want := range map[string]time.Duration{
		`default: {limit: 1, window: 1h}`:                 time.Hour,
		`default: {limit: 60, window: 1h, burst: 1}`:      time.Minute,
		`default: {limit: 1, period: month}`:              0,
		`default: {limit: 9, window: 1h, concurrency: 1}`: 0,
	} {
		l := harness.New(t, yaml)
		held := begin(t, l, acme)
		refused := &engine.Permit{Admission: engine.Admission{Call: engine.Call{Tenant: "acme"}}}
		require.NoError(t, engine.Of(l.Limiter).Acquire(t.Context(), refused, nil))
		held.Release()
		assert.False(t, refused.Decision.Allowed, yaml)
		assert.Equal(t, want, refused.Decision.Window, yaml)
	}
}

// A remoteStore is reached through its public methods, and can fail.
type remoteStore struct {
	store.Store
	down bool
}

func (s *remoteStore) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	if s.down {
		return errors.New("down")
	}
	return s.Store.Take(ctx, group, counters, results)
}

func TestAPeakIsTheFleetsAndIgnoresFaults(t *testing.T) {
	memory, err := store.NewMemory()
	require.NoError(t, err)
	defer memory.Close()
	shared := &remoteStore{Store: memory}
	opts := []tenantlimit.Option{tenantlimit.WithStore(shared), tenantlimit.WithStoreTimeout(time.Minute)}
	first, _ := watched(t, `default: {limit: 100, window: 1h}`, opts...)
	second, e := watched(t, `default: {limit: 100, window: 1h}`, opts...)
	first.Offer(7, acme)
	second.Offer(2, acme)

	shared.down = true
	d, _, _ := second.Admit(t.Context(), acme)
	require.Equal(t, tenantlimit.OutcomeFailedOpen, d.Outcome)
	assert.Equal(t, []activity.Peak{{Rule: "main", Window: time.Hour, Used: 9, Limit: 100}}, e.Activity("acme").Peaks())
}
