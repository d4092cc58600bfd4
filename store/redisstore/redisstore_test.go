package redisstore_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
	"github.com/tenantlimit/tenantlimit/store/storetest"
)

// Tests here are parallel unless they need the process to themselves, as a rig does,
// or would fail if a reply came a fraction of a second late. Go runs those first.

// patient is for tests that are not about the timeout, on a machine that stalls.
var patient = redisstore.WithTimeout(10 * time.Second)

func newStore(t *testing.T, client redis.UniversalClient, opts ...redisstore.Option) *redisstore.Store {
	t.Helper()
	s, err := redisstore.New(client, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func per(limit int64, window time.Duration) store.Counter {
	return store.Counter{Name: "main", Limit: limit, Window: window, Cost: 1}
}

func try(s store.Store, group string, c store.Counter) (store.Result, error) {
	results := make([]store.Result, 1)
	err := s.Take(context.Background(), group, []store.Counter{c}, results)
	return results[0], err
}

func take(t *testing.T, s store.Store, group string, c store.Counter) store.Result {
	t.Helper()
	r, err := try(s, group, c)
	require.NoError(t, err)
	return r
}

func used(t *testing.T, s store.Store, group string, c store.Counter) int64 {
	t.Helper()
	results := make([]store.Result, 1)
	require.NoError(t, s.Peek(context.Background(), group, []store.Counter{c}, results))
	return c.Limit - results[0].Remaining
}

// keySize returns the bytes that the server spends on a group's main counter.
func keySize(t *testing.T, server *redistest.Server, group string) int64 {
	t.Helper()
	size, err := server.Admin.MemoryUsage(t.Context(), "tenantlimit:v1:{@"+group+"}:main:").Result()
	require.NoError(t, err)
	return size
}

// scripts returns how many times the server has run a script.
func scripts(server *redistest.Server) (n int) {
	for _, match := range regexp.MustCompile(`cmdstat_eval(sha)?:calls=(\d+)`).FindAllStringSubmatch(server.Do("info", "commandstats"), -1) {
		calls, _ := strconv.Atoi(match[2])
		n += calls
	}
	return n
}

// A clock is the time on a server, and on the nodes that use its options.
type clock struct {
	server  *redistest.Server
	elapsed atomic.Int64
}

func newClock(server *redistest.Server) *clock {
	c := &clock{server: server}
	server.Do("rpush", "clock", "1900000000", "0")
	return c
}

func (c *clock) since() time.Duration { return time.Duration(c.elapsed.Load()) }

func (c *clock) advance(d time.Duration) {
	if d != 0 {
		c.server.Do("lset", "clock", "1", fmt.Sprint(time.Duration(c.elapsed.Add(int64(d))).Microseconds()))
	}
}

func (c *clock) node(t *testing.T, opts ...redisstore.Option) *redisstore.Store {
	return newStore(t, c.server.Client(), append([]redisstore.Option{patient, redisstore.WithClockKey("clock"), redisstore.WithLocalClock(c.since)}, opts...)...)
}

// following sets the server's clock before each call.
type following struct {
	*redisstore.Store
	catchUp func()
}

func (f following) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	f.catchUp()
	return f.Store.Take(ctx, group, counters, results)
}

func (f following) Peek(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	f.catchUp()
	return f.Store.Peek(ctx, group, counters, results)
}

func (f following) Refund(ctx context.Context, group string, counters []store.Counter, receipts []store.Receipt) error {
	f.catchUp()
	return f.Store.Refund(ctx, group, counters, receipts)
}

func (f following) Overdraw(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	f.catchUp()
	return f.Store.Overdraw(ctx, group, counters, results)
}

func (f following) Reset(ctx context.Context, group string, counters []store.Counter) error {
	f.catchUp()
	return f.Store.Reset(ctx, group, counters)
}

func (f following) Renew(ctx context.Context, group string, leases []store.Lease) error {
	f.catchUp()
	return f.Store.Renew(ctx, group, leases)
}

func (f following) Grant(ctx context.Context, group string, c store.Counter) error {
	f.catchUp()
	return f.Store.Grant(ctx, group, c)
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	_, cluster := redistest.StartCluster(t)
	var stores atomic.Int64
	fresh := func() redisstore.Option { return redisstore.WithPrefix(fmt.Sprint(stores.Add(1))) }

	for name, open := range map[string]func(*testing.T) store.Store{
		"server":  func(t *testing.T) store.Store { return newStore(t, server.Client(), fresh(), patient) },
		"cluster": func(t *testing.T) store.Store { return newStore(t, cluster, fresh(), patient) },
		"leases":  func(t *testing.T) store.Store { return newStore(t, cluster, fresh(), patient, redisstore.WithLeases()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, open)
		})
	}

	t.Run("clock", func(t *testing.T) {
		slow.Sequential(t)
		t.Parallel()
		c := newClock(redistest.Start(t))
		storetest.RunWithClock(t, func(t *testing.T, now func() time.Time) store.Store {
			// The suite wants exact figures for every counter, which a remembered
			// refusal does not have. On this node, each has lapsed when next read.
			var readings atomic.Int64
			racing := redisstore.WithLocalClock(func() time.Duration { return time.Duration(readings.Add(1)) * time.Second })
			start := now()
			c.server.Do("lset", "clock", "0", fmt.Sprint(start.Unix()))
			return following{c.node(t, fresh(), racing, redisstore.WithWallClock(now)), func() { c.advance(now().Sub(start) - c.since()) }}
		})
	})
}

func TestKeysAreBoundedTaggedAndExpire(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), patient, redisstore.WithPrefix("shop"))
	for _, group := range []string{"acme", "", "a}:{b", "\xff \n", strings.Repeat("é", 1<<20)} {
		take(t, s, group, store.Counter{Name: "each", Part: "/a.B/C", Limit: 5, Window: time.Minute, Cost: 1})
	}
	keys := server.Admin.Keys(t.Context(), "*C").Val()
	assert.ElementsMatch(t, []string{
		"shop:v1:{@acme}:each:%2Fa.B%2FC",
		"shop:v1:{@}:each:%2Fa.B%2FC",
		"shop:v1:{@a%7D%3A%7Bb}:each:%2Fa.B%2FC",
		"shop:v1:{@%FF+%0A}:each:%2Fa.B%2FC",
		"shop:v1:{@#Dnr4aZDGAQxyyZ8dS_fitftSDd5dAVfsOq8mym8Eme4}:each:%2Fa.B%2FC",
	}, keys)
	for _, key := range keys {
		assert.InDelta(t, time.Minute, server.Admin.PTTL(t.Context(), key).Val(), float64(10*time.Second))
	}

	take(t, s, "grows", per(1, time.Minute))
	require.False(t, take(t, s, "grows", per(1, time.Hour)).Allowed)
	assert.Greater(t, server.Admin.PTTL(t.Context(), "shop:v1:{@grows}:main:").Val(), 59*time.Minute)
}

// The value is format 1, for 2 units at 0 s, 3 at 10 s and 1 at 20 s. Every
// release must read it.
func TestFormatOne(t *testing.T) {
	t.Parallel()
	const stored = "5300000000004be428001b4300b40fe928001b4300000000389c8c410000000000001840fcff4ae428001b43" +
		"005aade628001b4300b40fe928001b43000000000000f03f005334e928001b43010280ade20403"
	server := redistest.Start(t)
	clock, c := newClock(server), per(6, time.Minute)
	value, err := hex.DecodeString(stored)
	require.NoError(t, err)
	server.Do("set", "tenantlimit:v1:{@g}:main:", string(value))

	s := clock.node(t)
	clock.advance(30 * time.Second)
	for cost, wait := range map[int64]time.Duration{2: 30 * time.Second, 5: 40 * time.Second, 6: 50 * time.Second} {
		c.Cost = cost
		assert.Equal(t, wait, take(t, s, "g", c).RetryAfter)
	}
}

func TestASaturatedKeyIsSmall(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	server := redistest.Start(t)
	clock := newClock(server)
	s := clock.node(t)
	for i, c := range []store.Counter{
		per(100, time.Minute), per(1000, time.Minute), per(1000, 24*time.Hour),
		{Name: "main", Limit: 1e9, Window: 30 * 24 * time.Hour, Cost: 1e6},
	} {
		calls := c.Limit / c.Cost
		for range calls + calls/4 {
			clock.advance(c.Window / time.Duration(calls))
			take(t, s, fmt.Sprint(i), c)
		}
		require.GreaterOrEqual(t, used(t, s, fmt.Sprint(i), c), c.Limit*98/100)
		size := keySize(t, server, fmt.Sprint(i))
		t.Logf("%d per %v: %d bytes", c.Limit, c.Window, size)
		assert.Less(t, size, int64(1500))
		assert.Greater(t, size, int64(300))
	}
}

func TestAKeyGrowsWithItsSlots(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	server := redistest.Start(t)
	clock := newClock(server)
	s := clock.node(t)
	c := store.Counter{Name: "main", Limit: 1000, Window: time.Hour, Cost: 1, Algorithm: store.Exact}
	sizeAfter := func(calls int64) int64 {
		for range calls {
			clock.advance(c.Window / time.Duration(c.Limit+1))
			take(t, s, "acme", c)
		}
		return keySize(t, server, "acme")
	}
	first, full := sizeAfter(1), sizeAfter(c.Limit-1)
	t.Logf("%d bytes after one call, %d after %d", first, full, c.Limit)
	assert.Less(t, first, int64(200))
	assert.Greater(t, full, first+c.Limit)
	assert.Less(t, full, first+8*c.Limit)
}

func TestAFloodDoesNotReachRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	clock, c := newClock(server), per(1, time.Minute)
	s := clock.node(t)
	take(t, s, "g", c)
	before := scripts(server)
	for i := range 1200 {
		require.Equal(t, time.Minute-time.Duration(i)*time.Millisecond, take(t, s, "g", c).RetryAfter)
		clock.advance(time.Millisecond)
	}
	assert.InDelta(t, 2, scripts(server)-before, 1, "one for each hundredth of the window, and perhaps the warm-up")

	take(t, s, "g", c)
	assert.True(t, take(t, s, "g", per(2, time.Minute)).Allowed, "a new limit is asked about at once")
	require.NoError(t, s.Reset(t.Context(), "g", []store.Counter{c}))
	assert.True(t, take(t, s, "g", c).Allowed, "as is a counter that was reset")

	clock.advance(time.Minute - time.Microsecond)
	require.False(t, take(t, s, "g", c).Allowed)
	clock.advance(time.Microsecond)
	assert.True(t, take(t, s, "g", c).Allowed, "a refusal is not remembered past its wait")

	clock.advance(time.Minute)
	redistest.Await(t, "refusals are forgotten", func() bool { return s.Status().Keys == 0 })
}

func TestCallsAtOnceShareRequests(t *testing.T) {
	server := redistest.Start(t)
	s := newStore(t, server.Client(), patient)
	var (
		callers sync.WaitGroup
		left    sync.Map
	)
	for range 500 {
		callers.Go(func() {
			r, err := try(s, "g", per(500, time.Hour))
			assert.NoError(t, err)
			_, repeated := left.LoadOrStore(r.Remaining, true)
			assert.True(t, r.Allowed && !repeated, "%+v", r)
		})
	}
	callers.Wait()
	assert.Less(t, scripts(server), 250)
}

func TestNodeClocksDoNotMatter(t *testing.T) {
	t.Parallel()
	server, start := redistest.Start(t), time.Now()
	behind := redisstore.WithLocalClock(func() time.Duration { return time.Since(start) - 2*time.Hour })
	nodes, admitted := []store.Store{newStore(t, server.Client(), patient), newStore(t, server.Client(), patient, behind)}, 0
	for i := range 20 {
		if take(t, nodes[i%2], "g", per(5, time.Hour)).Allowed {
			admitted++
		}
	}
	assert.Equal(t, 5, admitted)
}

func TestTheServersClockGoingBackNeitherFreesNorHoldsUsage(t *testing.T) {
	t.Parallel()
	for _, step := range []time.Duration{300 * time.Millisecond, 30 * time.Second, time.Hour} {
		clock, c := newClock(redistest.Start(t)), per(10, time.Second)
		clock.advance(2 * time.Hour)
		before := clock.node(t)
		for range 10 {
			take(t, before, "g", c)
		}
		clock.advance(-step)
		s := clock.node(t)
		assert.Equal(t, time.Second, take(t, s, "g", c).RetryAfter)
		clock.advance(time.Second - time.Microsecond)
		assert.EqualValues(t, 10, used(t, s, "g", c))
		clock.advance(time.Microsecond)
		assert.True(t, take(t, s, "g", c).Allowed)
	}
}

func TestDecidesAfterClose(t *testing.T) {
	t.Parallel()
	s := newStore(t, redistest.Start(t).Client(), patient)
	require.NoError(t, s.Close())
	assert.True(t, take(t, s, "g", per(1, time.Hour)).Allowed)
	assert.False(t, take(t, s, "g", per(1, time.Hour)).Allowed)
}

func TestNewRefusesBadArguments(t *testing.T) {
	client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + redistest.FreePort(t)}))
	for want, opt := range map[string]redisstore.Option{
		`not ""`:                       redisstore.WithPrefix(""),
		`no brace, not "{a}"`:          redisstore.WithPrefix("{a}"),
		"1 to 64 bytes":                redisstore.WithPrefix(strings.Repeat("x", 65)),
		"the timeout must be positive": redisstore.WithTimeout(0),
	} {
		_, err := redisstore.New(client, opt)
		require.ErrorContains(t, err, want)
	}
	_, err := redisstore.New(nil)
	require.ErrorContains(t, err, "the client is nil")
}
