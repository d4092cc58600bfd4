package engine_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/store"
)

func capped(n int) string {
	return fmt.Sprintf("default: {limit: 1000000, window: 1h, concurrency: %d}", n)
}

// hold admits a call, and leaves it in flight.
func hold(t *testing.T, l *harness.Limiter, c tenantlimit.Call) (release func()) {
	t.Helper()
	d, release, err := l.Admit(context.Background(), c)
	require.NoError(t, err)
	require.True(t, d.Allowed)
	return release
}

func TestConcurrencyCap(t *testing.T) {
	l := harness.New(t, capped(2))
	release := hold(t, l, acme)
	hold(t, l, acme)
	assert.Equal(t, tenantlimit.Decision{
		Outcome: tenantlimit.OutcomeDenied, Reason: tenantlimit.ReasonConcurrency, Rule: "concurrency",
		Limit: 2, RetryAfter: time.Second, ResetAfter: time.Second,
	}, l.Decide(acme))
	assert.True(t, l.Decide(globex).Allowed)

	release()
	release()
	assert.Equal(t, map[string]int64{"main": 999_998, "concurrency": 1}, remaining(t, l, acme))

	l.Replace(capped(1))
	assert.False(t, l.Decide(acme).Allowed, "a new cap meets the calls in flight")

	l.Replace("default: {limit: 1000000, window: 1h, concurrency: 1, shadow: true}")
	assert.Equal(t, tenantlimit.OutcomeShadowDenied, l.Decide(acme).Outcome)
}

// recovery turns a handler's panic into an error.
func recovery() []grpc.ServerOption {
	recovered := func(err *error) {
		if recover() != nil {
			*err = status.Error(codes.Internal, "panic")
		}
	}
	return []grpc.ServerOption{
		grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
			defer recovered(&err)
			return next(ctx, req)
		}),
		grpc.StreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
			defer recovered(&err)
			return next(srv, ss)
		}),
	}
}

func TestAPlaceIsGivenBackOnEveryWayOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, capped(1))
		server := harness.ServeInBubble(t, l.Limiter, recovery()...)
		server.Before = func(ctx context.Context, text string) error {
			assert.False(t, l.Decide(anonymous).Allowed, "the place is held while the handler runs")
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
				assert.EqualValues(t, 1, remaining(t, l, anonymous)["concurrency"], text)
			}
		}
	})
}

func TestACallThatFailedOpenHoldsAPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, capped(1), withFault(t, func() error {
			time.Sleep(10 * time.Millisecond)
			return assert.AnError
		}))
		go func() { _, _, _ = l.Admit(t.Context(), acme) }()
		synctest.Wait()

		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, _, err := l.Admit(impatient, acme)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, tenantlimit.ReasonConcurrency, l.Decide(acme).Reason, "a call that failed open is still in flight")
	})
}

func TestCappedCallsFailOpenInTimeOnAStalledStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, capped(2), withFault(t, func() error {
			<-t.Context().Done()
			return nil
		}))
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				start := time.Now()
				_, release, _ := l.Admit(context.Background(), acme)
				release()
				assert.LessOrEqual(t, time.Since(start), 200*time.Millisecond)
			})
			time.Sleep(7 * time.Millisecond)
		}
		callers.Wait()
		assert.Greater(t, l.Metric("ratelimit.decisions")["failed_open acme named"], int64(90))
	})
}

func TestTheCapHoldsWhileIdleTenantsAreForgotten(t *testing.T) {
	l := harness.New(t, capped(2), tenantlimit.WithStoreTimeout(time.Minute)) // the machine may stall
	for i := range 5000 {
		l.Decide(call(fmt.Sprint(i), ""))
	}
	var inFlight, admitted atomic.Int64
	var callers sync.WaitGroup
	for range 6 {
		callers.Go(func() {
			for range 2000 {
				d, release, _ := l.Admit(t.Context(), acme)
				if d.Allowed {
					admitted.Add(1)
					assert.LessOrEqual(t, inFlight.Add(1), int64(2))
					runtime.Gosched()
					inFlight.Add(-1)
				}
				release()
			}
		})
	}
	callers.Wait()
	assert.Equal(t, map[string]int64{"main": 1_000_000 - admitted.Load(), "concurrency": 2}, remaining(t, l, acme))
	assert.Positive(t, admitted.Load())
}

// storeDelay is how long a slowStore takes to answer.
const storeDelay = 10 * time.Millisecond

// A slowStore is a user's own store. It ignores its context, and is no Adjuster.
type slowStore struct {
	store.Store
	takes atomic.Int64
}

func (s *slowStore) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	s.takes.Add(1)
	defer time.Sleep(storeDelay)
	return s.Store.Take(context.WithoutCancel(ctx), group, counters, results)
}

// A slowAdjuster is a slowStore that also refunds, as slowly.
type slowAdjuster struct {
	slowStore
	store.Adjuster
	refunds atomic.Int64
}

func newSlowAdjuster(t *testing.T) *slowAdjuster {
	memory := newMemory(t)
	return &slowAdjuster{slowStore: slowStore{Store: memory}, Adjuster: memory}
}

func (s *slowAdjuster) Refund(ctx context.Context, group string, counters []store.Counter, receipts []store.Receipt) error {
	time.Sleep(storeDelay)
	s.refunds.Add(1)
	return s.Adjuster.Refund(ctx, group, counters, receipts)
}

// admitAtOnce makes n calls together, and leaves those that are allowed in flight.
func admitAtOnce(ctx context.Context, l *harness.Limiter, n int) map[tenantlimit.Outcome]int {
	outcomes := make(chan tenantlimit.Outcome)
	for range n {
		go func() {
			d, _, _ := l.Admit(ctx, acme)
			outcomes <- d.Outcome
		}()
	}
	counts := map[tenantlimit.Outcome]int{}
	for range n {
		counts[<-outcomes]++
	}
	return counts
}

func TestACallThatLosesTheLastPlaceIsRefundedInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The store reads its clock after the call has seen a free place, and before it takes one.
		var l *harness.Limiter
		var overtake atomic.Bool
		memory := newMemory(t, store.WithClock(func() time.Time {
			if overtake.Swap(false) {
				hold(t, l, call("acme", "/a.B/Free"))
			}
			return time.Now()
		}))
		l = harness.New(t, `
default:
  limit: 9
  window: 1h
  concurrency: 1
  rules: [{name: free, methods: [/a.B/Free], standalone: true, unlimited: true}]`, tenantlimit.WithStore(memory))
		l.Offer(2, acme)

		overtake.Store(true)
		assert.Equal(t, tenantlimit.ReasonConcurrency, l.Decide(acme).Reason)
		assert.EqualValues(t, 7, remaining(t, l, acme)["main"])
	})
}

func TestCallsPastTheCapAreRefundedOnceAfterTheReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := newSlowAdjuster(t)
		l, start := harness.New(t, capped(5), tenantlimit.WithStore(slow)), time.Now()
		want := map[tenantlimit.Outcome]int{tenantlimit.OutcomeAllowed: 5, tenantlimit.OutcomeDenied: 295}
		assert.Equal(t, want, admitAtOnce(t.Context(), l, 300))
		assert.Equal(t, storeDelay, time.Since(start), "no call waits for another, or for its refund")

		assert.Equal(t, tenantlimit.ReasonConcurrency, l.Decide(acme).Reason)
		assert.EqualValues(t, 300, slow.takes.Load(), "a cap that is already full saves the charge")

		require.NoError(t, l.Close())
		assert.EqualValues(t, 295, slow.refunds.Load(), "Close waits for refunds")
		assert.EqualValues(t, 1_000_000-5, remaining(t, l, acme)["main"])
		assert.Zero(t, l.Metric("ratelimit.store.faults")[""])
	})
}

func TestCallersThatLeaveAreRefundedOnceAndAreNoFault(t *testing.T) {
	// The second deadline falls at the very moment of the answer.
	for _, patience := range []time.Duration{storeDelay / 5, storeDelay} {
		synctest.Test(t, func(t *testing.T) {
			slow := newSlowAdjuster(t)
			l, start := harness.New(t, `default: {limit: 5000, window: 1h}`, tenantlimit.WithStore(slow)), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			served := admitAtOnce(ctx, l, 2000)[tenantlimit.OutcomeAllowed]
			assert.Equal(t, patience, time.Since(start))
			assert.Equal(t, tenantlimit.OutcomeAllowed, l.Decide(globex).Outcome, "they do not make the store look stalled")

			time.Sleep(time.Second)
			assert.EqualValues(t, 2000-served, slow.refunds.Load())
			assert.EqualValues(t, 5000-served, remaining(t, l, acme)["main"])
			assert.Zero(t, l.Metric("ratelimit.store.faults")[""])
		})
	}
}

func TestARetrySeesTheRefundOfACallerWhoLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, oneAnHour, tenantlimit.WithStore(newSlowAdjuster(t)))
		ctx, cancel := context.WithTimeout(t.Context(), storeDelay/5)
		defer cancel()
		_, _, err := l.Admit(ctx, acme)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, tenantlimit.OutcomeAllowed, l.Decide(acme).Outcome)
	})
}

func TestACallThatFailedOpenKeepsItsLateCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, capped(5), tenantlimit.WithStore(newSlowAdjuster(t)), tenantlimit.WithStoreTimeout(storeDelay/2))
		ctx, cancel := context.WithCancel(t.Context())
		assert.Equal(t, 1, admitAtOnce(ctx, l, 1)[tenantlimit.OutcomeFailedOpen])
		cancel()
		time.Sleep(time.Second)
		assert.EqualValues(t, 1_000_000-1, remaining(t, l, acme)["main"])
	})
}

func TestTheChargeStaysInAStoreThatCannotRefund(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, capped(5), tenantlimit.WithStore(&slowStore{Store: newMemory(t)}))
		ctx, cancel := context.WithTimeout(t.Context(), storeDelay/5)
		defer cancel()
		assert.Equal(t, map[tenantlimit.Outcome]int{0: 10}, admitAtOnce(ctx, l, 10))
		assert.Equal(t, 5, admitAtOnce(t.Context(), l, 20)[tenantlimit.OutcomeAllowed])
		time.Sleep(time.Second)
		assert.EqualValues(t, 1_000_000-30, remaining(t, l, acme)["main"])
	})
}

func TestASpentBudgetAndAFullCapGiveTheLongerWait(t *testing.T) {
	for window, want := range map[string]string{"24h": "main 24h0m0s", "100ms": "concurrency 1s"} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, "default: {limit: 1, concurrency: 1, window: "+window+"}")
			hold(t, l, acme)
			d := l.Decide(acme)
			assert.Equal(t, want, fmt.Sprint(d.Rule, " ", d.RetryAfter))
		})
	}
}
