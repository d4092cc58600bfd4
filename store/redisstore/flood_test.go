package redisstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/store"
)

// atOnce runs n calls of f together, and waits for them.
func atOnce(n int, f func(i int)) {
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { f(i) })
	}
	callers.Wait()
}

func costing(cost int64, c store.Counter) store.Counter {
	c.Cost = cost
	return c
}

// awaitUp waits until Redis has answered a call in time.
func awaitUp(t *testing.T, s store.Store) {
	t.Helper()
	redistest.Await(t, "the store is up", func() bool {
		_, err := try(s, "up", per(store.MaxLimit, time.Second))
		return err == nil
	})
}

// A backlog is calls that wait in a store. It is their context, which a call
// asks for its Done channel once it has joined the queue.
type backlog struct {
	context.Context
	sync.WaitGroup
	started int64
	queued  atomic.Int64
}

func (b *backlog) Done() <-chan struct{} {
	b.queued.Add(1)
	return b.Context.Done()
}

// add returns once there is a call waiting for each counter. All must be allowed in the end.
func (b *backlog) add(t *testing.T, s store.Store, group string, counters ...store.Counter) {
	for _, c := range counters {
		b.started++
		b.Go(func() {
			results := make([]store.Result, 1)
			assert.NoError(t, s.Take(b, group, []store.Counter{c}, results))
			assert.True(t, results[0].Allowed)
		})
	}
	redistest.Await(t, "the calls are queued", func() bool { return b.queued.Load() >= b.started })
}

func TestASpentBudgetRefusesEveryCostWithoutRedis(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	server := redistest.Start(t)
	clock := newClock(server)
	c := store.Counter{Name: "main", Limit: store.MaxExactLimit, Window: time.Hour, Cost: 10, Algorithm: store.Exact}
	spender := clock.node(t)
	for range 1000 {
		clock.advance(time.Second)
		require.True(t, take(t, spender, "g", c).Allowed)
	}

	s, random := clock.node(t), rand.New(rand.NewPCG(1, 2))
	before := scripts(server)
	for range 1000 {
		cost := 1 + random.Int64N(c.Limit)
		r := take(t, s, "g", costing(cost, c))
		require.False(t, r.Allowed)
		hits := time.Duration((cost + 9) / 10)
		require.Equal(t, time.Hour-1000*time.Second+hits*time.Second, r.RetryAfter, "cost %d", cost)
	}
	assert.LessOrEqual(t, scripts(server)-before, 2, "the first call, and perhaps the warm-up")
}

func TestRefusalsAtACapOrAsTooLargeSeldomReachRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	clock := newClock(server)
	const policy = `default: {limit: 2000, window: 1h, concurrency: 1}`
	l := harness.New(t, policy, tenantlimit.WithStore(clock.node(t)))
	other := harness.New(t, policy, tenantlimit.WithStore(clock.node(t)))
	_, release, err := l.Admit(t.Context(), acme)
	require.NoError(t, err)
	defer release()

	before, tooLarge := scripts(server), tenantlimit.Call{Tenant: "globex", Cost: 2001}
	for i := range int64(1000) {
		require.Equal(t, tenantlimit.ReasonConcurrency, l.Decide(tenantlimit.Call{Tenant: "acme", Cost: 1 + i}).Reason)
		require.EqualValues(t, 2000, l.Decide(tooLarge).Remaining)
	}
	assert.Less(t, scripts(server)-before, 10)

	l.Decide(tenantlimit.Call{Tenant: "globex"})
	assert.EqualValues(t, 1999, l.Decide(tooLarge).Remaining, "this node's charges show at once")
	other.Decide(tenantlimit.Call{Tenant: "acme", Cost: 1999})
	clock.advance(time.Second)
	assert.Equal(t, time.Hour-time.Second, l.Decide(acme).RetryAfter, "another node's show within a second")
}

func TestARefusalHasTheLongestWaitYetAFloodOfNewKeysStaysLocal(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, spent, daily := newClock(server).node(t), per(2, time.Minute), per(2, 24*time.Hour)
	daily.Name = "daily"
	take(t, s, "g", costing(2, spent))
	take(t, s, "g", daily)
	results := make([]store.Result, 2)
	require.NoError(t, s.Take(t.Context(), "g", []store.Counter{spent, costing(2, daily)}, results))
	assert.Equal(t, daily.Window, results[1].RetryAfter)

	before := scripts(server)
	for i := range 1000 {
		daily.Part = fmt.Sprint(i)
		require.NoError(t, s.Take(t.Context(), "g", []store.Counter{spent, daily}, results))
		require.False(t, results[0].Allowed)
	}
	assert.Less(t, scripts(server)-before, 100)
}

func TestVariedCostsShareRequests(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, c := newStore(t, server.Client(), patient), per(1_000_000, time.Hour)
	awaitUp(t, s)
	before := scripts(server)
	var calls []store.Counter
	for cost := range int64(1000) {
		calls = append(calls, costing(cost+1, c))
	}
	server.Freeze()
	waiting := &backlog{Context: t.Context()}
	waiting.add(t, s, "g", calls...)
	server.Thaw()
	waiting.Wait()
	assert.Less(t, scripts(server)-before, 50)
	assert.EqualValues(t, 1000*1001/2, used(t, s, "g", c))
}

func TestNoCallOfASpentTenantPassesInAFloodOfRPCs(t *testing.T) {
	server := redistest.Start(t)
	const policy = `default: {limit: 600, window: 1h}`
	s := newStore(t, server.Client())
	l, tenants := harness.New(t, policy, tenantlimit.WithStore(s)), []string{"acme", "globex"}
	for _, tenant := range tenants {
		redistest.Await(t, "the tenant is spent", func() bool {
			d, _, _ := l.Admit(t.Context(), tenantlimit.Call{Tenant: tenant, Cost: 600})
			return !d.Allowed
		})
	}

	echo := harness.Serve(t, l.Limiter)
	client := echo.Client()
	var refused atomic.Int64
	atOnce(8000, func(i int) {
		if _, err := client.Unary(harness.As(t, tenants[i%2]), &testpb.Note{}); status.Code(err) == codes.ResourceExhausted {
			refused.Add(1)
		}
	})
	assert.EqualValues(t, 8000, refused.Load())
	assert.Zero(t, echo.Calls.Load())
}

func TestAKnownRefusalStandsWhileItIsRefreshed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	clock, c := newClock(server), per(10, time.Minute)
	s := clock.node(t)
	take(t, s, "g", costing(8, c))
	require.False(t, take(t, s, "g", costing(3, c)).Allowed)

	clock.advance(700 * time.Millisecond)
	server.Freeze()
	refresh := &backlog{Context: t.Context()}
	refresh.Go(func() {
		results := make([]store.Result, 1)
		assert.NoError(t, s.Take(refresh, "g", []store.Counter{costing(3, c)}, results))
		assert.False(t, results[0].Allowed)
	})
	redistest.Await(t, "one call asks Redis", func() bool { return refresh.queued.Load() > 0 })
	for cost := int64(3); cost <= c.Limit; cost++ {
		assert.Equal(t, time.Minute-700*time.Millisecond, take(t, s, "g", costing(cost, c)).RetryAfter)
	}
	require.NoError(t, s.Status().Err, "no call waited for the timeout")
	server.Thaw()
	refresh.Wait()
	assert.True(t, take(t, s, "g", costing(2, c)).Allowed, "a smaller cost still fits")
}

func TestAKnownRefusalStandsWhileRedisIsAway(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server){"frozen": (*redistest.Server).Freeze, "dead": (*redistest.Server).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			clock, c := newClock(server), per(10, time.Minute)
			s := clock.node(t)
			take(t, s, "g", costing(8, c))
			fail(server)

			for _, elapsed := range []time.Duration{0, 2 * time.Second, time.Minute - time.Microsecond} {
				clock.elapsed.Store(int64(elapsed))
				for cost := int64(3); cost <= c.Limit; cost++ {
					r := take(t, s, "g", costing(cost, c))
					assert.False(t, r.Allowed)
					assert.Equal(t, time.Minute-elapsed, r.RetryAfter)
				}
			}
			_, err := try(s, "g", costing(2, c))
			require.Error(t, err, "only Redis can admit a call")
			_, err = try(s, "g", costing(3, per(20, time.Minute)))
			require.Error(t, err, "the refusal says nothing about another limit")
			clock.elapsed.Store(int64(time.Minute))
			_, err = try(s, "g", costing(3, c))
			require.Error(t, err, "the wait has ended")
		})
	}
}

func TestAResetOrANewBudgetEndsAKnownRefusal(t *testing.T) {
	t.Parallel()
	clock, c := newClock(redistest.Start(t)), per(100, 24*time.Hour)
	s, other := clock.node(t), clock.node(t)
	for _, group := range []string{"reset", "limit", "window"} {
		take(t, s, group, costing(100, c))
		require.False(t, take(t, s, group, c).Allowed)
	}
	assert.True(t, take(t, s, "limit", per(101, c.Window)).Allowed)

	require.NoError(t, other.Reset(t.Context(), "reset", []store.Counter{c}))
	require.False(t, take(t, s, "reset", c).Allowed, "this node has yet to hear of it")
	clock.advance(time.Second)
	atOnce(100, func(int) {
		r, err := try(s, "reset", c)
		assert.NoError(t, err)
		assert.True(t, r.Allowed)
	})
	assert.True(t, take(t, s, "window", per(100, time.Second)).Allowed)
}

func TestOneTenantsBacklogDoesNotDelayAnother(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client, seen := server.Client(), new(recorder)
	client.AddHook(seen)
	s := newStore(t, client, patient)
	awaitUp(t, s)
	keys := slices.Repeat([]store.Counter{per(1, time.Hour)}, 3000)
	for i := range keys {
		keys[i].Part = fmt.Sprint(i)
	}

	server.Freeze()
	waiting := &backlog{Context: t.Context()}
	waiting.add(t, s, "noisy", keys...)
	waiting.add(t, s, "quiet", per(1, time.Hour))
	server.Thaw()
	waiting.Wait()
	ahead := slices.IndexFunc(seen.scriptKeys(), func(key string) bool { return strings.Contains(key, "quiet") })
	assert.Positive(t, ahead)
	assert.Less(t, ahead, 600)
}
