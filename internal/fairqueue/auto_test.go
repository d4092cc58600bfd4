package fairqueue

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// burst makes n calls at once to a server with room for them all, and returns how many got a place.
func burst(ctx context.Context, q *Queue, n int, work time.Duration) int {
	var calls sync.WaitGroup
	var served atomic.Int64
	for i := range n {
		calls.Go(func() {
			if run(ctx, q, fmt.Sprint(i%3), work) {
				served.Add(1)
			}
		})
	}
	calls.Wait()
	return int(served.Load())
}

func TestAutoRefusesNothingOfABurst(t *testing.T) {
	for _, wait := range []time.Duration{0, 250 * ms, time.Minute} {
		for _, work := range []time.Duration{ms, 20 * ms, 2 * time.Second} {
			for _, warmUp := range []int{0, 100} {
				synctest.Test(t, func(t *testing.T) {
					q := newQueue(compiled.Capacity{Places: noMax, Auto: true, Wait: wait})
					for range warmUp {
						burst(t.Context(), q, 3, work)
					}
					ctx, cancel := context.WithTimeout(t.Context(), 5*work)
					defer cancel()
					assert.Equal(t, 500, burst(ctx, q, 500, work), "wait %v, work %v, warm-up %d", wait, work, warmUp)
				})
			}
		}
	}
}

func TestAutoStopsAtItsMax(t *testing.T) {
	for _, wait := range []time.Duration{0, 250 * ms} {
		synctest.Test(t, func(t *testing.T) {
			q := newQueue(compiled.Capacity{Places: 100, Auto: true, Wait: wait})
			served := burst(t.Context(), q, 500, time.Second)
			assert.LessOrEqual(t, served, 100)
			assert.GreaterOrEqual(t, served, 75)
		})
	}
}

func TestATenantsShortDeadlinesDoNotLimitTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(compiled.Capacity{Places: noMax, Auto: true, Wait: 250 * ms})
		for range 300 {
			burst(t.Context(), q, 3, 100*ms)
		}
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), 50*ms)
			assert.Equal(t, 200, burst(ctx, q, 200, 100*ms))
			cancel()
		}
	})
}

// This server does more calls in all the more that it has at once, and each more slowly.
func TestAutoLeavesAServerThatWorksInBatchesItsThroughput(t *testing.T) {
	throughput := func(c *compiled.Capacity) (served int64) {
		synctest.Test(t, func(t *testing.T) {
			q := New(func() *compiled.Capacity { return c }, func(recovered any) error { panic(recovered) })
			start := time.Now()
			var inFlight, done atomic.Int64
			var callers sync.WaitGroup
			caller := func(tenant string, from, pause time.Duration) {
				for time.Sleep(from); time.Since(start) < 6*time.Second; time.Sleep(pause) {
					if p, _, _ := q.Acquire(t.Context(), tenant, "", 1, nil); p.Held() {
						time.Sleep(4*ms + time.Duration(inFlight.Add(1))*ms/2)
						inFlight.Add(-1)
						done.Add(1)
						q.Release(&p)
					}
				}
			}
			for i := range 5 {
				callers.Go(func() { caller(fmt.Sprint("quiet", i), time.Duration(i)*4*ms, 20*ms) })
			}
			for range 32 {
				callers.Go(func() { caller("loud", 2*time.Second, 0) })
			}
			callers.Wait()
			served = done.Load()
		})
		return served
	}
	assert.Greater(t, float64(throughput(&compiled.Capacity{Places: noMax, Auto: true, Wait: 250 * ms})), 0.9*float64(throughput(&compiled.Capacity{Places: noMax})))
}
