package upgrade_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

var algorithms = map[string]store.Algorithm{"sliding": store.Sliding, "exact": store.Exact, "fixed": store.Fixed}

func newStore(t *testing.T, server *redistest.Server) *redisstore.Store {
	s, err := redisstore.New(server.Client(), redisstore.WithTimeout(10*time.Second))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// A budget is one counter. Its group and part need escaping, and are the test's own.
type budget struct {
	t       *testing.T
	group   string
	counter store.Counter
}

func newBudget(t *testing.T, algorithm store.Algorithm, limit int64) budget {
	return budget{t: t, group: t.Name() + " {\xff}", counter: store.Counter{
		Name: "main", Part: "/a.B/C", Limit: limit, Window: time.Hour, Algorithm: algorithm,
	}}
}

func (b budget) costing(cost int64) []store.Counter {
	b.counter.Cost = cost
	return []store.Counter{b.counter}
}

func (b budget) take(s store.Store, cost int64) store.Result {
	b.t.Helper()
	results := make([]store.Result, 1)
	require.NoError(b.t, s.Take(b.t.Context(), b.group, b.costing(cost), results))
	return results[0]
}

func (b budget) peek(s store.Store) store.Result {
	b.t.Helper()
	results := make([]store.Result, 1)
	require.NoError(b.t, s.Peek(b.t.Context(), b.group, b.costing(1), results))
	return results[0]
}

// has checks that the store reads this many units as left, and knows when they were used.
func (b budget) has(s store.Store, remaining int64) {
	b.t.Helper()
	const slack = float64(5 * time.Minute)
	r := b.peek(s)
	assert.Equal(b.t, remaining, r.Remaining)
	if remaining < b.counter.Limit {
		assert.InDelta(b.t, b.counter.Window, r.ResetAfter, slack)
	}
	if remaining == 0 {
		assert.InDelta(b.t, b.counter.Window, r.RetryAfter, slack)
	}
}

// spend takes units in calls of many sizes, so that the counter has many slots.
func (b budget) spend(s store.Store, units int64) {
	b.t.Helper()
	for i := int64(0); units > 0; i++ {
		cost := min(1+i%13, units)
		require.True(b.t, b.take(s, cost).Allowed)
		units -= cost
	}
}

// eachAlgorithm runs test with a Redis of its own, for each release and algorithm.
func eachAlgorithm(t *testing.T, test func(t *testing.T, r *release, server *redistest.Server, b budget)) {
	eachRelease(t, func(t *testing.T, r *release) {
		for name, algorithm := range algorithms {
			t.Run(name, func(t *testing.T) {
				test(t, r, redistest.Start(t), newBudget(t, algorithm, 1000))
			})
		}
	})
}

func TestCountersContinue(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, r *release, server *redistest.Server, b budget) {
		old := startOld(t, r, server)
		b.spend(old, 600)
		old.stop()

		current := newStore(t, server)
		b.has(current, 400)
		b.spend(current, 400)
		b.has(current, 0)
		assert.False(t, b.take(current, 1).Allowed)

		require.NoError(t, current.Reset(t.Context(), b.group, b.costing(1)))
		b.has(current, 1000)
	})
}

func TestStoredCountersTakeRefundsAndOverdrafts(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, r *release, server *redistest.Server, b budget) {
		old := startOld(t, r, server)
		b.spend(old, 600)
		old.stop()

		current := newStore(t, server)
		b.counter.Refundable = true
		receipts := []store.Receipt{b.take(current, 300).Receipt}
		require.NoError(t, current.Refund(t.Context(), b.group, b.costing(250), receipts))
		b.has(current, 350)

		require.NoError(t, current.Overdraw(t.Context(), b.group, b.costing(700), make([]store.Result, 1)))
		b.has(current, 0)
		// A higher limit shows that all of the debt is read.
		b.counter.Limit = 5000
		b.has(current, 3650)
	})
}

func TestUsageOutlivesChangesOfWindow(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, r *release, server *redistest.Server, b budget) {
		windows := []time.Duration{time.Hour, 24 * time.Hour, 30 * time.Minute}
		old := startOld(t, r, server)
		for _, window := range windows {
			b.counter.Window = window
			b.spend(old, 50)
		}
		old.stop()

		current, remaining := newStore(t, server), int64(850)
		b.has(current, remaining)
		for _, window := range windows {
			b.counter.Window = window
			b.spend(current, 50)
			remaining -= 50
			b.has(current, remaining)
		}
	})
}

func TestCountersContinueAfterLeases(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, r *release, server *redistest.Server, b budget) {
		b.counter.Limit = 10_000
		old, current := startOld(t, r, server, "-leases"), newStore(t, server)
		remaining, leased := b.counter.Limit, false
		for range 200 {
			b.spend(old, 1)
			remaining--
			leased = leased || b.peek(current).Remaining < remaining
		}
		assert.Equal(t, b.counter.Algorithm != store.Exact, leased)

		// What is left of the lease goes back.
		old.stop()
		b.has(current, remaining)
	})
}
