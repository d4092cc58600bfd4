package store_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

// A move is one call in a history.
type move struct {
	verb    string // take, peek or reset
	counter store.Counter
	at      time.Duration
}

type hit struct {
	at    time.Duration
	units int64
}

// step is what a counter does when calls come one at a time: it keeps a log.
func step(hits []hit, m move) ([]hit, store.Result) {
	if m.verb == "reset" {
		return nil, store.Result{}
	}
	c := m.counter
	hits = slices.DeleteFunc(slices.Clone(hits), func(h hit) bool { return h.at <= m.at-c.Window })
	free := c.Limit
	for _, h := range hits {
		free -= h.units
	}
	r := store.Result{Allowed: free >= c.Cost, Remaining: free}
	for i := 0; free < c.Cost; i++ {
		free, r.RetryAfter = free+hits[i].units, hits[i].at+c.Window-m.at
	}
	if r.Allowed && m.verb == "take" {
		at, last := m.at, len(hits)-1
		if c.Algorithm == store.Fixed && last >= 0 {
			at = hits[last].at
		}
		r.Remaining -= c.Cost
		if last < 0 || hits[last].at != at {
			hits = append(hits, hit{at: at})
		}
		hits[len(hits)-1].units += c.Cost
	}
	if len(hits) > 0 {
		r.ResetAfter = hits[len(hits)-1].at + c.Window - m.at
	}
	return hits, r
}

var counterModel = porcupine.Model{
	Init: func() any { return []hit(nil) },
	Step: func(state, input, output any) (bool, any) {
		hits, want := step(state.([]hit), input.(move))
		return want == output.(store.Result), hits
	},
	Equal: func(a, b any) bool { return slices.Equal(a.([]hit), b.([]hit)) },
}

// The clock moves only between rounds of concurrent calls, and by enough to close
// a slot. So each algorithm is exact, and every field of every result is checked.
func TestConcurrentHistoriesAreLinearizable(t *testing.T) {
	const rounds, callers, calls = 25, 3, 6
	for seed := range uint64(120) {
		var elapsed, order atomic.Int64
		m := newMemory(t, store.WithClock(func() time.Time {
			runtime.Gosched() // which makes calls overlap, even on one core
			return time.Time{}.Add(time.Duration(elapsed.Load()))
		}))
		c := store.Counter{Name: "a", Limit: []int64{5, 100, 700, 9000}[seed%4], Window: time.Minute, Algorithm: store.Algorithm(seed % 3)}
		histories := make([][]porcupine.Operation, callers)

		for round := range uint64(rounds) {
			elapsed.Add(int64([]time.Duration{time.Second, 7 * time.Second, 20 * time.Second, time.Minute}[(seed+round*round)%7%4]))
			var running sync.WaitGroup
			for caller := range callers {
				running.Go(func() {
					random := rand.New(rand.NewPCG(seed, round<<8|uint64(caller)))
					for range calls {
						mv := move{"take", c, time.Duration(elapsed.Load())}
						mv.counter.Cost = max(1, c.Limit*[]int64{0, 0, 4, 150}[random.IntN(4)]/1000)
						counters, results, start := []store.Counter{mv.counter}, make([]store.Result, 1), order.Add(1)
						switch n := random.IntN(40); {
						case n == 0:
							mv.verb = "reset"
							assert.NoError(t, m.Reset(t.Context(), "g", counters))
						case n < 6:
							mv.verb = "peek"
							assert.NoError(t, m.Peek(t.Context(), "g", counters, results))
						default:
							assert.NoError(t, m.Take(t.Context(), "g", counters, results))
						}
						histories[caller] = append(histories[caller], porcupine.Operation{Input: mv, Output: results[0], Call: start, Return: order.Add(1)})
					}
				})
			}
			running.Wait()
		}
		require.NoError(t, m.Close())
		require.True(t, porcupine.CheckOperations(counterModel, slices.Concat(histories...)), fmt.Sprint("seed ", seed))
	}
}
