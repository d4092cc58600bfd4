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
					q := newQueue(Config{Places: noMax, Auto: true, Wait: wait})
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
			q := newQueue(Config{Places: 100, Auto: true, Wait: wait})
			served := burst(t.Context(), q, 500, time.Second)
			assert.LessOrEqual(t, served, 100)
			assert.GreaterOrEqual(t, served, 75)
		})
	}
}

func TestAutoComesDownAfterABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(Config{Places: noMax, Auto: true, Wait: 250 * ms})
		burst(t.Context(), q, 500, time.Second)
		assert.Greater(t, q.Status(false).Limit, 500)
		for range 300 {
			burst(t.Context(), q, 3, 20*ms)
		}
		assert.Equal(t, minOpenLimit, q.Status(false).Limit)
	})
}

func TestCallsThatNeverEndDoNotProlongALag(t *testing.T) {
	e := newEstimator(noMax, 0, 0)
	usual := &class{usual: logLatency(20 * ms), known: true}
	for i := range 20 {
		e.before.samples = append(e.before.samples, &sample{class: usual, ended: i%4 > 0, latency: logLatency(40 * ms)})
	}
	e.phase = lagging
	e.review(time.Second, 5, false)
	assert.Equal(t, lagging, e.phase)
	e.review(time.Minute, 5, false)
	assert.Equal(t, open, e.phase)
}

func TestAClassBecomesKnownHoweverFarLatenciesHaveShifted(t *testing.T) {
	for _, shift := range []float64{-20, 0, 20} {
		var c class
		for now := time.Duration(0); now < time.Second; now += 10 * ms {
			c.learn(logLatency(100*ms)-shift, shift, now)
			assert.Equal(t, now > 500*ms, c.known, "shift %v at %v", shift, now)
		}
	}
}

func TestShortDeadlinesDoNotLowerAWarmServersLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(Config{Places: noMax, Auto: true, Wait: 250 * ms})
		for start := time.Now(); time.Since(start) < warmUp+5*time.Second; {
			burst(t.Context(), q, 3, 100*ms)
		}
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), 50*ms)
			assert.Equal(t, 200, burst(ctx, q, 200, 100*ms))
			cancel()
		}
	})
}
