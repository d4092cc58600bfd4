package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/store"
)

// faulty is a store whose Take goes wrong in the given way.
type faulty struct {
	store.Store
	take func() error
}

func (f faulty) Take(context.Context, string, []store.Counter, []store.Result) error { return f.take() }

func newMemory(t *testing.T, opts ...store.Option) *store.Memory {
	m, err := store.NewMemory(opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m
}

func withFault(t *testing.T, take func() error) tenantlimit.Option {
	return tenantlimit.WithStore(faulty{newMemory(t), take})
}

func TestAFaultLetsTheCallThrough(t *testing.T) {
	for cause, take := range map[string]func() error{
		"disk on fire":           func() error { return errors.New("disk on fire") },
		"panic: boom":            func() error { panic("boom") },
		"did not answer in time": func() error { time.Sleep(time.Second); return nil },
	} {
		t.Run(cause, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := harness.New(t, "default: {limit: 1, window: 1h}\ntenants: {globex: {limit: 0}}", withFault(t, take))
				client := harness.ServeInBubble(t, l.Limiter).Client()
				start := time.Now()
				for range 20 {
					r := harness.Unary(harness.As(t, "acme"), client, "hi")
					require.NoError(t, r.Err)
					assert.Empty(t, harness.LimiterKeys(r.Header, r.Trailer))
				}
				assert.LessOrEqual(t, time.Since(start), 20*100*time.Millisecond)
				assert.Equal(t, map[string]int64{"failed_open acme named": 20}, l.Metric("ratelimit.decisions"))
				assert.Equal(t, map[string]int64{"": 20}, l.Metric("ratelimit.store.faults"))
				assert.Equal(t, map[string]int64{"": 0}, l.Metric("ratelimit.store.healthy"))
				assert.GreaterOrEqual(t, l.Metric("ratelimit.store.duration")[""], int64(20))
				assert.Len(t, l.Log.Lines(cause), 1, "the log is not flooded")

				time.Sleep(10 * time.Second)
				assert.Equal(t, map[string]int64{"": 1}, l.Metric("ratelimit.store.healthy"))
				d, _, err := l.Admit(t.Context(), acme)
				require.ErrorContains(t, err, cause)
				assert.Equal(t, tenantlimit.Decision{Allowed: true, Outcome: tenantlimit.OutcomeFailedOpen}, d)
				assert.Len(t, l.Log.Lines("count=20"), 1, "the next line stands for those left out")

				assert.False(t, l.Decide(globex).Allowed, "a block needs no store")
				time.Sleep(time.Second)
			})
		})
	}
}

func TestAStalledStoreHoldsABoundedNumberOfGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var entered atomic.Int64
		thaw := make(chan struct{})
		l := harness.New(t, `default: {limit: 1, window: 1h}`, withFault(t, func() error {
			entered.Add(1)
			<-thaw
			return errors.New("late")
		}))
		for range 3000 {
			d, _, _ := l.Admit(t.Context(), acme)
			require.True(t, d.Allowed)
		}
		assert.EqualValues(t, 1024, entered.Load())

		close(thaw)
		synctest.Wait()
		_, _, err := l.Admit(t.Context(), acme)
		assert.ErrorContains(t, err, "late", "the store is asked again")
	})
}

func TestAFullStoreFailsOpenForNewTenantsOnly(t *testing.T) {
	l := harness.New(t, `default: {limit: 1, window: 1h}`, tenantlimit.WithStore(newMemory(t, store.WithMaxKeys(1))))
	l.Decide(acme)
	d, _, err := l.Admit(t.Context(), globex)
	require.ErrorIs(t, err, store.ErrFull)
	assert.Equal(t, tenantlimit.OutcomeFailedOpen, d.Outcome)
	assert.False(t, l.Decide(acme).Allowed)
}

func TestAPanicInTheMemoryStoreFailsOpen(t *testing.T) {
	var broken atomic.Bool
	memory := newMemory(t, store.WithClock(func() time.Time {
		if broken.Load() {
			panic("no clock")
		}
		return time.Now()
	}))
	require.NoError(t, memory.Close())
	l := harness.New(t, `default: {limit: 1, window: 1h}`, tenantlimit.WithStore(memory))
	broken.Store(true)
	d, _, err := l.Admit(t.Context(), acme)
	require.ErrorContains(t, err, "no clock")
	assert.True(t, d.Allowed)
}

func TestTheCallersDeadlineIsNoFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 1, window: 1h}`, withFault(t, func() error {
			time.Sleep(time.Second)
			return nil
		}))
		var returned sync.Map
		server := harness.ServeInBubble(t, l.Limiter, grpc.UnaryInterceptor(
			func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				resp, err := handler(ctx, req)
				returned.Store("code", status.Code(err))
				return resp, err
			}))
		ctx, cancel := context.WithTimeout(harness.As(t, "acme"), 10*time.Millisecond)
		defer cancel()
		assert.Equal(t, codes.DeadlineExceeded, status.Code(harness.Unary(ctx, server.Client(), "hi").Err))

		time.Sleep(time.Second)
		code, _ := returned.Load("code")
		assert.Contains(t, []codes.Code{codes.DeadlineExceeded, codes.Canceled}, code)
		assert.Zero(t, server.Calls.Load(), "the handler is skipped")
		assert.Equal(t, map[string]int64{"": 0}, l.Metric("ratelimit.store.faults"))
		assert.Empty(t, l.Metric("ratelimit.decisions"))
	})
}

// A panickySpan is recording, and panics when it is written to.
type panickySpan struct{ trace.Span }

func (panickySpan) IsRecording() bool                   { return true }
func (panickySpan) SetAttributes(...attribute.KeyValue) { panic("boom") }

func TestAPanicInASpanLeavesNothingHeld(t *testing.T) {
	l := harness.New(t, "default: {limit: 9, window: 1m, concurrency: 1}\ncapacity: {concurrency: 1}")
	ctx := trace.ContextWithSpan(t.Context(), panickySpan{trace.SpanFromContext(t.Context())})
	for range 2 {
		d, release, err := l.Admit(ctx, acme)
		require.NoError(t, err)
		require.True(t, d.Allowed)
		release()
	}
	assert.Equal(t, map[string]int64{"": 2}, l.Metric("ratelimit.callback.panics"))
}

func TestALateChargeFaresAsAnEarlyOneWould(t *testing.T) {
	l := harness.New(t, withRules(`{name: tried, unit: tokens, limit: 10, reserve: 10, window: 1h, shadow: true}, {name: r, unit: bytes, limit: 10, window: 1h}`))
	l.Decide(acme) // This spends the rule in shadow.
	p, err := l.Acquire(t.Context(), acme)
	require.NoError(t, err)
	d, _ := p.Charge(t.Context(), "bytes", 50)
	require.False(t, d.Allowed)
	p.Release()

	d, _ = p.Charge(t.Context(), "bytes", 0)
	assert.False(t, d.Allowed, "the debt stands")
	_, _ = p.Charge(t.Context(), "tokens", 5)
	usage, err := l.Usage(t.Context(), acme)
	require.NoError(t, err)
	tried := usage.Budgets[slices.IndexFunc(usage.Budgets, func(b tenantlimit.BudgetUsage) bool { return b.Rule == "tried" })]
	assert.EqualValues(t, 10, tried.Used, "a rule in shadow that had no room is not charged")
}

func TestAnIdleTenantIsFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 9, window: 1m, concurrency: 2, rules: [{name: m, limit: 5, period: month}, {name: u, per: key, key: user, limit: 5, window: 1d}]}`)
		l.Decide(acme)
		require.Positive(t, l.StoreStatus().Keys)
		time.Sleep(366 * 24 * time.Hour)
		assert.Zero(t, l.StoreStatus().Keys)
	})
}
