package tenantlimit_test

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

func TestAPlaceIsGivenBackOnEveryWayOut(t *testing.T) {
	recovered := func(err *error) {
		if recover() != nil {
			*err = status.Error(codes.Internal, "panic")
		}
	}
	recovery := []grpc.ServerOption{
		grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
			defer recovered(&err)
			return next(ctx, req)
		}),
		grpc.StreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
			defer recovered(&err)
			return next(srv, ss)
		}),
	}
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, capped(1))
		server := harness.ServeInBubble(t, l.Limiter, recovery...)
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
			for _, rpc := range []func(context.Context, testpb.EchoClient, string) reply{unary, download} {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Second, cancel)
				assert.Equal(t, want, status.Code(rpc(ctx, client, text).err), text)
				synctest.Wait()
				assert.EqualValues(t, 1, remaining(t, l, anonymous)["concurrency"], text)
			}
		}
	})
}

func TestACallWaitsForThePendingOneAheadOfIt(t *testing.T) {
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

func TestACapDoesNotQueueCallsBehindAStalledStore(t *testing.T) {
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
