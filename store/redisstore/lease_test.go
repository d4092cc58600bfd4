package redisstore_test

import (
	"context"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func places(limit int64) store.Counter {
	return store.Counter{Name: "exports", Kind: store.InFlight, Limit: limit, Window: store.LeaseTime, Cost: 1}
}

func leased(id uint64, c store.Counter) store.Counter {
	c.Lease = id
	return c
}

func renew(t *testing.T, s store.Ledger, c store.Counter, held, spent int64) {
	t.Helper()
	require.NoError(t, s.Renew(t.Context(), "acme", []store.Lease{{Counter: c, Held: held, Spent: spent}}))
}

func end(t *testing.T, s store.Ledger, c store.Counter, spent int64) {
	t.Helper()
	require.NoError(t, s.Renew(t.Context(), "acme", []store.Lease{{Counter: c, Spent: spent, Ended: true}}))
}

func TestALeasesStepsAreSafeToRepeatAndToReorder(t *testing.T) {
	t.Parallel()
	s := newClock(redistest.Start(t)).node(t, newWallClock(midJanuary).option())
	expect := func(used, reserved int64) {
		t.Helper()
		current := peekAt(t, s, "acme", monthly(100)).Periods.Current
		assert.Equal(t, [2]int64{used, reserved}, [2]int64{current.Used, current.Reserved})
	}
	reserve := leased(1, costing(100, monthly(100)))
	for range 2 {
		require.True(t, take(t, s, "acme", reserve).Allowed)
		expect(0, 100)
	}
	renew(t, s, reserve, 70, 30)
	renew(t, s, reserve, 70, 30)
	renew(t, s, reserve, 90, 10)
	expect(30, 70)

	end(t, s, reserve, 40)
	end(t, s, reserve, 40)
	renew(t, s, reserve, 65, 35)
	expect(40, 0)

	late := leased(2, costing(10, monthly(100)))
	end(t, s, late, 5)
	take(t, s, "acme", late)
	expect(40, 0)
}

func TestARefusalThatIsDueToLeasesIsNeverRepeated(t *testing.T) {
	t.Parallel()
	c, date := newClock(redistest.Start(t)), newWallClock(midJanuary)
	holder, other := c.node(t, date.option()), c.node(t, date.option())
	for _, counter := range []store.Counter{places(1), costing(60, monthly(100))} {
		require.True(t, take(t, holder, "acme", leased(1, counter)).Allowed)
		refusal := take(t, other, "acme", leased(2, counter))
		require.False(t, refusal.Allowed)
		assert.Equal(t, store.LeaseWait, refusal.RetryAfter)
		end(t, holder, leased(1, counter), 0)
		assert.True(t, take(t, other, "acme", leased(2, counter)).Allowed)
	}
}

func hashCommands(server *redistest.Server) (n int) {
	for _, match := range regexp.MustCompile(`cmdstat_h\w+:calls=(\d+)`).FindAllStringSubmatch(server.Do("info", "commandstats"), -1) {
		calls, _ := strconv.Atoi(match[1])
		n += calls
	}
	return n
}

func TestThousandsOfLeasesShareScriptsAndLapseAtABoundedCost(t *testing.T) {
	t.Parallel()
	const key, limit = "tenantlimit:v1:{@acme}:exports::inflight", 2000
	c := newClock(redistest.Start(t))
	s := c.node(t)
	var admitted atomic.Int64
	var calls sync.WaitGroup
	for id := range uint64(limit + 500) {
		calls.Go(func() {
			r, err := try(s, "acme", leased(id+1, places(limit)))
			assert.NoError(t, err)
			if r.Allowed {
				admitted.Add(1)
			}
		})
	}
	calls.Wait()
	require.EqualValues(t, limit, admitted.Load())
	assert.Less(t, scripts(c.server), limit/2)
	assert.Less(t, len(c.server.Admin.HGet(t.Context(), key, "state").Val()), 200)

	c.advance(store.LeaseTime + 2*time.Second)
	before := hashCommands(c.server)
	survivor := leased(1<<40, places(limit))
	assert.EqualValues(t, limit-1, take(t, s, "acme", survivor).Remaining)
	assert.Less(t, hashCommands(c.server)-before, 100)

	for range 150 {
		c.advance(4 * time.Second)
		renew(t, s, survivor, 1, 0)
	}
	assert.EqualValues(t, 3, c.server.Admin.HLen(t.Context(), key).Val(), "the state is left, and one lease with its entry in the queue")
	assert.EqualValues(t, 1, used(t, s, "acme", places(limit)))
}

// Redis's clock stands still here, so only an end can free a place.
func TestAnEndThatFailsIsRetriedAndNotOvertaken(t *testing.T) {
	t.Parallel()
	c := newClock(redistest.Start(t))
	s, other := c.node(t), c.node(t)
	failToEnd := func(id uint64) {
		c.server.Do("config", "set", "min-replicas-to-write", "1")
		require.Error(t, s.Renew(t.Context(), "acme", []store.Lease{{Counter: leased(id, places(1)), Ended: true}}))
		c.server.Do("config", "set", "min-replicas-to-write", "0")
	}
	require.True(t, take(t, s, "acme", leased(1, places(1))).Allowed)
	failToEnd(1)
	redistest.Await(t, "Redis decides a call", func() bool {
		r, err := try(s, "acme", leased(2, places(1)))
		require.True(t, err != nil || r.Allowed)
		return err == nil
	})

	failToEnd(2)
	redistest.Await(t, "the place is free, with no further call", func() bool {
		// The other node too may have found that Redis takes no writes, and not yet have tried again.
		results := make([]store.Result, 1)
		err := other.Peek(t.Context(), "acme", []store.Counter{places(1)}, results)
		return err == nil && results[0].Remaining == 1
	})
}

func TestACallerWhoLeavesKeepsNoLease(t *testing.T) {
	t.Parallel()
	c := newClock(redistest.Start(t))
	s, other := c.node(t), c.node(t)
	take(t, s, "loads-the-script", leased(1, places(1)))

	c.server.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	err := s.Take(ctx, "acme", []store.Counter{leased(1, places(1))}, make([]store.Result, 1))
	c.server.Thaw()
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, s.Close())
	assert.Zero(t, used(t, other, "acme", places(1)))
}

func TestTheFallbackKeepsLeases(t *testing.T) {
	t.Parallel()
	s := newStore(t, redistest.New(t).Client(), patient, redisstore.WithFallback())
	allowed := func(c store.Counter) bool {
		r, err := try(s, "acme", c)
		require.ErrorIs(t, err, store.ErrDegraded)
		return r.Allowed
	}
	for _, counter := range []store.Counter{places(1), costing(60, monthly(100))} {
		require.True(t, allowed(leased(1, counter)))
		require.False(t, allowed(leased(2, counter)))
		err := s.Renew(t.Context(), "acme", []store.Lease{{Counter: leased(1, counter), Ended: true}})
		require.ErrorIs(t, err, store.ErrDegraded)
		assert.True(t, allowed(leased(3, counter)))
	}
}

func TestADeadNodesReservesComeFree(t *testing.T) {
	t.Parallel()
	const plan = `default: {limit: 1000, window: 1m, rules: [{name: tokens, unit: tokens, reserve: 128000, limit: 500000, period: month}]}`
	c, date := newClock(redistest.Start(t)), newWallClock(midJanuary)
	client := c.server.Client()
	doomed := harness.New(t, plan, tenantlimit.WithStore(newStore(t, client, patient, redisstore.WithClockKey("clock"), date.option())))
	other := harness.New(t, plan, tenantlimit.WithStore(c.node(t, date.option())))
	call := tenantlimit.Call{Tenant: "acme"}
	for range 3 {
		permit, err := doomed.Acquire(t.Context(), call)
		require.NoError(t, err)
		defer permit.Release()
	}
	require.NoError(t, client.Close())

	refusal := other.Decide(call)
	require.False(t, refusal.Allowed)
	assert.Equal(t, time.Second, refusal.RetryAfter)
	c.advance(store.LeaseTime)
	assert.True(t, other.Decide(call).Allowed)
}
