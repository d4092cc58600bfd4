package engine_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
)

func withCapacity(fields string) string {
	return "default: {limit: 1000000, window: 1h}\ncapacity: {" + fields + "}\n"
}

// onFullServer runs story in a bubble, while globex holds the only place.
func onFullServer(t *testing.T, yaml string, story func(t *testing.T, l *harness.Limiter, release func())) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, yaml)
		story(t, l, hold(t, l, globex))
	})
}

// queueUp makes n calls at once. Each keeps the place that it gets.
func queueUp(t *testing.T, l *harness.Limiter, c tenantlimit.Call, n int) <-chan tenantlimit.Decision {
	decisions := make(chan tenantlimit.Decision, n)
	for range n {
		go func() {
			d, _, _ := l.Admit(t.Context(), c)
			decisions <- d
		}()
	}
	synctest.Wait()
	return decisions
}

func TestWhichCallsTakeAPlace(t *testing.T) {
	const unaryAndDownload = "[/test.v1.Echo/Unary, /test.v1.Echo/Download]"
	for name, c := range map[string]struct {
		yaml          string
		unary, stream bool
	}{
		"by default":               {withCapacity("concurrency: 1"), true, false},
		"a listed stream":          {withCapacity("concurrency: 1, streams: [/test.v1.Echo/Download]"), true, true},
		"a listed service":         {withCapacity("concurrency: 1, streams: [/test.v1.Echo/*]") + "costs: {/test.v1.Echo/Download: 2}", true, true},
		"another stream is listed": {withCapacity("concurrency: 1, streams: [/test.v1.Echo/Chat]"), true, false},
		"an excepted method":       {withCapacity("concurrency: 1, except: [/test.v1.Echo/Unary]"), false, false},
		"an excepted service":      {withCapacity("concurrency: 1, except: [/test.v1.Echo/*]") + "costs: {/test.v1.Echo/Unary: 2}", false, false},
		"exempt methods":           {withCapacity("concurrency: 1, streams: [/test.v1.Echo/*]") + "exempt: " + unaryAndDownload, false, false},
		"an unlimited tenant":      {withCapacity("concurrency: 1, streams: [/test.v1.Echo/*]") + "tenants: {acme: {unlimited: true}}", true, true},
		"a tenant in shadow":       {withCapacity("concurrency: 1") + "tenants: {acme: {shadow: true}}", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			onFullServer(t, c.yaml, func(t *testing.T, l *harness.Limiter, release func()) {
				ctx, conn := harness.As(t, "acme"), harness.ServeInBubble(t, l.Limiter).Dial()
				client := testpb.NewEchoClient(conn)
				want := map[bool]codes.Code{true: codes.ResourceExhausted, false: codes.OK}
				assert.Equal(t, want[c.unary], status.Code(harness.Unary(ctx, client, "hi").Err))
				assert.Equal(t, want[c.stream], status.Code(harness.Download(ctx, client, "hi").Err))
				_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, new(grpc_health_v1.HealthCheckRequest))
				require.NoError(t, err)

				release()
				require.NoError(t, harness.Unary(ctx, client, "hi").Err)
				require.NoError(t, harness.Download(ctx, client, "hi").Err)
			})
		})
	}
}

func TestARefusalForCapacity(t *testing.T) {
	const yaml = `
default: {limit: 10, window: 1h, burst: 5, concurrency: 2, rules: [{name: r, limit: 7, window: 1h}]}
capacity: {concurrency: 1, streams: [/test.v1.Echo/Download]}`
	onFullServer(t, yaml, func(t *testing.T, l *harness.Limiter, _ func()) {
		server := harness.ServeInBubble(t, l.Limiter)
		for _, rpc := range []func(context.Context, testpb.EchoClient, string) harness.Reply{harness.Unary, harness.Download} {
			r := rpc(harness.As(t, "acme"), server.Client(), "hi")
			refusal := status.Convert(r.Err)
			require.Equal(t, codes.ResourceExhausted, refusal.Code())
			assert.Contains(t, refusal.Message(), "the server is full")
			require.Len(t, refusal.Details(), 3)
			assert.Equal(t, "capacity", refusal.Details()[2].(*errdetails.ErrorInfo).GetMetadata()["reason"])

			d, ok := tenantlimit.FromError(r.Err)
			require.True(t, ok)
			assert.Equal(t, tenantlimit.ReasonCapacity, d.Reason)
			assert.Equal(t, "capacity", d.Rule)
			assert.InDelta(t, 1, d.RetryAfter.Seconds(), 0.5)

			assert.Empty(t, r.Header)
			trailer := harness.LimiterKeys(r.Trailer)
			assert.Contains(t, []string{"1", "2"}, trailer["retry-after"])
			assert.Equal(t, "0", trailer["remaining"])
			pushback, err := strconv.Atoi(trailer["grpc-retry-pushback-ms"])
			require.NoError(t, err)
			assert.InDelta(t, 5, d.RetryAfter.Milliseconds()-int64(pushback), 5, "a shared status rounds its wait up by at most 10 ms")
		}
		assert.Zero(t, server.Calls.Load())
		assert.Equal(t, map[string]int64{"main": 10, "burst": 5, "r": 7, "concurrency": 2}, remaining(t, l, acme))
	})
}

func TestRefusalsForCapacitySuggestDifferentWaits(t *testing.T) {
	onFullServer(t, withCapacity("concurrency: 1, wait: 0s"), func(t *testing.T, l *harness.Limiter, _ func()) {
		waits := map[time.Duration]bool{}
		for range 100 {
			waits[l.Decide(acme).RetryAfter.Truncate(100*time.Millisecond)] = true
		}
		assert.Greater(t, len(waits), 5)
	})
}

func TestACallOverItsBudgetDoesNotWaitForAPlace(t *testing.T) {
	onFullServer(t, "default: {limit: 1, window: 1h}\ncapacity: {concurrency: 1}", func(t *testing.T, l *harness.Limiter, _ func()) {
		start := time.Now()
		assert.Equal(t, tenantlimit.ReasonRate, l.Decide(globex).Reason)
		assert.Zero(t, time.Since(start))
	})
}

func TestACallWaitsNoLongerThanTheWaitOrItsDeadline(t *testing.T) {
	for _, c := range []struct {
		capacity       string
		deadline, want time.Duration
		code           codes.Code
	}{
		{"concurrency: 1", time.Hour, 250 * time.Millisecond, codes.ResourceExhausted},
		{"concurrency: 1, wait: 3s", time.Hour, 3 * time.Second, codes.ResourceExhausted},
		{"concurrency: 1, wait: 0s", time.Hour, 0, codes.ResourceExhausted},
		{"concurrency: 1, wait: 3s", time.Second, time.Second, codes.DeadlineExceeded},
		{"concurrency: auto, max: 1", time.Hour, 250 * time.Millisecond, codes.ResourceExhausted},
		{"concurrency: auto, max: 1, wait: 0s", time.Hour, 0, codes.ResourceExhausted},
	} {
		onFullServer(t, withCapacity(c.capacity), func(t *testing.T, l *harness.Limiter, _ func()) {
			client := harness.ServeInBubble(t, l.Limiter).Client()
			ctx, cancel := context.WithTimeout(harness.As(t, "acme"), c.deadline)
			defer cancel()
			start := time.Now()
			assert.Equal(t, c.code, status.Code(harness.Unary(ctx, client, "hi").Err), c)
			assert.Equal(t, c.want, time.Since(start), c)

			synctest.Wait()
			assert.Zero(t, l.CapacityStatus().Waiting, c)
			assert.EqualValues(t, 1_000_000, remaining(t, l, acme)["main"], c)
		})
	}
}

func TestAWaiterGetsTheFreedPlace(t *testing.T) {
	onFullServer(t, withCapacity("concurrency: 1"), func(t *testing.T, l *harness.Limiter, release func()) {
		waiter := queueUp(t, l, acme, 1)
		time.Sleep(105 * time.Millisecond)
		release()
		release()
		d := <-waiter
		assert.Equal(t, tenantlimit.OutcomeAllowed, d.Outcome)
		assert.Equal(t, 105*time.Millisecond, d.Queued)
		assert.Equal(t, 1, l.CapacityStatus().InUse, "a second release frees nothing")
	})
}

func TestTheCapacityGetsItsPlaceBackOnEveryWayOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withCapacity("concurrency: 1, streams: [/test.v1.Echo/*]"))
		server := harness.ServeInBubble(t, l.Limiter, recovery()...)
		server.Before = func(ctx context.Context, text string) error {
			assert.Equal(t, 1, l.CapacityStatus().InUse, "the place is held while the handler runs")
			switch text {
			case "panic":
				panic("boom")
			case "hang":
				<-ctx.Done()
			}
			return ctx.Err()
		}
		client := server.Client()
		for text, want := range map[string]codes.Code{"hi": codes.OK, "fail": codes.Unavailable, "panic": codes.Internal, "hang": codes.Canceled} {
			for _, rpc := range []func(context.Context, testpb.EchoClient, string) harness.Reply{harness.Unary, harness.Download} {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Second, cancel)
				assert.Equal(t, want, status.Code(rpc(ctx, client, text).Err), text)
				synctest.Wait()
				assert.Equal(t, tenantlimit.CapacityStatus{Places: 1}, l.CapacityStatus(), text)
			}
		}
	})
}

func TestWaitersAreBoundedByTenantAndInAll(t *testing.T) {
	const perTenant, inAll = 2048, 16384
	onFullServer(t, withCapacity("concurrency: 1, wait: 1m"), func(t *testing.T, l *harness.Limiter, _ func()) {
		longest := queueUp(t, l, acme, perTenant+5)
		require.Len(t, longest, 5)
		for i := range (inAll - perTenant) / 1024 {
			require.Empty(t, queueUp(t, l, call(fmt.Sprint(i), ""), 1024))
		}
		require.Equal(t, inAll, l.CapacityStatus().Waiting)

		assert.Empty(t, queueUp(t, l, call("newcomer", ""), 3))
		require.Len(t, longest, 5+3, "the longest line makes way")
		for range 5 + 3 {
			assert.Equal(t, tenantlimit.ReasonCapacity, (<-longest).Reason)
		}
		assert.Equal(t, tenantlimit.ReasonCapacity, l.Decide(acme).Reason, "nobody makes way for it")
		assert.Equal(t, inAll, l.CapacityStatus().Waiting)
	})
}

func TestAChangeOfCapacityWakesWaiters(t *testing.T) {
	for name, yaml := range map[string]string{
		"raised":  withCapacity("concurrency: 8, wait: 1m"),
		"auto":    withCapacity("concurrency: auto, wait: 1m"),
		"shadow":  withCapacity("concurrency: 1, wait: 1m, shadow: true"),
		"removed": "default: {limit: 1000000, window: 1h}",
	} {
		for _, before := range []string{"concurrency: 1, wait: 1m", "concurrency: auto, max: 1, wait: 1m"} {
			onFullServer(t, withCapacity(before), func(t *testing.T, l *harness.Limiter, _ func()) {
				waiters := queueUp(t, l, acme, 3)
				l.Replace(yaml)
				for range 3 {
					d := <-waiters
					assert.Equal(t, tenantlimit.OutcomeAllowed, d.Outcome, "%s from %s", name, before)
					assert.LessOrEqual(t, d.Queued, 10*time.Millisecond, "%s from %s", name, before)
				}
			})
		}
	}
}

func TestANewCapacityMeetsTheCallsInFlight(t *testing.T) {
	l := harness.New(t, withCapacity("concurrency: 2, wait: 0s"))
	first, second := hold(t, l, acme), hold(t, l, globex)
	l.Replace("default: {limit: 1000000, window: 1h}")
	assert.Zero(t, l.CapacityStatus())
	assert.True(t, l.Decide(anonymous).Allowed)

	l.Replace(withCapacity("concurrency: 1, wait: 0s"))
	first()
	assert.Equal(t, tenantlimit.ReasonCapacity, l.Decide(anonymous).Reason)
	second()
	assert.True(t, l.Decide(anonymous).Allowed)
}

func TestACapacityInShadowDelaysAndRefusesNothing(t *testing.T) {
	for _, capacity := range []string{"concurrency: 1, shadow: true", "concurrency: auto, max: 1, shadow: true"} {
		onFullServer(t, withCapacity(capacity), func(t *testing.T, l *harness.Limiter, _ func()) {
			start := time.Now()
			require.NoError(t, harness.Unary(harness.As(t, "globex"), harness.ServeInBubble(t, l.Limiter).Client(), "hi").Err)
			d := l.Decide(globex)
			assert.True(t, d.Allowed)
			assert.Equal(t, tenantlimit.OutcomeShadowDenied, d.Outcome)
			assert.Equal(t, tenantlimit.ReasonCapacity, d.Reason)
			assert.Equal(t, tenantlimit.OutcomeAllowed, l.Decide(acme).Outcome, "a quiet tenant would not have lost")
			assert.Zero(t, time.Since(start))

			assert.EqualValues(t, 1_000_000-3, remaining(t, l, globex)["main"], "calls that go on are charged")
			assert.EqualValues(t, 2, sum(l.Metric("ratelimit.capacity.refused"), ""))
			assert.True(t, l.CapacityStatus().Shadow)
			assert.Equal(t, 1, l.CapacityStatus().InUse)
		})
	}
}

// brokenDeadline is a context that panics inside the queue, which is all that reads its deadline.
type brokenDeadline struct{ context.Context }

func (brokenDeadline) Deadline() (time.Time, bool) { panic("boom") }

func TestAPanicInTheQueueLetsTheCallThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withCapacity("concurrency: auto"))
		for i := range l.CapacityStatus().Places {
			hold(t, l, call(fmt.Sprint(i), ""))
		}
		before := l.CapacityStatus()

		d, release, err := l.Admit(brokenDeadline{t.Context()}, acme)
		release()
		require.ErrorContains(t, err, "boom")
		assert.Equal(t, tenantlimit.Decision{Allowed: true, Outcome: tenantlimit.OutcomeFailedOpen}, d)
		assert.Len(t, l.Log.Lines("fault in the fair queue"), 1)
		assert.EqualValues(t, 1, sum(l.Metric("ratelimit.capacity.faults"), ""))

		assert.Equal(t, before, l.CapacityStatus())
		assert.Equal(t, tenantlimit.OutcomeAllowed, l.Decide(acme).Outcome, "the queue still works")
	})
}

func TestCapacityStatusAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 1000000, window: 1h}")
		assert.Zero(t, l.CapacityStatus())
		assert.Empty(t, l.Metric("ratelimit.capacity.limit"))

		l.Replace(withCapacity("concurrency: 4") + "tenants: {globex: {weight: 3}}")
		for _, c := range []tenantlimit.Call{globex, globex, globex, acme} {
			hold(t, l, c)
		}
		queueUp(t, l, acme, 2)
		queueUp(t, l, anonymous, 1)
		assert.Equal(t, tenantlimit.CapacityStatus{Places: 4, InUse: 4, Waiting: 3, Holders: []tenantlimit.Holder{
			{Tenant: "globex", Weight: 3, InUse: 3},
			{Tenant: "acme", Weight: 1, InUse: 1, Waiting: 2},
			{Weight: 1, Waiting: 1},
		}}, l.CapacityStatus())
		metric := func(name string) int64 { return sum(l.Metric("ratelimit.capacity."+name), "") }
		assert.Equal(t, []int64{4, 4, 3, 0}, []int64{metric("limit"), metric("in_use"), metric("waiting"), metric("refused")})

		time.Sleep(time.Second)
		assert.Equal(t, []int64{0, 3, 3}, []int64{metric("waiting"), metric("refused"), metric("wait")})
		assert.EqualValues(t, 3, sum(l.Metric("ratelimit.decisions"), "denied capacity"))

		l.Replace(withCapacity("concurrency: auto, max: 10"))
		assert.True(t, l.CapacityStatus().Auto)
		assert.EqualValues(t, 10, metric("limit"))
	})
}

func TestAnOverrideKeepsTheWeight(t *testing.T) {
	for _, budget := range []policy.Budget{policy.Budget{}.WithLimit(5), policy.Unlimited()} {
		l := harness.New(t, withCapacity("concurrency: 1")+"tenants: {acme: {weight: 7}}")
		require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "acme", Budget: budget, Reason: "launch", Until: time.Now().Add(time.Hour)}))
		hold(t, l, acme)
		assert.Equal(t, []tenantlimit.Holder{{Tenant: "acme", Weight: 7, InUse: 1}}, l.CapacityStatus().Holders)
	}
}

func TestWithNoCapacityAdmitAllocatesNothing(t *testing.T) {
	slow.CountsAllocations(t)
	l := harness.New(t, withCapacity("concurrency: auto"))
	l.Offer(2, acme)
	l.Replace("default: {limit: 1000000, window: 1h, weight: 2}")
	ctx := t.Context()
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _, _ = l.Admit(ctx, acme) }))
}
