//go:build !race

// The race detector makes these tests twenty times slower, and they have no race to find.

package store_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
)

func heapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestIdleKeysGiveTheirMemoryBack(t *testing.T) {
	slow.Sequential(t)
	synctest.Test(t, func(t *testing.T) {
		const keys = 1_000_000
		m, before := newMemory(t), heapBytes()
		for i := range keys {
			take(t, m, fmt.Sprint("tenant-", i), per(600, time.Minute))
		}
		assert.LessOrEqual(t, (heapBytes()-before)/keys, int64(300), "bytes a key after one call")

		time.Sleep(59 * time.Second)
		assert.Equal(t, keys, m.Status().Keys, "live keys stay")
		time.Sleep(61 * time.Second)
		assert.Zero(t, m.Status().Keys)
		assert.Less(t, heapBytes()-before, int64(2<<20))
	})
}

func TestSaturatedKeyIsSmall(t *testing.T) {
	slow.Sequential(t)
	for _, c := range []store.Counter{
		per(100, time.Minute), per(101, time.Minute), per(1000, time.Minute), per(1000, 24*time.Hour),
		{Name: "tokens", Limit: 1e9, Window: 30 * 24 * time.Hour, Cost: 1e6},
	} {
		t.Run(fmt.Sprint(c.Limit, " per ", c.Window), func(t *testing.T) {
			const keys = 200
			var elapsed time.Duration
			m := newMemory(t, store.WithClock(func() time.Time { return time.Time{}.Add(elapsed) }))
			require.NoError(t, m.Close()) // the clock above is for one goroutine
			before, calls := heapBytes(), c.Limit/c.Cost
			for range 2 * calls {
				elapsed += c.Window / time.Duration(calls)
				for i := range keys {
					take(t, m, fmt.Sprint("tenant-", i), c)
				}
			}
			assert.LessOrEqual(t, (heapBytes()-before)/keys, int64(1500))
			assert.LessOrEqual(t, take(t, m, "tenant-0", c).Remaining, c.Limit/50, "the key is saturated")
		})
	}
}

func TestLongIDsCostBoundedMemory(t *testing.T) {
	m, before := newMemory(t), heapBytes()
	for i := range 100 {
		id := fmt.Sprint(i, strings.Repeat("x", 1<<20))
		take(t, m, id, per(1, time.Hour))
		take(t, m, id[:10], per(1, time.Hour)) // must not keep the rest alive
	}
	assert.Less(t, heapBytes()-before, int64(1<<20))
	assert.Equal(t, 200, m.Status().Keys)
}

func TestAdjustedKeyIsSmall(t *testing.T) {
	slow.Sequential(t)
	const keys, calls, inFlight = 50, 3000, 3
	for name, tc := range map[string]struct{ reserve, refund, debt int64 }{
		"whole refunds":         {reserve: 20_000, refund: 20_000},
		"small partial refunds": {reserve: 10, refund: 9},
		"large partial refunds": {reserve: 20_000, refund: 19_999},
		"debt":                  {debt: store.MaxLimit},
	} {
		t.Run(name, func(t *testing.T) {
			var elapsed time.Duration
			m := newMemory(t, store.WithClock(func() time.Time { return time.Time{}.Add(elapsed) }))
			require.NoError(t, m.Close()) // The clock above is for one goroutine.
			costing := func(cost int64) []store.Counter {
				return []store.Counter{{Name: "main", Limit: 1e6, Window: time.Minute, Cost: cost, Refundable: true}}
			}
			before, results := heapBytes(), make([]store.Result, 1)
			for key := range keys {
				group := fmt.Sprint(key)
				var receipts [inFlight]store.Receipt
				for i := range calls {
					elapsed += 15 * time.Millisecond
					if tc.debt > 0 {
						require.NoError(t, m.Overdraw(t.Context(), group, costing(tc.debt), results))
						continue
					}
					oldest := receipts[i%inFlight:][:1]
					require.NoError(t, m.Refund(t.Context(), group, costing(tc.refund), oldest))
					oldest[0] = take(t, m, group, costing(tc.reserve)[0]).Receipt
				}
			}
			assert.LessOrEqual(t, (heapBytes()-before)/keys, int64(2000))
			assert.Equal(t, keys, m.Status().Keys)
		})
	}
}
