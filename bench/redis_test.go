package bench

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func newRedisStore(b *testing.B, client *redis.Client, opts ...redisstore.Option) *redisstore.Store {
	s, err := redisstore.New(client, opts...)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, s.Close()) })
	return s
}

func onRedis(b *testing.B, client *redis.Client) allow {
	s := newRedisStore(b, client)
	counters := []store.Counter{{Name: "main", Limit: roomy, Window: time.Minute, Cost: 1}}
	return func(key string) bool {
		var results [1]store.Result
		return s.Take(ctx, key, counters, results[:]) == nil && results[0].Allowed
	}
}

func redisRate(_ *testing.B, client *redis.Client) allow {
	// At a higher rate, its state expires at once and it has nothing to write.
	l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: roomy / 1000, Burst: roomy, Period: time.Minute}
	return func(key string) bool {
		r, err := l.Allow(ctx, key, limit)
		return err == nil && r.Allowed > 0
	}
}

// patient lets a stall of the machine slow our store down as it does the peers, and not fail it.
var patient = redisstore.WithTimeout(5 * time.Second)

// fromCallers shares b.N calls among so many goroutines.
func fromCallers(b *testing.B, callers int, call func(i int)) {
	var running sync.WaitGroup
	b.ResetTimer()
	for caller := range callers {
		running.Go(func() {
			for i := range (b.N + callers - 1 - caller) / callers {
				call(i + 37*caller)
			}
		})
	}
	running.Wait()
}

// BenchmarkFrozen freezes Redis under 64 callers, and reports the longest
// that Admit takes. The client has go-redis's defaults.
func BenchmarkFrozen(b *testing.B) {
	server := redistest.Start(b)
	l := newLimiter(b, oneBudget, tenantlimit.WithStore(newRedisStore(b, server.Client())))
	var slowest atomic.Int64
	for b.Loop() {
		redistest.Await(b, "Redis answers", func() bool { return admit(l)("tenant") })
		server.Freeze()
		var callers sync.WaitGroup
		for _, tenant := range names(64) {
			callers.Go(func() {
				for range 20 {
					start := time.Now()
					if d, _, _ := l.Admit(ctx, tenantlimit.Call{Tenant: tenant}); d.Outcome != tenantlimit.OutcomeFailedOpen {
						b.Error("a call did not fail open")
					}
					took := int64(time.Since(start))
					for old := slowest.Load(); took > old && !slowest.CompareAndSwap(old, took); {
						old = slowest.Load()
					}
				}
			})
		}
		callers.Wait()
		server.Thaw()
	}
	b.ReportMetric(time.Duration(slowest.Load()).Seconds()*1e3, "slowest-call-ms")
}

// BenchmarkNetwork offers 2,000 calls a second, at random, to a Redis that is
// some way off, and reports the median time of a call. Our store has its default
// timeout, so it also reports the calls that would have failed open.
func BenchmarkNetwork(b *testing.B) {
	const rate, warmUp = 2000, 1000
	server := redistest.Start(b)
	network, _ := server.Proxy()
	for _, roundTrip := range []time.Duration{time.Millisecond, 5 * time.Millisecond, 30 * time.Millisecond} {
		for name, open := range map[string]func(*testing.B, *redis.Client) allow{"tenantlimit": onRedis, "redis_rate": redisRate} {
			b.Run(fmt.Sprintf("case=%v/limiter=%s", roundTrip, name), func(b *testing.B) {
				network.SetRoundTrip(roundTrip)
				// redis_rate needs a connection for each call in flight.
				client := redistest.Closing(b, redis.NewClient(&redis.Options{Addr: network.Addr, PoolSize: 200}))
				keys, decide := names(100), open(b, client)
				took := make([]time.Duration, warmUp+b.N)
				var callers sync.WaitGroup
				var failed atomic.Int64
				random, due := rand.New(rand.NewPCG(1, 1)), time.Now()
				for i := range took {
					due = due.Add(time.Duration(random.ExpFloat64() * float64(time.Second) / rate))
					time.Sleep(time.Until(due))
					callers.Go(func() {
						start := time.Now()
						if !decide(keys[i%len(keys)]) && i >= warmUp {
							failed.Add(1)
						}
						took[i] = time.Since(start)
					})
				}
				callers.Wait()
				took = took[warmUp:]
				slices.Sort(took)
				b.ReportMetric(float64(took[len(took)/2]), "ns/op")
				b.ReportMetric(float64(failed.Load()), "failed-open")
			})
		}
	}
}

// BenchmarkCosts has 64 callers on one key, with equal costs and with random ones.
func BenchmarkCosts(b *testing.B) {
	server := redistest.Start(b)
	for name, costs := range map[string]int{"equal": 1, "random": 1000} {
		b.Run("costs="+name, func(b *testing.B) {
			server.Do("flushall")
			s := newRedisStore(b, server.Client(), patient)
			fromCallers(b, 64, func(int) {
				counters := []store.Counter{{Name: "main", Limit: store.MaxLimit, Window: time.Minute, Cost: int64(1 + rand.IntN(costs))}}
				var results [1]store.Result
				if s.Take(ctx, "tenant", counters, results[:]) != nil || !results[0].Allowed {
					b.Error("a call was not admitted")
				}
			})
		})
	}
}

// BenchmarkSettle ends 10,000 calls with reserves at once, while a quiet tenant keeps calling. One in ten has
// overrun its reserve. It reports Redis's longest script, and the calls and charges that met a fault.
func BenchmarkSettle(b *testing.B) {
	const calls = 10_000
	server := redistest.Start(b, "slowlog-log-slower-than 100", "slowlog-max-len 100000")
	for _, c := range []struct {
		tenants, reserve int64
		algorithm        string
	}{{1, 100, "sliding"}, {100, 100, "sliding"}, {calls, 100, "sliding"}, {1, 1, "exact"}} {
		b.Run(fmt.Sprintf("case=%d-tenants-%s", c.tenants, c.algorithm), func(b *testing.B) {
			// The reserves fill each budget, so that it has as many slots as it can.
			config, err := policyfile.Parse("settle.yaml", fmt.Appendf(nil,
				`{default: {limit: 1000000, window: 1h, rules: [{name: tokens, unit: tokens, limit: %d, window: 1h, reserve: %d, algorithm: %s}]},
				tenants: {quiet: {rules: [{name: tokens, unlimited: true}]}}}`, calls/c.tenants*c.reserve, c.reserve, c.algorithm))
			require.NoError(b, err)
			var faults atomic.Int64
			var longest time.Duration
			for b.Loop() {
				b.StopTimer()
				server.Do("flushall")
				l := newLimiter(b, config, tenantlimit.WithStore(newRedisStore(b, server.Client())))
				tenants, permits := names(int(c.tenants)), make([]*tenantlimit.Permit, calls)
				for i := range permits {
					permits[i], _ = l.Acquire(ctx, tenantlimit.Call{Tenant: tenants[i%len(tenants)]})
				}
				rand.New(rand.NewPCG(1, 1)).Shuffle(calls, reflect.Swapper(permits))
				redistest.Await(b, "the store is healthy", func() bool { return l.StoreStatus().Err == nil })
				server.Do("slowlog", "reset")
				b.StartTimer()
				faults.Add(settle(l, permits, c.reserve))
				for _, entry := range server.Admin.SlowLogGet(ctx, -1).Val() {
					longest = max(longest, entry.Duration)
				}
			}
			b.ReportMetric(longest.Seconds()*1e3, "longest-script-ms")
			b.ReportMetric(float64(faults.Load()), "failed-open")
		})
	}
}

// settle returns how many calls and charges failed open. Lost refunds count as one more.
func settle(l *tenantlimit.Limiter, permits []*tenantlimit.Permit, reserve int64) int64 {
	var faults atomic.Int64
	count := func(err error) {
		if err != nil {
			faults.Add(1)
		}
	}
	var settled atomic.Bool
	var quiet, callers sync.WaitGroup
	quiet.Go(func() {
		for ; !settled.Load(); time.Sleep(time.Millisecond) {
			_, _, err := l.Admit(ctx, tenantlimit.Call{Tenant: "quiet"})
			count(err)
		}
	})
	for i, p := range permits {
		callers.Go(func() {
			defer p.Release()
			used := reserve / 2
			if i%10 == 0 {
				used = reserve + 1 + int64(i%7)
			}
			_, err := p.Charge(ctx, "tokens", used)
			count(err)
		})
	}
	callers.Wait()
	count(l.Close()) // This waits for the refunds.
	settled.Store(true)
	quiet.Wait()
	count(l.StoreStatus().Err)
	return faults.Load()
}
