package store

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

// manual returns a store whose clock and sweeper the test drives.
func manual(t *testing.T) (*Memory, *atomic.Int64) {
	t.Helper()
	elapsed := new(atomic.Int64)
	m, err := NewMemory(WithClock(func() time.Time { return time.Time{}.Add(time.Duration(elapsed.Load())) }))
	require.NoError(t, err)
	require.NoError(t, m.Close())
	m.epoch = time.Time{} // The store's time is then the elapsed time.
	return m, elapsed
}

// checked starts a call and stops before the charge, as a preempted one would.
func checked(m *Memory, c *Counter) (*attempt, *Result) {
	e, r := new(attempt), new(Result)
	m.check(e, "g", c, r, m.now())
	return e, r
}

func takeNow(t *testing.T, m *Memory, c Counter) Result {
	t.Helper()
	results := make([]Result, 1)
	require.NoError(t, m.Take(t.Context(), "g", []Counter{c}, results))
	return results[0]
}

func TestRacesWithTheSweeperLoseNoCount(t *testing.T) {
	m, elapsed := manual(t)
	const keys, callers = 50, 3
	for round := range 200 {
		elapsed.Add(int64(time.Minute)) // every key is now idle
		c := []Counter{{Name: "a", Limit: []int64{10, 1000}[round%2], Window: time.Minute, Cost: 1}}
		var wg sync.WaitGroup
		wg.Go(m.sweep)
		for range callers {
			wg.Go(func() {
				for i := range keys {
					assert.NoError(t, m.Take(t.Context(), fmt.Sprint(i), c, make([]Result, 1)))
				}
			})
		}
		wg.Wait()
		for i := range keys {
			results := make([]Result, 1)
			require.NoError(t, m.Peek(t.Context(), fmt.Sprint(i), c, results))
			require.Equal(t, c[0].Limit-callers, results[0].Remaining)
		}
		require.Equal(t, keys, m.Status().Keys)
	}
}

func TestChargeSurvivesASweepAfterItsCheck(t *testing.T) {
	m, elapsed := manual(t)
	c := Counter{Limit: 1, Window: time.Minute, Cost: 1}
	takeNow(t, m, c)
	elapsed.Add(int64(time.Minute))

	e, r := checked(m, &c)
	m.sweep()
	require.Zero(t, m.Status().Keys)
	require.NoError(t, m.settle(e, "g", &c, r))
	assert.True(t, r.Allowed)
	assert.False(t, takeNow(t, m, c).Allowed)
}

func TestFrozenPageBlocksNobody(t *testing.T) {
	m, _ := manual(t)
	c := Counter{Limit: 1000, Window: time.Minute, Cost: 1}
	takeNow(t, m, c)
	stalled, _ := checked(m, &c)
	require.True(t, stalled.view.Freeze())

	assert.EqualValues(t, 998, takeNow(t, m, c).Remaining)
	assert.False(t, m.keys.remove(stalled.key, stalled.view.Page()))
}

func TestStaleClockReadingCannotOverAdmit(t *testing.T) {
	m, elapsed := manual(t)
	c := Counter{Limit: 2, Window: time.Minute, Cost: 1}
	takeNow(t, m, c)
	takeNow(t, m, c)
	stale := int64(30 * time.Second)
	elapsed.Store(int64(time.Minute))
	takeNow(t, m, c)

	e, r := checked(m, &c)
	m.check(e, "g", &c, r, stale)
	require.NoError(t, m.settle(e, "g", &c, r))
	require.True(t, r.Allowed)
	assert.Equal(t, time.Minute, takeNow(t, m, c).RetryAfter)
	assert.Equal(t, int64(time.Minute), e.receipt.stamp, "stamped when the room appeared, not before")
}

func TestRefundLeavesLaterHitsInPlace(t *testing.T) {
	for _, limit := range []int64{3, 300} {
		m, elapsed := manual(t)
		c := Counter{Limit: limit, Window: time.Minute, Cost: limit / 3}
		takeNow(t, m, c)
		elapsed.Store(int64(10 * time.Second))
		e, r := checked(m, &c)
		require.NoError(t, m.settle(e, "g", &c, r))
		elapsed.Store(int64(20 * time.Second))
		takeNow(t, m, c)

		m.refund(e.receipt, &c)
		c.Cost = 2 * limit / 3
		assert.Equal(t, 40*time.Second, takeNow(t, m, c).RetryAfter)
		c.Cost = limit
		assert.Equal(t, time.Minute, takeNow(t, m, c).RetryAfter)
	}
}

// Each call's tightest counter is its own, so races for the shared one are lost
// after a charge and must be refunded.
func TestLostRacesAreRefunded(t *testing.T) {
	m, _ := manual(t)
	for round := range 300 {
		group := fmt.Sprint(round)
		shared := Counter{Name: "shared", Limit: 6000, Window: time.Minute, Cost: 1000}
		var (
			wg    sync.WaitGroup
			total atomic.Int64
		)
		for caller := range 4 {
			wg.Go(func() {
				counters := []Counter{{Name: fmt.Sprint(caller), Limit: 50, Window: time.Minute, Cost: 1}, shared}
				results, passed := make([]Result, 2), int64(0)
				for range 6 {
					assert.NoError(t, m.Take(t.Context(), group, counters, results))
					if results[0].Allowed && results[1].Allowed {
						passed++
					}
				}
				assert.NoError(t, m.Peek(t.Context(), group, counters, results))
				assert.Equal(t, 50-passed, results[0].Remaining)
				total.Add(passed)
			})
		}
		wg.Wait()
		require.EqualValues(t, 6, total.Load())
	}
}

func TestHashCollisionSharesNoBudget(t *testing.T) {
	m, _ := manual(t)
	c := Counter{Limit: 2, Window: time.Minute, Cost: 1}
	takeNow(t, m, c)

	k, _ := m.keys.find("g", &c)
	m.keys.byHash.Store(m.keys.hash(windowID("other", &c)), k)
	require.ErrorIs(t, m.Take(t.Context(), "other", []Counter{c}, make([]Result, 1)), errCollision)
	assert.True(t, takeNow(t, m, c).Allowed)
}

// The test plays the winner of the race itself, between the call's check and
// its charges. One earlier hit leaves the refunded charge to a view, and more
// leave it to the fast path.
func TestLostRaceRefundsTheSlotThatWasCharged(t *testing.T) {
	for _, earlier := range []int64{1, 2, 3} {
		m, elapsed := manual(t)
		own := Counter{Name: "own", Limit: 5, Window: time.Minute, Cost: 1}
		shared := Counter{Name: "shared", Limit: 100, Window: time.Minute, Cost: 100}
		for range earlier {
			takeNow(t, m, own)
		}
		elapsed.Store(int64(10 * time.Second))

		counters, results, claims := []Counter{shared, own}, make([]Result, 2), make([]claim, 2)
		tightest, admitted, err := m.checkAll("g", counters, results, claims, m.now())
		require.NoError(t, err)
		require.True(t, admitted)
		require.Equal(t, 1, tightest)
		require.True(t, takeNow(t, m, shared).Allowed)
		_, err = m.chargeAll("g", counters, results, claims, tightest, m.now())
		require.NoError(t, err)

		require.NotNil(t, claims[1].receipt.key, "the tightest counter is charged first")
		assert.False(t, results[0].Allowed)
		assert.Equal(t, 5-earlier, results[1].Remaining)
		_, after := checked(m, &own)
		assert.Equal(t, Result{Allowed: true, Remaining: 5 - earlier, ResetAfter: 50 * time.Second}, *after)
	}
}

func TestRefundOfExpiredUnitsSparesLaterHits(t *testing.T) {
	m, elapsed := manual(t)
	c := Counter{Limit: 1, Window: time.Minute, Cost: 1}
	a, r := checked(m, &c)
	require.NoError(t, m.settle(a, "g", &c, r))
	elapsed.Store(int64(time.Minute))
	require.True(t, takeNow(t, m, c).Allowed)

	m.refund(a.receipt, &c)
	assert.False(t, takeNow(t, m, c).Allowed)
}

func TestDropSparesAKeyChargedSinceItWasRead(t *testing.T) {
	m, elapsed := manual(t)
	c := Counter{Limit: 1, Window: time.Minute, Cost: 1}
	takeNow(t, m, c)
	elapsed.Store(int64(time.Minute))
	idle, _ := checked(m, &c)
	require.True(t, takeNow(t, m, c).Allowed)

	assert.False(t, m.drop(idle.key, &idle.view))
	assert.False(t, takeNow(t, m, c).Allowed)
}

func TestOnlyOneSuccessorReplacesAPage(t *testing.T) {
	m, _ := manual(t)
	c := Counter{Limit: 2, Window: time.Minute, Cost: 1}
	takeNow(t, m, c)
	stalled, _ := checked(m, &c)
	require.True(t, stalled.view.Freeze())
	a, r := checked(m, &c)
	require.True(t, takeNow(t, m, c).Allowed)

	require.NoError(t, m.settle(a, "g", &c, r))
	assert.False(t, r.Allowed)
}

func TestAlgorithmsConvertByValue(t *testing.T) {
	for from, to := range map[Algorithm]window.Algorithm{Sliding: window.Sliding, Exact: window.Exact, Fixed: window.Fixed} {
		c := Counter{Algorithm: from}
		assert.Equal(t, to, c.request().Algorithm)
	}
}
