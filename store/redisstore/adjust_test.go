package redisstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// refundable returns c, alone in a call, with a new cost and a request for a receipt.
func refundable(c store.Counter, cost int64) []store.Counter {
	c.Cost, c.Refundable = cost, true
	return []store.Counter{c}
}

func reserveUnits(t *testing.T, s store.Store, group string, c store.Counter, units int64) store.Receipt {
	t.Helper()
	r := take(t, s, group, refundable(c, units)[0])
	require.NotZero(t, r.Receipt)
	return r.Receipt
}

func refundUnits(t *testing.T, s store.Adjuster, group string, c store.Counter, units int64, receipt store.Receipt) {
	t.Helper()
	require.NoError(t, s.Refund(t.Context(), group, refundable(c, units), []store.Receipt{receipt}))
}

func overdrawUnits(t *testing.T, s store.Adjuster, group string, c store.Counter, units int64) store.Result {
	t.Helper()
	results := make([]store.Result, 1)
	require.NoError(t, s.Overdraw(t.Context(), group, refundable(c, units), results))
	return results[0]
}

func TestAnAdjustedKeyIsSmall(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	const calls, inFlight = 1000, 3
	server := redistest.Start(t)
	clock, c := newClock(server), per(1e6, time.Minute)
	s := clock.node(t)
	for i, tc := range []struct{ reserve, refund int64 }{{20_000, 20_000}, {10, 9}, {20_000, 19_999}} {
		group := fmt.Sprint(i)
		var receipts [inFlight]store.Receipt
		for call := range calls {
			clock.advance(50 * time.Millisecond)
			refundUnits(t, s, group, c, tc.refund, receipts[call%inFlight])
			receipts[call%inFlight] = reserveUnits(t, s, group, c, tc.reserve)
		}
		assert.Equal(t, calls*tc.reserve-(calls-inFlight)*tc.refund, used(t, s, group, c))
		assert.Less(t, keySize(t, server, group), int64(1000), "%+v", tc)
	}

	for range calls {
		clock.advance(50 * time.Millisecond)
		overdrawUnits(t, s, "debt", c, store.MaxLimit)
	}
	assert.Less(t, keySize(t, server, "debt"), int64(1500))
}

func TestALeasedCallIsRefunded(t *testing.T) {
	t.Parallel()
	clock, holder, other := withAdvance(t)
	before := used(t, other, "g", plentiful)
	early, late := reserveUnits(t, holder, "g", plentiful, 1), reserveUnits(t, holder, "g", plentiful, 1)
	require.Equal(t, before, used(t, other, "g", plentiful), "both came from the advance")

	refundUnits(t, holder, "g", plentiful, 1, early)
	assert.Equal(t, before-1, used(t, other, "g", plentiful))
	clock.advance(time.Second)
	require.NoError(t, holder.Close())
	refundUnits(t, other, "g", plentiful, 1, late)
	assert.EqualValues(t, 2, used(t, other, "g", plentiful))
}

func TestDebtEndsALease(t *testing.T) {
	t.Parallel()
	_, holder, other := withAdvance(t)
	require.True(t, overdrawUnits(t, holder, "g", plentiful, 100).Allowed)
	require.True(t, take(t, holder, "g", plentiful).Allowed)

	require.False(t, overdrawUnits(t, holder, "g", plentiful, plentiful.Limit).Allowed)
	assert.False(t, take(t, holder, "g", plentiful).Allowed)
	require.NoError(t, holder.Close())
	assert.Equal(t, plentiful.Limit+103, used(t, other, "g", per(1e6, time.Minute)), "the rest of the advance went back")
}

func TestAdjustmentsFollowTheFallback(t *testing.T) {
	t.Parallel()
	server, c := redistest.Start(t), per(10, time.Hour)
	s := newStore(t, server.Client(), patient, redisstore.WithFallback())
	awaitRedis := func() {
		redistest.Await(t, "Redis answers", func() bool {
			return s.Peek(t.Context(), "g", []store.Counter{c}, make([]store.Result, 1)) == nil
		})
	}
	degraded := func(err error) {
		t.Helper()
		require.ErrorIs(t, err, store.ErrDegraded)
	}
	awaitRedis()
	fromRedis := reserveUnits(t, s, "g", c, 5)

	server.Kill()
	results := make([]store.Result, 1)
	degraded(s.Take(t.Context(), "g", refundable(c, 4), results))
	first := results[0].Receipt
	degraded(s.Take(t.Context(), "g", refundable(c, 4), results))
	second := results[0].Receipt
	refundUnits(t, s, "g", c, 3, first)
	require.Error(t, s.Refund(t.Context(), "g", refundable(c, 5), []store.Receipt{fromRedis}))
	degraded(s.Overdraw(t.Context(), "g", refundable(c, 1), results))
	assert.EqualValues(t, 4, results[0].Remaining, "only the fallback's own receipt was refunded to it")
	degraded(s.Overdraw(t.Context(), "g", refundable(c, 50), results))
	assert.False(t, results[0].Allowed)
	degraded(s.Take(t.Context(), "g", refundable(c, 1), results))
	assert.False(t, results[0].Allowed)

	server.Start()
	awaitRedis()
	reserveUnits(t, s, "g", c, 6)
	refundUnits(t, s, "g", c, 4, second)
	refundUnits(t, s, "g", c, 5, fromRedis)
	assert.EqualValues(t, 6, used(t, s, "g", c), "neither the fallback's receipts nor those of a lost value reach it")
}

// Prorating is no part of the contract that storetest checks, so both of this
// module's stores are held to it here.
func TestAShorterWindowCountsOnlyItsShareOfAnOldSlot(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	daily, override := per(1_000_000, 24*time.Hour), per(600, time.Minute)
	type run struct {
		pause time.Duration // It comes before each call.
		calls int
		cost  int64
	}
	clock := newClock(redistest.Start(t))
	start := time.Now()
	memory, err := store.NewMemory(store.WithClock(func() time.Time { return start.Add(clock.since()) }))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, memory.Close()) })

	for name, tc := range map[string]struct {
		runs []run
		want int64
	}{
		"steady for 14 minutes":           {[]run{{time.Second, 840, 1}}, 60},
		"steady for 14.9 minutes":         {[]run{{time.Second, 894, 1}}, 60},
		"steady into a third slot":        {[]run{{10 * time.Second, 177, 10}}, 60},
		"a burst":                         {[]run{{time.Millisecond, 500, 1}}, 500},
		"a burst after a pause":           {[]run{{0, 1, 1}, {20 * time.Minute, 1, 1}, {time.Millisecond, 499, 1}}, 500},
		"a burst that fills its slot":     {[]run{{time.Millisecond, 12, 1000}}, 12_000},
		"a full slot after a pause":       {[]run{{0, 1, 1}, {20 * time.Minute, 1, 1000}, {time.Millisecond, 11, 1000}}, 12_000},
		"a burst after a straddling slot": {[]run{{10 * time.Second, 87, 10}, {10 * time.Second, 1, 1}, {time.Millisecond, 499, 1}}, 550},
	} {
		stores := map[string]store.Store{"memory": memory, "redis": clock.node(t)}
		for _, r := range tc.runs {
			for range r.calls {
				clock.advance(r.pause)
				daily.Cost = r.cost
				for _, s := range stores {
					require.True(t, take(t, s, name, daily).Allowed)
				}
			}
		}
		for kind, s := range stores {
			assert.InDelta(t, tc.want, used(t, s, name, per(1e6, time.Minute)), 1, "%s, %s", kind, name)
			assert.Equal(t, tc.want < override.Limit, take(t, s, name, override).Allowed, "%s, %s", kind, name)
			assert.InDelta(t, tc.want, used(t, s, name, per(1e6, time.Minute)), 2, "%s, %s: once saved", kind, name)
		}
	}
}
