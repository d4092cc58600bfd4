package redisstore_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

var plentiful = per(10_000, time.Minute)

// withAdvance returns a node that has spent 2 units of plentiful and holds more,
// and one that advances nothing.
func withAdvance(t *testing.T) (c *clock, holder, other *redisstore.Store) {
	c = newClock(redistest.Start(t))
	holder, other = c.node(t, redisstore.WithLeases()), c.node(t)
	take(t, holder, "g", plentiful)
	require.EqualValues(t, 1, used(t, other, "g", plentiful), "a cold key reserves nothing")
	take(t, holder, "g", plentiful)
	require.Greater(t, used(t, other, "g", plentiful), int64(10))
	return c, holder, other
}

func TestAnAdvanceIsSpentLocallyAndGoesBackOnClose(t *testing.T) {
	t.Parallel()
	clock, holder, other := withAdvance(t)
	before := used(t, other, "g", plentiful)
	for want := range int64(5) {
		assert.Equal(t, 9997-want, take(t, holder, "g", plentiful).Remaining)
	}
	assert.Equal(t, before, used(t, other, "g", plentiful))

	clock.advance(700 * time.Millisecond)
	take(t, other, "g", plentiful) // so that the advance's slot is a closed one
	require.NoError(t, holder.Close())
	require.NoError(t, holder.Close())
	assert.EqualValues(t, 8, used(t, other, "g", plentiful))
}

func TestAnIdleAdvanceGoesBack(t *testing.T) {
	t.Parallel()
	clock, holder, other := withAdvance(t)
	clock.advance(2 * time.Second)
	redistest.Await(t, "the advance is back", func() bool { return used(t, other, "g", plentiful) == 2 })
	assert.Zero(t, holder.Status().Keys)
}

func TestAnAdvanceGoesBackOnlyToTheValueThatItCameFrom(t *testing.T) {
	t.Parallel()
	clock, holder, other := withAdvance(t)
	require.NoError(t, other.Reset(t.Context(), "g", []store.Counter{plentiful}))
	clock.advance(time.Millisecond)
	for range 50 {
		take(t, other, "g", plentiful)
	}
	require.NoError(t, holder.Close())
	assert.EqualValues(t, 50, used(t, other, "g", plentiful))
}

func TestANewLimitDropsTheAdvance(t *testing.T) {
	t.Parallel()
	_, holder, _ := withAdvance(t)
	assert.False(t, take(t, holder, "g", per(2, time.Minute)).Allowed)
}

func TestAnAdvanceIsAtMostAHundredthAndAnEighthOfWhatIsFree(t *testing.T) {
	t.Parallel()
	_, holder, other := withAdvance(t)
	for spent := int64(3); spent <= plentiful.Limit; spent++ {
		require.True(t, take(t, holder, "g", plentiful).Allowed)
		if spent%37 == 0 {
			require.LessOrEqual(t, used(t, other, "g", plentiful)-spent, min(99, (plentiful.Limit-spent+100)/8))
		}
	}
	assert.False(t, take(t, holder, "g", plentiful).Allowed)
}

func TestANodesAdvancesTogetherHoldAtMostAHundredth(t *testing.T) {
	t.Parallel()
	_, holder, other := withAdvance(t)
	spent := int64(2)
	for method := range 40 {
		each := store.Counter{Name: "each", Part: fmt.Sprint(method), Limit: 1e6, Window: time.Minute, Cost: 1}
		for range 20 {
			require.NoError(t, holder.Take(t.Context(), "g", []store.Counter{each, plentiful}, make([]store.Result, 2)))
			spent++
		}
		require.LessOrEqual(t, used(t, other, "g", plentiful)-spent, plentiful.Limit/100)
	}
}

// Nodes come and go, with random pauses, bursts and costs. In every case no
// window holds more than the limit.
func TestAdvancesNeverGoOver(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	clock := newClock(redistest.Start(t))
	nodes := fleetOf(t, clock, redisstore.WithLeases())
	random := rand.New(rand.NewPCG(7, 7))
	c, daily := per(3000, time.Minute), store.Counter{Name: "fixed", Limit: 40_000, Window: 7 * time.Minute, Algorithm: store.Fixed}

	var units []time.Duration
	refusals, results := 0, make([]store.Result, 2)
	for range 1500 {
		clock.advance([]time.Duration{0, 0, 10, 200, 599, 600, 1500}[random.IntN(7)] * time.Millisecond)
		i := random.IntN(len(nodes))
		if random.IntN(100) == 0 {
			require.NoError(t, nodes[i].(*redisstore.Store).Close())
			nodes[i] = clock.node(t, redisstore.WithLeases())
		}
		c.Cost = 1 + random.Int64N(2)*2
		daily.Cost = c.Cost
		for range random.IntN(25) {
			require.NoError(t, nodes[i].Take(t.Context(), "g", []store.Counter{daily, c}, results))
			if !results[0].Allowed || !results[1].Allowed {
				refusals++
				continue
			}
			for range c.Cost {
				units = append(units, clock.since())
			}
			require.LessOrEqual(t, between(units, clock.since()-c.Window+1, clock.since()+1), int(c.Limit))
		}
	}
	assert.Greater(t, refusals, 100)
}
