package upgrade_test

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

var algorithms = map[string]store.Algorithm{"sliding": store.Sliding, "exact": store.Exact, "fixed": store.Fixed}

type closingStore interface {
	store.Store
	io.Closer
}

func newStore(t *testing.T, server *redistest.Server, opts ...redisstore.Option) *redisstore.Store {
	s, err := redisstore.New(server.Client(), append(opts, redisstore.WithTimeout(10*time.Second))...)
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

// has checks that each store reads this many units as left.
func (b budget) has(remaining int64, stores ...store.Store) {
	b.t.Helper()
	for _, s := range stores {
		r := b.peek(s)
		assert.Equal(b.t, remaining, r.Remaining, "%T", s)
		if remaining < b.counter.Limit {
			assert.InDelta(b.t, b.counter.Window, r.ResetAfter, float64(5*time.Minute), "%T", s)
		}
		if remaining == 0 {
			assert.InDelta(b.t, b.counter.Window, r.RetryAfter, float64(5*time.Minute), "%T", s)
		}
	}
}

// eachAlgorithm runs test with an old store and a current one on one Redis, for each release and algorithm.
func eachAlgorithm(t *testing.T, test func(t *testing.T, b budget, old *oldNode, current *redisstore.Store)) {
	eachRelease(t, func(t *testing.T, r *release) {
		for name, algorithm := range algorithms {
			t.Run(name, func(t *testing.T) {
				server := redistest.Start(t)
				test(t, newBudget(t, algorithm, 1000), startOld(t, r, server), newStore(t, server))
			})
		}
	})
}

func TestEachReleaseContinuesTheOthersCounters(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, b budget, old *oldNode, current *redisstore.Store) {
		for _, stores := range [][]store.Store{{old, current}, {current, old}} {
			b.group += "+"
			remaining := b.counter.Limit
			for i := 0; remaining > 0; i++ {
				cost := min(int64(1+i%13), remaining)
				remaining -= cost
				r := b.take(stores[i%2], cost)
				require.True(t, r.Allowed)
				require.Equal(t, remaining, r.Remaining)
			}
			b.has(0, old, current)
			assert.False(t, b.take(old, 1).Allowed)
			assert.False(t, b.take(current, 1).Allowed)

			require.NoError(t, stores[0].Reset(t.Context(), b.group, b.costing(1)))
			b.has(1000, old, current)
		}
	})
}

func TestAnOldNodeContinuesAfterRefunds(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, b budget, old *oldNode, current *redisstore.Store) {
		b.counter.Refundable = true
		refund := func(r store.Result, units int64) {
			require.NoError(t, current.Refund(t.Context(), b.group, b.costing(units), []store.Receipt{r.Receipt}))
		}
		oldest := b.take(current, 200)
		b.take(old, 30)
		middle := b.take(current, 300)
		b.take(old, 40)
		newest := b.take(current, 100)
		b.has(330, old, current)

		refund(middle, 250)
		b.has(580, old, current)
		refund(newest, 100)
		b.has(680, old, current)
		b.take(old, 80)
		refund(oldest, 200)
		b.has(800, old, current)
		assert.True(t, b.take(old, 800).Allowed)
		b.has(0, old, current)
	})
}

func TestAnOldNodeHonorsAnOverdraft(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, b budget, old *oldNode, current *redisstore.Store) {
		overdraw := func(units int64) {
			require.NoError(t, current.Overdraw(t.Context(), b.group, b.costing(units), make([]store.Result, 1)))
		}
		b.take(old, 900)
		for range 4 {
			overdraw(700)
		}
		b.has(0, old, current)
		assert.False(t, b.take(old, 1).Allowed)

		// A higher limit shows that all of the debt is read.
		b.counter.Limit = 5000
		assert.Equal(t, int64(1200), b.take(old, 100).Remaining)
		b.has(1200, old, current)

		overdraw(store.MaxLimit)
		overdraw(store.MaxLimit)
		b.has(0, old, current)
	})
}

func TestUsageOutlivesAChangeOfWindowByEitherRelease(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, b budget, old *oldNode, current *redisstore.Store) {
		remaining := b.counter.Limit
		for _, changer := range []store.Store{old, current} {
			for _, window := range []time.Duration{time.Hour, 24 * time.Hour, 30 * time.Minute} {
				b.counter.Window = window
				remaining -= 50
				assert.Equal(t, remaining, b.take(changer, 50).Remaining)
				b.has(remaining, old, current)
			}
		}
	})
}

func TestEachReleaseCountsTheOthersLeases(t *testing.T) { eachRelease(t, testLeases) }

func testLeases(t *testing.T, r *release) {
	for name, algorithm := range algorithms {
		for _, holderIsOld := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				server, b := redistest.Start(t), newBudget(t, algorithm, 10_000)
				var holder, other closingStore = startOld(t, r, server, "-leases"), newStore(t, server, redisstore.WithLeases())
				if !holderIsOld {
					holder, other = other, holder
				}
				remaining, leased := b.counter.Limit, false
				for range 200 {
					require.True(t, b.take(holder, 1).Allowed)
					remaining--
					seen := b.peek(other).Remaining
					require.LessOrEqual(t, seen, remaining)
					leased = leased || seen < remaining
				}
				assert.Equal(t, algorithm != store.Exact, leased)

				// What is left of the lease goes back into a counter that the other has written.
				require.True(t, b.take(other, 500).Allowed)
				require.NoError(t, holder.Close())
				b.has(remaining-500, holder, other)
			})
		}
	}
}
