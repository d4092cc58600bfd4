package engine_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
)

func TestARecordingSpanGetsTheDecision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 1, window: 1h}\ncapacity: {concurrency: 1}")
		spans := tracetest.NewSpanRecorder()
		tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
		traced := func(c tenantlimit.Call) map[string]string {
			ctx, span := tracer.Start(t.Context(), "call")
			_, release, err := l.Admit(ctx, c)
			require.NoError(t, err)
			release()
			span.End()
			attributes := map[string]string{}
			for _, a := range spans.Ended()[len(spans.Ended())-1].Attributes() {
				attributes[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
			}
			return attributes
		}
		assert.Equal(t, map[string]string{"tenant.id": "acme", "ratelimit.outcome": "allowed"}, traced(acme))
		assert.Equal(t, map[string]string{
			"tenant.id": "acme", "ratelimit.outcome": "denied", "ratelimit.rule": "main", "ratelimit.reason": "rate",
		}, traced(acme))

		time.AfterFunc(100*time.Millisecond, hold(t, l, globex))
		assert.Equal(t, map[string]string{"tenant.kind": "anonymous", "ratelimit.outcome": "allowed", "ratelimit.queued": "0.1"}, traced(anonymous))

		l.Replace(withPools("wait: 0s,", dbPool))
		assert.Equal(t, map[string]string{"tenant.id": "a", "ratelimit.outcome": "allowed", "ratelimit.pool": "db"}, traced(call("a", "/db/x")))
		hold(t, l, call("b", "/db/x"))
		assert.Equal(t, map[string]string{
			"tenant.id": "c", "ratelimit.outcome": "denied", "ratelimit.rule": "capacity", "ratelimit.reason": "capacity", "ratelimit.pool": "db",
		}, traced(call("c", "/db/x")))
	})
}

func TestASpanThatIsNotRecordingCostsNoAllocation(t *testing.T) {
	slow.CountsAllocations(t)
	l := harness.New(t, oneAnHour)
	ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample())).Tracer("test").Start(t.Context(), "call")
	defer span.End()
	l.Offer(2, acme)
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _, _ = l.Admit(ctx, acme) }))
}

func TestTheDecisionFuncGetsTheCallsContext(t *testing.T) {
	var seen []string
	l := harness.New(t, messages("{limit: 1, window: 1h, refuse: true}"), tenantlimit.WithDecisionFunc(
		func(ctx context.Context, c tenantlimit.Call, d tenantlimit.Decision) {
			tenant, _ := tenantlimit.TenantFromContext(ctx)
			seen = append(seen, tenant+" "+c.Method+" "+d.Outcome.String())
			panic("boom")
		}))
	require.Error(t, harness.Upload(harness.As(t, "acme"), harness.Serve(t, l.Limiter).Client(), 2).Err)
	assert.Equal(t, map[string]int64{"": 2}, l.Metric("ratelimit.callback.panics"))
	assert.Equal(t, []string{"acme /test.v1.Echo/Upload allowed", "acme /test.v1.Echo/Upload denied"}, seen)
}
