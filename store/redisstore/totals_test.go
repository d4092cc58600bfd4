package redisstore_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// yearly is a plan whose period is half over, so that no test meets its end.
func yearly(tokens int) string {
	anchor := time.Now().AddDate(0, 6, 0).Format(time.DateOnly)
	return fmt.Sprintf(`default: {limit: 1000000000, period: year, anchor: %s, rules: [{name: tokens, unit: tokens, reserve: 50, limit: %d, period: year}]}`, anchor, tokens)
}

func startDurable(t *testing.T) *redistest.Server {
	return redistest.Start(t, "appendonly yes", "appendfsync always")
}

// A bill is units by tenant and rule.
type bill map[[2]string]int64

func recorded(t *testing.T, l *harness.Limiter) bill {
	b := bill{}
	for total, err := range l.Totals(t.Context()) {
		require.NoError(t, err)
		b[[2]string{total.Tenant, total.Rule}] += total.Current.Used
	}
	return b
}

// A shop is three nodes that sell tokens, and a bill for what they have served.
type shop struct {
	nodes  []*harness.Limiter
	stores []*redisstore.Store

	mu     sync.Mutex
	served bill
	calls  atomic.Int64
}

func newShop(t *testing.T, server *redistest.Server) *shop {
	s := &shop{served: bill{}}
	for _, opts := range [][]redisstore.Option{nil, {redisstore.WithLeases()}, {redisstore.WithFallback()}} {
		counters := newStore(t, server.Client(), append(opts, patient)...)
		s.stores, s.nodes = append(s.stores, counters), append(s.nodes, harness.New(t, yearly(1e9), tenantlimit.WithStore(counters)))
	}
	return s
}

// mostTokens is the most that one call charges, which is more than its reserve.
const mostTokens = 80

func (s *shop) serve(random *rand.Rand) {
	defer s.calls.Add(1)
	tenant := fmt.Sprint("tenant-", random.IntN(4))
	permit, _ := s.nodes[random.IntN(len(s.nodes))].Acquire(context.Background(), tenantlimit.Call{Tenant: tenant})
	defer permit.Release()
	if !permit.Decision().Allowed {
		return
	}
	first, second := random.Int64N(mostTokens/2), random.Int64N(mostTokens/2)
	_, _ = permit.Charge(context.Background(), "tokens", first)
	_, _ = permit.Charge(context.Background(), "tokens", second)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.served[[2]string{tenant, "main"}]++
	s.served[[2]string{tenant, "tokens"}] += first + second
}

func (s *shop) lost() (units int64) {
	for _, node := range s.nodes {
		units += node.Metric("ratelimit.charges.lost")[""]
	}
	return units
}

func (s *shop) awaitRecovery(t *testing.T) {
	for _, counters := range s.stores {
		redistest.Await(t, "the node is back", func() bool { return counters.Status().Err == nil })
	}
}

func TestTotalsAreWhatAFleetServedThroughReloadsOverridesAndACrash(t *testing.T) {
	t.Parallel()
	const callers = 12
	server := startDurable(t)
	s := newShop(t, server)
	var shared *redisoverrides.Store
	for _, node := range s.nodes {
		var err error
		shared, err = redisoverrides.New(server.Client(), node.Set, redisoverrides.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)
		defer shared.Close()
	}
	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	for seed := range uint64(callers) {
		traffic.Go(func() {
			for random := rand.New(rand.NewPCG(seed, 0)); ctx.Err() == nil; time.Sleep(time.Millisecond) {
				s.serve(random)
			}
		})
	}
	override := func(tenant, rule string, b policy.Budget) {
		o := policy.Override{Tenant: tenant, Rule: rule, Budget: b, Reason: "a test", Until: time.Now().Add(time.Hour)}
		// A request has only a second, which a stall of the machine can use up.
		redistest.Await(t, "the override is set", func() bool { return shared.SetOverride(ctx, o) == nil })
	}
	reload := func(tokens int) {
		for _, node := range s.nodes {
			node.Replace(yearly(tokens))
		}
	}
	for _, event := range []func(){
		func() { override("tenant-0", "", policy.Unlimited()) },
		func() { reload(1000) },
		func() { override("tenant-1", "tokens", policy.Budget{}.WithLimit(1e8)) },
		func() { reload(1e7) },
		server.Kill,
		func() { reload(1e9) },
		server.Start,
		func() { s.awaitRecovery(t) },
		func() { override("tenant-2", "", policy.Budget{}.WithLimit(0)) },
		stop,
	} {
		goal := s.calls.Load() + 400
		redistest.Await(t, "more calls are made", func() bool { return s.calls.Load() >= goal })
		event()
	}
	traffic.Wait()
	for i, node := range s.nodes {
		require.NoError(t, node.Close())
		require.NoError(t, s.stores[i].Close())
	}

	assert.Equal(t, s.served, recorded(t, harness.New(t, yearly(1e9), tenantlimit.WithStore(newStore(t, server.Client(), patient)))))
	assert.Zero(t, s.lost())
}

func TestNothingIsLostOfWhatIsServedDuringAnOutage(t *testing.T) {
	t.Parallel()
	server := startDurable(t)
	s, random := newShop(t, server), rand.New(rand.NewPCG(1, 2))
	var permits []*tenantlimit.Permit
	for _, node := range s.nodes {
		permit, err := node.Acquire(t.Context(), tenantlimit.Call{Tenant: "long"})
		require.NoError(t, err)
		permits = append(permits, permit)
	}

	server.Kill()
	for _, node := range s.nodes {
		_, err := node.Usage(t.Context(), tenantlimit.Call{Tenant: "long"})
		require.Error(t, node.StoreStatus().Err, "%v", err)
	}
	for range 300 {
		s.serve(random)
	}
	for _, permit := range permits {
		_, _ = permit.Charge(t.Context(), "tokens", 20)
		permit.Release()
	}
	s.served[[2]string{"long", "main"}], s.served[[2]string{"long", "tokens"}] = 3, 60

	server.Start()
	s.awaitRecovery(t)
	redistest.Await(t, "the totals are whole", func() bool { return maps.Equal(s.served, recorded(t, s.nodes[0])) })
	redistest.Await(t, "the reserves have ended", func() bool {
		usage, err := s.nodes[0].Usage(t.Context(), tenantlimit.Call{Tenant: "long"})
		return err == nil && usage.Budgets[1].Periods.Current.Reserved == 0
	})
	assert.Zero(t, s.lost())
}

func TestACallThatIsRefusedDuringAnOutageIsNotBilled(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]redisstore.Option{"failing open": nil, "falling back": {redisstore.WithFallback()}} {
		t.Run(name, func(t *testing.T) {
			server := redistest.New(t)
			counters := newStore(t, server.Client(), append(opts, patient)...)
			l := harness.New(t, yearly(1000)+"\ncapacity: {concurrency: 1, wait: 0s}", tenantlimit.WithStore(counters))
			call := tenantlimit.Call{Tenant: "acme"}
			_, release, _ := l.Admit(t.Context(), call)
			defer release()
			require.Equal(t, tenantlimit.ReasonCapacity, l.Decide(call).Reason)
			require.NoError(t, l.Close())

			server.Start()
			redistest.Await(t, "the node is back", func() bool { return counters.Status().Err == nil })
			want := bill{{"acme", "main"}: 1}
			redistest.Await(t, "the one call is billed", func() bool { return maps.Equal(want, recorded(t, l)) })
		})
	}
}

func TestWhatIsServedInOnePeriodIsBilledThereWhenRedisReturnsInTheNext(t *testing.T) {
	t.Parallel()
	server := redistest.New(t)
	var behind atomic.Int64
	behind.Store(int64(365 * 24 * time.Hour))
	counters := newStore(t, server.Client(), patient, redisstore.WithWallClock(func() time.Time { return time.Now().Add(-time.Duration(behind.Load())) }))
	l := harness.New(t, yearly(1000), tenantlimit.WithStore(counters))
	d, _, _ := l.Admit(t.Context(), tenantlimit.Call{Tenant: "acme", Cost: 7})
	require.Equal(t, tenantlimit.OutcomeFailedOpen, d.Outcome)

	behind.Store(0)
	server.Start()
	redistest.Await(t, "the node is back", func() bool { return counters.Status().Err == nil })
	var billed [][2]int64
	for total, err := range l.Totals(t.Context()) {
		require.NoError(t, err)
		billed = append(billed, [2]int64{total.Last.Used, total.Current.Used})
	}
	assert.Equal(t, [][2]int64{{7, 0}}, billed)
}

func TestTotalsCoverEveryPrimaryAndOnlyTheirOwnPrefix(t *testing.T) {
	t.Parallel()
	_, cluster := redistest.StartCluster(t)
	one, two := redistest.Start(t), redistest.Start(t)
	ring := redistest.Closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": one.Addr, "two": two.Addr}}))
	for _, client := range []redis.UniversalClient{cluster, ring} {
		open := func(prefix string) *harness.Limiter {
			return harness.New(t, yearly(1000), tenantlimit.WithStore(newStore(t, client, patient, redisstore.WithPrefix(prefix))))
		}
		l, want := open("sh*"), bill{}
		for i := range 600 {
			tenant := fmt.Sprint("a}:", i)
			require.True(t, l.Decide(tenantlimit.Call{Tenant: tenant}).Allowed)
			want[[2]string{tenant, "main"}] = 1
		}
		require.True(t, open("shop").Decide(tenantlimit.Call{Tenant: "other"}).Allowed)
		assert.Equal(t, want, recorded(t, l))
	}
}

func TestALateReplyLeavesNoReserveAndBillsNoCallerWhoLeft(t *testing.T) {
	t.Parallel()
	for tenant, want := range map[string]bill{"served": {{"served", "main"}: 1}, "left": {}} {
		t.Run(tenant, func(t *testing.T) {
			t.Parallel()
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			// From the tenant's take onwards, replies are held back until the gate opens.
			gate, seen := make(chan struct{}), new(recorder)
			open := sync.OnceFunc(func() { close(gate) })
			defer open()
			seen.after = func(string) {
				if strings.Contains(strings.Join(seen.scriptKeys(), " "), "{@"+tenant+"}") {
					if tenant == "left" {
						leave()
					}
					<-gate
				}
			}
			// Redis's clock stands still, so a reserve expires only when the test says.
			clock := newClock(redistest.Start(t))
			client := clock.server.Client()
			client.AddHook(seen)
			counters := newStore(t, client, patient, redisstore.WithClockKey("clock"))
			l := harness.New(t, yearly(1000), tenantlimit.WithStore(counters))
			auditor := harness.New(t, yearly(1000), tenantlimit.WithStore(clock.node(t)))
			_, err := l.Usage(t.Context(), tenantlimit.Call{Tenant: "loads-the-script"})
			require.NoError(t, err)

			permit, err := l.Acquire(ctx, tenantlimit.Call{Tenant: tenant})
			require.Error(t, err)
			permit.Release()
			redistest.Await(t, "the take has timed out", func() bool { return counters.Status().Err != nil })
			open()
			if tenant == "served" {
				// The limiter was not told of this call's reserve, and leaves it to expire.
				clock.advance(store.LeaseTime)
			}

			redistest.Await(t, "the take has arrived, and its reserve has ended", func() bool {
				usage, err := auditor.Usage(t.Context(), tenantlimit.Call{Tenant: tenant})
				return err == nil && usage.Budgets[0].Used == 1 && usage.Budgets[1].Remaining == 1000
			})
			redistest.Await(t, "the node is back", func() bool { return counters.Status().Err == nil })
			assert.Equal(t, want, recorded(t, l))
		})
	}
}
