package store_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/internal/window"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/storetest"
)

func newMemory(t *testing.T, opts ...store.Option) *store.Memory {
	t.Helper()
	m, err := store.NewMemory(opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m
}

func per(limit int64, window time.Duration) store.Counter {
	return store.Counter{Name: "main", Limit: limit, Window: window, Cost: 1}
}

func take(t *testing.T, m *store.Memory, group string, c store.Counter) store.Result {
	var results [1]store.Result
	if err := m.Take(t.Context(), group, []store.Counter{c}, results[:]); err != nil {
		require.NoError(t, err)
	}
	return results[0]
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return newMemory(t) })
	storetest.RunWithClock(t, func(t *testing.T, now func() time.Time) store.Store {
		return newMemory(t, store.WithClock(now))
	})
}

func TestWaitIsExactToTheNanosecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, c := newMemory(t), per(1, time.Minute)
		time.Sleep(1234567 * time.Nanosecond)
		take(t, m, "a", c)
		assert.Equal(t, time.Minute, take(t, m, "a", c).RetryAfter)
		time.Sleep(time.Minute - 1)
		assert.Equal(t, time.Nanosecond, take(t, m, "a", c).RetryAfter)
	})
}

func TestRefusalAllocatesNothing(t *testing.T) {
	slow.CountsAllocations(t)
	m, ctx := newMemory(t), t.Context()
	counters := []store.Counter{per(3, time.Hour), {Name: "new", Limit: 5, Window: time.Hour, Cost: 1}}
	results := make([]store.Result, 2)
	for range 3 {
		take(t, m, "a", counters[0])
	}
	for n := 1; n <= 2; n++ {
		assert.Zero(t, testing.AllocsPerRun(100, func() { _ = m.Take(ctx, "a", counters[:n], results[:n]) }))
		assert.False(t, results[0].Allowed)
	}
	assert.Equal(t, 1, m.Status().Keys, "a refusal makes no key")
}

func TestKeyCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, results := newMemory(t, store.WithMaxKeys(4)), make([]store.Result, 2)
		main := per(4, time.Minute)
		fromAddress := func(address string) error {
			byAddress := store.Counter{Name: "ip", Part: address, Limit: 9, Window: time.Minute, Cost: 1, Untrusted: true}
			return m.Take(t.Context(), "anonymous", []store.Counter{byAddress, main}, results)
		}
		require.NoError(t, fromAddress("1"))
		require.NoError(t, fromAddress("2"))
		require.ErrorIs(t, fromAddress("3"), store.ErrFull, "untrusted keys get half")
		require.ErrorIs(t, fromAddress("4"), store.ErrFull)
		require.NoError(t, fromAddress("5"))
		assert.False(t, results[1].Allowed, "the counters that exist are still enforced")

		take(t, m, "acme", main)
		require.ErrorIs(t, m.Take(t.Context(), "late", []store.Counter{main}, results[:1]), store.ErrFull)
		assert.False(t, take(t, m, "anonymous", main).Allowed, "no live key was evicted")

		time.Sleep(61 * time.Second) // A full store sweeps without waiting for its schedule.
		assert.True(t, take(t, m, "late", main).Allowed)
	})

	_, err := store.NewMemory(store.WithMaxKeys(0))
	require.ErrorContains(t, err, "at least 1")
}

// A thousand keys are live at any time, so only expired ones can fill the store.
func TestAFullStoreSweepsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, counters := newMemory(t, store.WithMaxKeys(1100)), []store.Counter{per(1, time.Second)}
		const calls = 10_000
		failed := 0
		for i := range calls {
			time.Sleep(time.Millisecond)
			if m.Take(t.Context(), fmt.Sprint(i), counters, make([]store.Result, 1)) != nil {
				failed++
			}
		}
		assert.LessOrEqual(t, failed, calls/100, "only the call that finds the store full fails")
	})
}

func TestSweeperFollowsTheLatestWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(t)
		take(t, m, "grows", per(1, time.Second))
		take(t, m, "grows", per(1, time.Hour))
		take(t, m, "shrinks", per(1, time.Hour))
		time.Sleep(time.Minute)
		take(t, m, "shrinks", per(1, 2*time.Minute))
		time.Sleep(4 * time.Minute)
		assert.Equal(t, 1, m.Status().Keys)
		assert.False(t, take(t, m, "grows", per(1, time.Hour)).Allowed)
	})
}

func TestDecidesAfterClose(t *testing.T) {
	m := newMemory(t)
	require.NoError(t, m.Close())
	assert.True(t, take(t, m, "a", per(1, time.Hour)).Allowed)
	assert.False(t, take(t, m, "a", per(1, time.Hour)).Allowed)
}

func TestConstantsConvertByValue(t *testing.T) {
	for from, to := range map[store.Algorithm]window.Algorithm{store.Sliding: window.Sliding, store.Exact: window.Exact, store.Fixed: window.Fixed} {
		assert.Equal(t, to, window.Algorithm(from))
	}
	for from, to := range map[store.Kind]memory.Kind{store.Rolling: memory.Rolling, store.Periodic: memory.Periodic, store.InFlight: memory.InFlight} {
		assert.Equal(t, to, memory.Kind(from))
	}
}

func TestOnlyTheStoreItselfGivesItsTable(t *testing.T) {
	m := newMemory(t)
	assert.NotNil(t, memory.Of(m))
	assert.Nil(t, memory.Of(struct{ *store.Memory }{m}), "a user's wrapper is not bypassed")
	assert.Nil(t, memory.Of(nil))
}
