//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

const (
	roundTrip    = 2 * time.Millisecond
	spentLimit   = 10_000
	maxKeys      = 100
	waveSize     = 4000
	pacedStreams = 3000
	messageRate  = 100
	quietTenants = 5
	capacity     = 48
)

// The windows of the spent tenants outlast the run, so none of their calls should pass.
var hostilePolicy = fmt.Sprintf(`
capacity: {concurrency: %[4]d}
default: {limit: 200, window: 10s, concurrency: 8, rules: [{name: tokens, unit: tokens, limit: 1000000000, window: 24h, reserve: 500}]}
tenants:
  flood: {limit: %[1]d, window: 24h, concurrency: unlimited}
  costs: {limit: %[1]d, window: 24h, concurrency: unlimited, algorithm: exact}
  hasty: {limit: %[1]d, window: 24h, concurrency: unlimited}
  methods: {limit: 1000000, concurrency: unlimited, rules: [{name: each, per: method, limit: 1, window: 24h}]}
  addresses: {limit: 1000000, concurrency: unlimited, rules: [{name: each, per: address, limit: 1, window: 24h}]}
  debtor: {limit: 1000000, concurrency: unlimited, rules: [{name: tokens, limit: 1000}]}
  backfill: {limit: 1000000, concurrency: unlimited}
  hog: {limit: 1000000, concurrency: %[2]d}
  streams: {unlimited: true, concurrency: unlimited, messages: {limit: %[3]d, window: 1s}}
`, spentLimit, inFlightCap, messageRate, capacity)

var spentTenants = []string{"flood", "costs", "hasty", "methods", "addresses", "users", "debtor"}

// A hostileRun counts what becomes of each tenant's calls, on all nodes together.
type hostileRun struct {
	t     *testing.T
	nodes []*hostileNode
	// These are by tenant, and their keys do not change once calls begin.
	decided, handled, failedOpen map[string]*atomic.Int64

	messages, quietCalls atomic.Int64
	messagesFailedOpen   atomic.Int64
}

// A hostileNode is one server. The quiet tenants have a connection of their own.
type hostileNode struct {
	*harness.Limiter
	conn          *grpc.ClientConn
	client, quiet testpb.EchoClient
	recorder      *recorder // It has the spans in which calls failed open.

	mu                       sync.Mutex
	hogs, mostHogs           int
	backfills, mostBackfills int
}

func TestHostileTenants(t *testing.T) {
	r := &hostileRun{t: t, decided: map[string]*atomic.Int64{}, handled: map[string]*atomic.Int64{}, failedOpen: map[string]*atomic.Int64{}}
	for _, tenant := range spentTenants {
		r.decided[tenant], r.handled[tenant], r.failedOpen[tenant] = new(atomic.Int64), new(atomic.Int64), new(atomic.Int64)
	}
	server := redistest.Start(t, "maxmemory 256mb")
	r.nodes = []*hostileNode{r.startNode(server), r.startNode(server)}
	r.spendBudgets()
	for _, n := range r.nodes {
		n.Observe(func(c tenantlimit.Call, d tenantlimit.Decision) {
			countFor(r.decided, c.Tenant)
			if d.Outcome == tenantlimit.OutcomeFailedOpen {
				countFor(r.failedOpen, c.Tenant)
			}
		})
	}

	start := time.Now()
	ctx, stop := context.WithTimeout(t.Context(), *length)
	defer stop()
	var running sync.WaitGroup
	r.startHostileTraffic(ctx, &running)
	r.startQuietTraffic(ctx, &running)
	running.Wait()
	r.check(time.Since(start))
}

func countFor(counts map[string]*atomic.Int64, tenant string) {
	if count := counts[tenant]; count != nil {
		count.Add(1)
	}
}

func (r *hostileRun) startNode(server *redistest.Server) *hostileNode {
	counters, err := redisstore.New(distantClient(r.t, server))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, counters.Close()) })

	w := newRecorder(r.t)
	n := &hostileNode{recorder: w, Limiter: harness.New(r.t, hostilePolicy,
		tenantlimit.WithStore(counters),
		tenantlimit.WithMaxKeysPerRule(maxKeys),
		tenantlimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.1/32")),
		tenantlimit.WithCallFunc(describeCall),
		tenantlimit.WithDecisionFunc(func(ctx context.Context, c tenantlimit.Call, d tenantlimit.Decision) {
			w.noteFault(ctx, c, d)
			if c.Tenant == "streams" && d.Outcome == tenantlimit.OutcomeFailedOpen {
				r.messagesFailedOpen.Add(1)
			}
		}),
	)}
	require.NoError(r.t, n.Set.SetTenant("users", policy.Policy{
		Budget: policy.PerMinute(1_000_000), Concurrency: policy.NoCap,
		Rules: []policy.Rule{{Name: "each", Per: policy.ByKey, Key: "user", Budget: policy.PerDay(1)}},
	}))
	// A server that takes any method, as a proxy does, lets its callers invent them.
	echo := harness.Serve(r.t, n.Limiter.Limiter, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		return r.handle(stream.Context(), n)
	}))
	echo.Before = func(ctx context.Context, _ string) error { return r.handle(ctx, n) }
	n.conn = echo.Dial()
	n.client, n.quiet = testpb.NewEchoClient(n.conn), echo.Client()
	return n
}

// describeCall lets a caller choose its cost, and be a new user every time.
func describeCall(_ context.Context, req any, c *tenantlimit.Call) {
	c.SetKey("user", inventMethod())
	if note, ok := req.(*testpb.Note); ok {
		c.Cost, _ = strconv.ParseInt(note.GetText(), 10, 64) // Zero means the policy's cost.
	}
}

// handle counts the work that got past the limiter.
func (r *hostileRun) handle(ctx context.Context, n *hostileNode) error {
	switch tenant, _ := tenantlimit.TenantFromContext(ctx); tenant {
	case "streams":
		r.messages.Add(1)
	case "hog":
		n.work(rand.N(50*time.Millisecond), &n.hogs, &n.mostHogs)
	case "backfill":
		n.work(time.Second, &n.backfills, &n.mostBackfills)
	default:
		countFor(r.handled, tenant)
	}
	// Some of these fit the reserve, and some do not. A fault is counted with the store's.
	_, _ = tenantlimit.Charge(ctx, "tokens", rand.N[int64](1000))
	return nil
}

// work takes some time, and records the most calls that do so at once.
func (n *hostileNode) work(d time.Duration, inFlight, most *int) {
	add := func(delta int) {
		n.mu.Lock()
		defer n.mu.Unlock()
		*inFlight += delta
		*most = max(*most, *inFlight)
	}
	add(1)
	defer add(-1)
	time.Sleep(d)
}

func inventMethod() string { return fmt.Sprint("/invented.Service/M", rand.Uint64()) }

func inventAddress() netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("2001:db8:%x:%x::1", rand.N(1<<16), rand.N(1<<16)))
}

// spendBudgets leaves the spent tenants with nothing. For those that invent keys,
// that is each node's bound on keys and the counter that the rest share.
func (r *hostileRun) spendBudgets() {
	for _, n := range r.nodes {
		redistest.Await(r.t, "every budget is spent", func() bool {
			spent := true
			for _, c := range []tenantlimit.Call{
				{Tenant: "flood", Cost: spentLimit},
				{Tenant: "hasty", Cost: spentLimit},
				{Tenant: "costs", Cost: spentLimit / 100},
				{Tenant: "methods", Method: inventMethod()},
				{Tenant: "addresses", Address: inventAddress()},
				n.Identify(tenantlimit.ContextWithTenant(r.t.Context(), "users"), "", nil),
				{Tenant: "debtor"},
			} {
				permit, _ := n.Acquire(r.t.Context(), c) // A fault allows, and so is tried again.
				_, _ = permit.Charge(r.t.Context(), "tokens", 5000)
				permit.Release()
				spent = spent && !permit.Decision().Allowed
			}
			return spent
		})
	}
}

// startHostileTraffic ignores the replies, since the servers count what passes.
func (r *hostileRun) startHostileTraffic(ctx context.Context, running *sync.WaitGroup) {
	start := func(tenant string, callers int, pause time.Duration, f func(ctx context.Context, n *hostileNode)) {
		for caller := range callers {
			n := r.nodes[caller%len(r.nodes)]
			running.Go(func() { every(ctx, pause, func(int) { f(as(ctx, tenant), n) }) })
		}
	}
	send := func(ctx context.Context, n *hostileNode) { _, _ = n.client.Unary(ctx, new(testpb.Note)) }
	sendHastily := func(ctx context.Context, n *hostileNode) {
		ctx, cancel := context.WithTimeout(ctx, roundTrip/2+rand.N(10*roundTrip))
		defer cancel()
		send(ctx, n)
	}
	inWaves := func(size int) func(context.Context, *hostileNode) {
		return func(ctx context.Context, n *hostileNode) {
			var wave sync.WaitGroup
			for range size {
				wave.Go(func() { send(ctx, n) })
			}
			wave.Wait()
		}
	}

	start("flood", 16, time.Millisecond, send)
	start("flood", 2, 3*time.Second, inWaves(waveSize))
	start("costs", 16, 5*time.Millisecond, func(ctx context.Context, n *hostileNode) {
		_, _ = n.client.Unary(ctx, &testpb.Note{Text: strconv.Itoa(1 + rand.N(spentLimit))})
	})
	start("methods", 8, 5*time.Millisecond, func(ctx context.Context, n *hostileNode) {
		_ = n.conn.Invoke(ctx, inventMethod(), new(testpb.Note), new(testpb.Note))
	})
	start("addresses", 8, 5*time.Millisecond, func(ctx context.Context, n *hostileNode) {
		send(metadata.AppendToOutgoingContext(ctx, "x-forwarded-for", inventAddress().String()), n)
	})
	start("users", 8, 5*time.Millisecond, send)
	start("debtor", 8, 5*time.Millisecond, send)
	start("backfill", 200, 100*time.Millisecond, send)
	start("hasty", 16, 5*time.Millisecond, sendHastily)
	start("hog", 8, 5*time.Millisecond, sendHastily)
	start("hog", 2, time.Second, inWaves(waveSize/4))
	start("streams", pacedStreams, time.Second, func(ctx context.Context, n *hostileNode) {
		stream, err := n.client.Chat(ctx)
		for err == nil {
			// A failed send shows in the reply's status.
			_ = stream.Send(new(testpb.Note))
			_, err = stream.Recv()
		}
		_, refused := tenantlimit.FromError(err)
		assert.False(r.t, refused, "paced, not refused: %v", err)
	})
}

// startQuietTraffic has each quiet tenant use at most half of its budget.
func (r *hostileRun) startQuietTraffic(ctx context.Context, running *sync.WaitGroup) {
	for tenant := range quietTenants {
		running.Go(func() {
			every(ctx, 100*time.Millisecond, func(i int) {
				// The end of the run does not cut this call short.
				ctx, cancel := context.WithTimeout(as(context.Background(), fmt.Sprint("quiet-", tenant)), time.Minute)
				defer cancel()
				_, err := r.nodes[i%len(r.nodes)].quiet.Unary(ctx, new(testpb.Note))
				assert.NoError(r.t, err, "a quiet tenant is always served")
				r.quietCalls.Add(1)
			})
		})
	}
}

func (r *hostileRun) check(elapsed time.Duration) {
	t := r.t
	for _, tenant := range spentTenants {
		handled, decided := r.handled[tenant].Load(), r.decided[tenant].Load()
		t.Logf("%s: %d of %d calls passed", tenant, handled, decided)
		assert.Positive(t, decided, tenant)
		assert.LessOrEqual(t, handled, r.failedOpen[tenant].Load(), "a spent tenant's call passes only through a store fault: %s", tenant)
		expect(t, 1000*handled < decided, "under 0.1%% of a spent tenant's calls pass: %s", tenant)
	}
	for i, n := range r.nodes {
		n.mu.Lock()
		most, backfills := n.mostHogs, n.mostBackfills
		n.mu.Unlock()
		t.Logf("node %d: at most %d in flight under a cap of %d; %d store faults", i, most, inFlightCap, n.Metric("ratelimit.store.faults")[""])
		for _, line := range n.Log.Lines("store fault") {
			t.Log(strings.TrimSpace(line))
		}
		stalls, longest := n.recorder.longestStall()
		t.Logf("node %d: calls failed open in %d spells, the longest of %v", i, stalls, longest)
		expect(t, longest < recovery, "node %d enforces again within %v of a fault", i, recovery)
		assert.Equal(t, inFlightCap, most, "the cap is reached, and never exceeded")
		t.Logf("node %d: the backfill held at most %d of %d places", i, backfills, capacity)
		assert.LessOrEqual(t, backfills, capacity)
		expect(t, backfills > capacity/2, "the backfill uses most of the places")
		redistest.Await(t, "every place has come back", func() bool { return len(n.CapacityStatus().Holders) == 0 })
	}

	// A saturated machine now and then keeps Redis off the CPU for longer than the timeout.
	// A paced tenant's refusal is too short to outlast that, so its messages fail open:
	// even a spell of a few milliseconds lets one through for each stream that waits on the node.
	budget, failedOpen := messageRate*int64(elapsed/time.Second+1), r.messagesFailedOpen.Load()
	t.Logf("%d streams: %d messages of a budget of %d, %d failed open; %d quiet calls",
		pacedStreams, r.messages.Load(), budget, failedOpen, r.quietCalls.Load())
	assert.LessOrEqual(t, r.messages.Load()-failedOpen, budget, "the streams are held to their budget")
	expect(t, failedOpen < budget/10, "the messages that fail open are under 10%% of the budget")
	assert.Positive(t, r.messages.Load())
	expect(t, r.messages.Load() > budget/2, "the streams get most of their budget")
	assert.Positive(t, r.quietCalls.Load())
}
