package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// Every tenant has three budgets, and only the busy ones have room to spare.
const outagePolicy = `
default:
  limit: 2
  window: 1h
  rules: [{name: daily, limit: 1000000, window: 1d, algorithm: fixed}, {name: exact, limit: 10000, window: 1s, algorithm: exact}]
plans:
  busy: {limit: 1000000}`

// A rig is a limiter on Redis with the default timeout, under load that is within budget.
// It bounds the whole process's goroutines and heap, so its test cannot be parallel.
type rig struct {
	*harness.Limiter
	t     *testing.T
	store *redisstore.Store

	failedOpen, fresh atomic.Int64
	goroutines        int
	heap              uint64
}

func heapBytes() uint64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

func newRig(t *testing.T, client redis.UniversalClient, opts ...redisstore.Option) *rig {
	r := &rig{t: t, store: newStore(t, client, opts...)}
	r.Limiter = harness.New(t, outagePolicy, tenantlimit.WithStore(r.store))
	var callers sync.WaitGroup
	t.Cleanup(callers.Wait)
	for i := range 8 {
		callers.Go(func() {
			for ; t.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
				d, _, _ := r.Admit(context.Background(), tenantlimit.Call{Tenant: fmt.Sprint("busy-", i), Plan: "busy"})
				assert.True(t, d.Allowed, "a call within budget was refused")
				if d.Outcome == tenantlimit.OutcomeFailedOpen || d.Degraded {
					r.failedOpen.Add(1)
				}
			}
		})
	}
	r.goroutines, r.heap = runtime.NumGoroutine(), heapBytes()
	return r
}

// enforcing reports whether Redis holds several new tenants to their limit.
func (r *rig) enforcing() bool {
	for range 6 {
		c := tenantlimit.Call{Tenant: fmt.Sprint("new-", r.fresh.Add(1))}
		for _, want := range []bool{true, true, false} {
			if d, _, err := r.Admit(context.Background(), c); err != nil || d.Degraded || d.Allowed != want {
				return false
			}
		}
	}
	return true
}

func (r *rig) awaitEnforcing() { redistest.Await(r.t, "limits are enforced", r.enforcing) }

// rideOut waits until calls are failing open, and lets that go on for a while.
// Callers that waited for the client's own timeout would never make so many calls.
func (r *rig) rideOut() {
	before := r.failedOpen.Load()
	redistest.Await(r.t, "calls fail open", func() bool { return r.failedOpen.Load() > before+5000 })
	require.Error(r.t, r.store.Status().Err)
	assert.Equal(r.t, map[string]int64{"": 0}, r.Metric("ratelimit.store.healthy"))
	r.expectBounded()
}

func (r *rig) expectBounded() {
	assert.Less(r.t, runtime.NumGoroutine(), r.goroutines+100)
	assert.Less(r.t, heapBytes(), r.heap+16<<20)
}

// expectRecovery is called as Redis comes back. How soon recovery follows is tested in virtual time,
// by TestRecoveryIsAsQuickAfterALongOutage.
func (r *rig) expectRecovery() {
	start := time.Now()
	r.awaitEnforcing()
	r.t.Log("enforcing after", time.Since(start))
	r.expectBounded()
}

func expectEveryKeyToExpire(t *testing.T, server *redistest.Server) {
	keys := server.Admin.Keys(t.Context(), "*").Val()
	require.NotEmpty(t, keys)
	for _, key := range keys {
		assert.NotEqualValues(t, -1, server.Admin.PTTL(t.Context(), key).Val(), key)
	}
}

func TestOutages(t *testing.T) {
	type network = redistest.Proxy
	type server = redistest.Server
	for name, outage := range map[string]struct{ begin, end func(*server, *network) }{
		"kill and restart":  {func(s *server, _ *network) { s.Kill() }, func(s *server, _ *network) { s.Start() }},
		"freeze":            {func(s *server, _ *network) { s.Freeze() }, func(s *server, _ *network) { s.Thaw() }},
		"swallowed packets": {func(_ *server, n *network) { n.Swallow.Store(true) }, func(_ *server, n *network) { n.Swallow.Store(false) }},
		"out of memory": {
			func(s *server, _ *network) { s.Do("config", "set", "maxmemory", "1") },
			func(s *server, _ *network) { s.Do("config", "set", "maxmemory", "0") },
		},
		"demoted": {
			func(s *server, _ *network) { s.Do("replicaof", "127.0.0.1", redistest.FreePort(t)) },
			func(s *server, _ *network) { s.Do("replicaof", "no", "one") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			network, client := server.Proxy()
			if name != "swallowed packets" {
				client = server.Client()
			}
			r := newRig(t, client)
			r.awaitEnforcing()
			outage.begin(server, network)
			r.rideOut()
			outage.end(server, network)
			r.expectRecovery()
			expectEveryKeyToExpire(t, server)
			assert.Positive(t, r.Metric("ratelimit.store.faults")[""])
			assert.Positive(t, r.Metric("ratelimit.store.duration")[""])
			assert.Less(t, len(r.Log.Lines("store fault")), 5)
		})
	}
}

// This client has no timeout, so only the store's can end a call while Redis is frozen.
func TestCallsDoNotWaitForTheClientsOwnTimeout(t *testing.T) {
	server := redistest.Start(t)
	client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1}))
	// The store gives a timeout to a plain *redis.Client, and to no other kind.
	r := newRig(t, struct{ redis.UniversalClient }{client})
	r.awaitEnforcing()
	server.Freeze()
	defer server.Thaw()

	decided := make(chan tenantlimit.Decision, 1)
	go func() {
		d, _, _ := r.Admit(context.Background(), tenantlimit.Call{Tenant: "acme"})
		decided <- d
	}()
	redistest.Await(t, "the call returns", func() bool { return len(decided) > 0 })
	assert.Equal(t, tenantlimit.OutcomeFailedOpen, (<-decided).Outcome)
}

func TestRedisIsDownAtTheStart(t *testing.T) {
	server := redistest.New(t)
	r := newRig(t, server.Client())
	r.rideOut()
	server.Start()
	r.expectRecovery()
}

func TestFallbackLimitsEachNode(t *testing.T) {
	server := redistest.Start(t)
	r := newRig(t, server.Client(), redisstore.WithFallback())
	r.awaitEnforcing()
	server.Kill()
	r.rideOut()

	assert.Equal(t, 2, r.Offer(5, tenantlimit.Call{Tenant: "acme"}))
	assert.True(t, r.Decide(tenantlimit.Call{Tenant: "acme"}).Degraded)
	assert.Positive(t, r.Metric("ratelimit.store.degraded")[""])
	server.Start()
	r.expectRecovery()
}

func TestScriptFlushIsNoFault(t *testing.T) {
	server := redistest.Start(t)
	r := newRig(t, server.Client(), patient)
	for range 20 {
		server.Do("script", "flush")
		require.True(t, r.enforcing())
	}
	assert.Zero(t, r.failedOpen.Load())
}

func TestALostReplyIsChargedOnce(t *testing.T) {
	server := redistest.Start(t)
	network, client := server.Proxy()
	s, c := newStore(t, client, patient), per(100, time.Hour)
	redistest.Await(t, "the store has warmed up", func() bool { return server.Do("dbsize") == "1" })
	take(t, s, "g", c)

	var err error
	sent := int64(1)
	for ; err == nil; sent++ { // unless the warm-up's reply is the one that is lost
		network.LoseReply.Store(true)
		_, err = try(s, "g", c)
	}
	assert.Equal(t, sent, used(t, newStore(t, server.Client(), patient), "g", c))

	r := newRig(t, client)
	r.awaitEnforcing()
	network.LoseReply.Store(true)
	redistest.Await(t, "the reply is lost", func() bool { return !network.LoseReply.Load() })
	r.expectRecovery()
}

func TestACorruptValueIsReplaced(t *testing.T) {
	const key = "tenantlimit:v1:{@g}:main:"
	server := redistest.Start(t)
	s, c := newStore(t, server.Client(), patient), per(3, time.Hour)
	for range 3 {
		take(t, s, "g", c)
	}
	good := server.Do("get", key)
	for name, command := range map[string][]string{
		"text":         {"set", key, "42"},
		"empty":        {"set", key, ""},
		"cut short":    {"set", key, good[:len(good)-1]},
		"all ones":     {"set", key, good[:4] + strings.Repeat("\xff", len(good)-4)},
		"broken slots": {"set", key, good[:76] + strings.Repeat("\xff", len(good)-76)},
		"another type": {"hset", key, "a", "b"},
	} {
		require.NoError(t, s.Reset(t.Context(), "g", []store.Counter{c}))
		server.Do(command...)
		_, err := try(s, "g", c)
		require.ErrorContains(t, err, "corrupt", name)
		assert.Positive(t, take(t, s, "g", c).Remaining, name)
		require.NoError(t, s.Status().Err, "other keys are not affected")
		expectEveryKeyToExpire(t, server)
	}

	r := newRig(t, server.Client())
	r.awaitEnforcing()
	redistest.Await(t, "each busy tenant has a key", func() bool { return len(server.Admin.Keys(t.Context(), "*busy*:main:").Val()) == 8 })
	for _, key := range server.Admin.Keys(t.Context(), "*busy*").Val() {
		server.Do("set", key, "garbage")
	}
	redistest.Await(t, "the faults are counted", func() bool { return r.failedOpen.Load() >= 8 })
	r.expectRecovery()
}

func TestTheCallersDeadlineLeavesTheStoreUp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	l := harness.New(t, outagePolicy, tenantlimit.WithStore(newStore(t, server.Client(), patient)))
	server.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, _, err := l.Admit(ctx, tenantlimit.Call{Tenant: "acme"})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	server.Thaw()
	assert.Equal(t, 2, l.Offer(3, tenantlimit.Call{Tenant: "globex"}))
	assert.Zero(t, l.Metric("ratelimit.store.faults")[""])
}

func TestCloseReturnsWhileCallsGoOn(t *testing.T) {
	server := redistest.Start(t)
	r := newRig(t, server.Client(), redisstore.WithTimeout(500*time.Millisecond))
	r.awaitEnforcing()
	server.Freeze()
	closed := make(chan error, 1)
	go func() { closed <- r.store.Close() }()
	redistest.Await(t, "Close returns", func() bool { return len(closed) > 0 })
	server.Thaw()
	r.awaitEnforcing()
}

func TestAClosedLimiterAndItsStoreAreCollected(t *testing.T) {
	client := redistest.Start(t).Client()
	s, err := redisstore.New(client, patient, redisstore.WithLeases(), redisstore.WithFallback())
	require.NoError(t, err)
	policies, err := policy.NewSet(harness.Parse(t, dailyTokens))
	require.NoError(t, err)
	l, err := tenantlimit.New(policies, tenantlimit.WithStore(s))
	require.NoError(t, err)
	_, _, err = l.Admit(t.Context(), acme)
	require.NoError(t, errors.Join(err, l.Close(), s.Close()))

	limiter, counters := weak.Make(l), weak.Make(s)
	redistest.Await(t, "both are collected", func() bool {
		runtime.GC()
		return limiter.Value() == nil && counters.Value() == nil
	})
	runtime.KeepAlive(policies)
}

func TestSentinelFailover(t *testing.T) {
	for name, fail := range map[string]func(primary, sentinel *redistest.Server){
		"the primary dies":       func(primary, _ *redistest.Server) { primary.Kill() },
		"the primary is demoted": func(_, sentinel *redistest.Server) { sentinel.Do("sentinel", "failover", "main") },
	} {
		t.Run(name, func(t *testing.T) {
			primary, replica, sentinel, client := redistest.StartSentinel(t)
			r := newRig(t, client)
			r.awaitEnforcing()
			fail(primary, sentinel)
			redistest.Await(t, "the failover is done", func() bool {
				return strings.Contains(sentinel.Do("info", "sentinel"), "status=ok,address="+replica.Addr)
			})
			r.expectRecovery()
			before := scripts(replica)
			r.awaitEnforcing()
			assert.Greater(t, scripts(replica), before)
		})
	}
}

func TestClusterSlotMovesUnderLoad(t *testing.T) {
	nodes, client := redistest.StartCluster(t)
	s := newStore(t, client, patient)
	r := newRig(t, client, patient)
	r.awaitEnforcing()
	assert.Zero(t, r.failedOpen.Load(), "three budgets share a slot")
	spent := per(1, time.Hour)
	spent.Name = "spent"
	take(t, s, "busy-0", spent)

	slot := nodes[0].Do("cluster", "keyslot", "{@busy-0}")
	owner := slices.IndexFunc(nodes, func(n *redistest.Server) bool { return n.Do("cluster", "countkeysinslot", slot) != "0" })
	from, to := nodes[owner], nodes[(owner+1)%3]
	to.Do("cluster", "setslot", slot, "importing", from.Do("cluster", "myid"))
	from.Do("cluster", "setslot", slot, "migrating", to.Do("cluster", "myid"))
	for _, key := range from.Admin.Keys(t.Context(), "*{@busy-0}*").Val() {
		from.Do("migrate", "127.0.0.1", to.Port, key, "0", "5000")
		r.awaitEnforcing() // of other tenants, while this one's keys are on both nodes
	}
	for _, node := range []*redistest.Server{to, from, nodes[(owner+2)%3]} {
		node.Do("cluster", "setslot", slot, "node", to.Do("cluster", "myid"))
	}

	r.expectRecovery()
	assert.False(t, take(t, s, "busy-0", spent).Allowed, "usage moves with the slot")
	assert.Equal(t, tenantlimit.OutcomeAllowed, r.Decide(tenantlimit.Call{Tenant: "busy-0", Plan: "busy"}).Outcome)
}

func TestAFrozenShardLeavesTheOthersEnforcing(t *testing.T) {
	nodes, client := redistest.StartCluster(t)
	for _, node := range nodes {
		// By default, a whole Cluster stops serving once one of its shards has been away for 15 s.
		node.Do("config", "set", "cluster-require-full-coverage", "no")
	}
	r := newRig(t, client)
	r.awaitEnforcing()
	nodes[0].Freeze()
	r.rideOut()
	redistest.Await(t, "a tenant on another shard is held to its limit", func() bool {
		c, last := tenantlimit.Call{Tenant: fmt.Sprint("new-", r.fresh.Add(1))}, tenantlimit.Decision{}
		for range 3 {
			last, _, _ = r.Admit(t.Context(), c)
		}
		return !last.Allowed
	})
	nodes[0].Thaw()
	r.expectRecovery()
}

func TestCloseReturnsWithAClientThatNeverGivesUp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})))
	awaitUp(t, s)
	server.Freeze()
	defer server.Thaw()
	_, err := try(s, "g", per(1, time.Hour))
	require.Error(t, err)
	closed := make(chan error, 1)
	go func() { closed <- s.Close() }()
	redistest.Await(t, "Close returns", func() bool { return len(closed) > 0 })
}
