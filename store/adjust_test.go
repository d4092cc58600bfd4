package store_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/storetest"
)

func TestConformanceAsksNoMoreOfAStoreThatIsNoAdjuster(t *testing.T) {
	slow.Long(t)
	type plain struct{ store.Store }
	storetest.Run(t, func(t *testing.T) store.Store { return plain{newMemory(t)} })
	storetest.RunWithClock(t, func(t *testing.T, now func() time.Time) store.Store {
		return plain{newMemory(t, store.WithClock(now))}
	})
}

// When callers keep nothing, the key is also removed and made again under them.
func TestConcurrentAdjustmentsLoseNoUnit(t *testing.T) {
	const callers, calls, reserve = 8, 300, 5
	for _, algorithm := range []store.Algorithm{store.Sliding, store.Exact, store.Fixed} {
		for _, use := range []int64{0, 1, reserve + 2} {
			var elapsed atomic.Int64
			m := newMemory(t, store.WithClock(func() time.Time { return time.Time{}.Add(time.Duration(elapsed.Add(1))) }))
			c := store.Counter{Name: "main", Limit: 10_000, Window: time.Hour, Cost: reserve, Algorithm: algorithm, Refundable: true}
			var (
				wg    sync.WaitGroup
				total atomic.Int64
			)
			for range callers {
				wg.Go(func() {
					counters, results := []store.Counter{c}, make([]store.Result, 1)
					for range calls {
						counters[0].Cost = reserve
						assert.NoError(t, m.Take(t.Context(), "g", counters, results))
						if !results[0].Allowed {
							continue
						}
						total.Add(use)
						if use < reserve {
							counters[0].Cost = reserve - use
							assert.NoError(t, m.Refund(t.Context(), "g", counters, []store.Receipt{results[0].Receipt}))
						} else {
							counters[0].Cost = use - reserve
							assert.NoError(t, m.Overdraw(t.Context(), "g", counters, results))
						}
					}
				})
			}
			wg.Wait()

			wide, results := per(1e6, time.Hour), make([]store.Result, 1)
			require.NoError(t, m.Peek(t.Context(), "g", []store.Counter{wide}, results))
			assert.Equal(t, total.Load(), wide.Limit-results[0].Remaining, "algorithm %d, use %d", algorithm, use)
			assert.Equal(t, use > 0, m.Status().Keys > 0)
		}
	}
}

func TestOverdraftOnAFullStoreChargesTheCountersThatExist(t *testing.T) {
	m, c := newMemory(t, store.WithMaxKeys(1)), per(10, time.Hour)
	take(t, m, "g", c)
	counters := []store.Counter{{Name: "new", Limit: 10, Window: time.Hour, Cost: 1}, c}
	require.ErrorIs(t, m.Overdraw(t.Context(), "g", counters, make([]store.Result, 2)), store.ErrFull)
	assert.EqualValues(t, 7, take(t, m, "g", c).Remaining)
}
