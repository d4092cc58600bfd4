package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"sort"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// A spread says which of four nodes gets each call in turn.
var (
	even   = []int{0, 1, 2, 3}
	skewed = append(make([]int, 27), 1, 2, 3) // 90% on one
)

func eachFleet(t *testing.T, run func(t *testing.T, spread []int, opts ...redisstore.Option)) {
	for name, spread := range map[string][]int{"even": even, "skewed": skewed} {
		for mode, opts := range map[string][]redisstore.Option{"plain": nil, "leases": {redisstore.WithLeases()}} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				run(t, spread, opts...)
			})
		}
	}
}

// between counts the sorted times in [from, to).
func between(times []time.Duration, from, to time.Duration) int {
	at := func(d time.Duration) int { return sort.Search(len(times), func(i int) bool { return times[i] >= d }) }
	return at(to) - at(from)
}

// simulate offers calls at random, at a mean rate for each window, and returns
// when those that were admitted came.
func simulate(t *testing.T, clock *clock, nodes []store.Store, spread []int, c store.Counter, rate, windows int) (offered int, admitted []time.Duration) {
	const ticks = 1500 // a window
	random, due := rand.New(rand.NewPCG(1, 2)), 0.0
	for range windows * ticks {
		for due += float64(rate) / ticks; due > 0; due -= random.ExpFloat64() {
			offered++
			if take(t, nodes[spread[random.IntN(len(spread))]], "g", c).Allowed {
				admitted = append(admitted, clock.since())
			}
		}
		clock.advance(c.Window / ticks)
	}
	return offered, admitted
}

func fleetOf(t *testing.T, clock *clock, opts ...redisstore.Option) []store.Store {
	return []store.Store{clock.node(t, opts...), clock.node(t, opts...), clock.node(t, opts...), clock.node(t, opts...)}
}

func TestAFloodedFleetKeepsToOneBudget(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	eachFleet(t, func(t *testing.T, spread []int, opts ...redisstore.Option) {
		const limit, windows = 2000, 4
		clock, c := newClock(redistest.Start(t)), per(limit, time.Minute)
		_, admitted := simulate(t, clock, fleetOf(t, clock, opts...), spread, c, 10*limit, windows)

		most, least := 0, limit
		for _, start := range admitted {
			most = max(most, between(admitted, start, start+c.Window))
			if end := start + c.Window*102/100; end < clock.since() {
				least = min(least, between(admitted, start, end))
			}
		}
		t.Logf("admitted %d in %d windows; at most %d in one, at least %d in 1.02", len(admitted), windows, most, least)
		assert.LessOrEqual(t, most, limit)
		assert.GreaterOrEqual(t, least, limit*98/100)
		assert.GreaterOrEqual(t, len(admitted), windows*limit*98/100)
	})
}

// The clock stands still while each group of calls is decided, so a slow machine takes nothing from the total.
func TestAFleetThatIsFloodedFromManyGoroutinesGetsItsWholeBudget(t *testing.T) {
	t.Parallel()
	eachFleet(t, func(t *testing.T, spread []int, opts ...redisstore.Option) {
		const limit, windows, callers = 500, 3, 20
		clock, c := newClock(redistest.Start(t)), per(limit, time.Second)
		nodes := fleetOf(t, clock, opts...)
		var mu sync.Mutex
		var admitted []time.Duration
		for first := 0; first < 10*limit*windows; first += callers {
			atOnce(callers, func(i int) {
				r, err := try(nodes[spread[(first+i)%len(spread)]], "g", c)
				if assert.NoError(t, err) && r.Allowed {
					mu.Lock()
					defer mu.Unlock()
					admitted = append(admitted, clock.since())
				}
			})
			clock.advance(callers * c.Window / (10 * limit))
		}

		for _, start := range admitted {
			require.LessOrEqual(t, between(admitted, start, start+c.Window), limit)
		}
		assert.GreaterOrEqual(t, len(admitted), windows*limit*98/100)
	})
}

// The flood lasts until three budgets have been admitted. A call is decided somewhere between its start and its
// end, so those that lie wholly within a window must be within the limit.
func TestAFloodedFleetOnTheRealClock(t *testing.T) {
	t.Parallel()
	eachFleet(t, func(t *testing.T, spread []int, opts ...redisstore.Option) {
		const limit, windows, callers = 500, 3, 20
		server, c := redistest.Start(t), per(limit, time.Second)
		var nodes []store.Store
		for range 4 {
			nodes = append(nodes, newStore(t, server.Client(), append(opts, patient)...))
		}
		type span struct{ start, end time.Duration }
		var mu sync.Mutex
		var admitted []span
		sent, epoch := 0, time.Now()
		redistest.Await(t, "three budgets are admitted", func() bool {
			atOnce(callers, func(i int) {
				start := time.Since(epoch)
				r, err := try(nodes[spread[(sent+i)%len(spread)]], "g", c)
				if assert.NoError(t, err) && r.Allowed {
					mu.Lock()
					defer mu.Unlock()
					admitted = append(admitted, span{start, time.Since(epoch)})
				}
			})
			sent += callers
			return len(admitted) >= windows*limit
		})

		for _, first := range admitted {
			within := 0
			for _, s := range admitted {
				if s.start >= first.start && s.end < first.start+c.Window {
					within++
				}
			}
			require.LessOrEqual(t, within, limit)
		}
	})
}

func TestMostDecisionsOnALeaseAreLocal(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	for _, load := range []int{50, 90, 1000} {
		t.Run(fmt.Sprint(load, "%"), func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			clock, c := newClock(server), per(10_000, time.Minute)
			offered, admitted := simulate(t, clock, fleetOf(t, clock, redisstore.WithLeases()), even, c, 100*load, 2)
			local := 1 - float64(scripts(server))/float64(offered)
			t.Logf("%.1f%% local", 100*local)
			assert.Greater(t, local, 0.89)
			if load < 100 {
				assert.Len(t, admitted, offered, "calls within the budget were refused")
			}
		})
	}
}
