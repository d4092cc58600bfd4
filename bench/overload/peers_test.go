package overload

import (
	"context"
	"fmt"
	"hash/fnv"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/priority"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/eventclock"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing/queueset"
	"k8s.io/apiserver/pkg/util/flowcontrol/metrics"
	"k8s.io/apiserver/pkg/util/flowcontrol/request"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

// newFailsafe returns failsafe-go's limiter with its tracking of each user's usage.
// With zero places, it finds the limit itself.
func newFailsafe(ctx context.Context, places uint) adaptivelimiter.PriorityLimiter[any] {
	usage := priority.NewUsageTracker(5*time.Second, 10000)
	prioritizer := adaptivelimiter.NewPrioritizerBuilder().WithUsageTracker(usage).Build()
	prioritizer.ScheduleCalibrations(ctx, 100*time.Millisecond)
	builder := adaptivelimiter.NewBuilder[any]()
	if places > 0 {
		builder = builder.WithLimits(places, places, places)
	}
	return builder.BuildPrioritized(prioritizer)
}

func failsafeGate(l adaptivelimiter.PriorityLimiter[any]) overload.Admit {
	return func(ctx context.Context, tenant, _ string) (func(), bool) {
		permit, err := l.AcquirePermitWithPriority(priority.ContextWithUser(ctx, tenant), priority.Medium)
		if err != nil {
			return nil, false
		}
		return permit.Record, true
	}
}

func failsafeStated(t *testing.T, sc overload.Scenario) overload.Admit {
	return failsafeGate(newFailsafe(t.Context(), uint(sc.Workers)))
}

func failsafeAdaptive(t *testing.T, _ overload.Scenario) overload.Admit {
	return failsafeGate(newFailsafe(t.Context(), 0))
}

func gclStated(t *testing.T, sc overload.Scenario) overload.Admit {
	return gclGate(t, sc, limit.NewFixedLimit("server", sc.Workers, core.EmptyMetricRegistryInstance))
}

func gclAdaptive(t *testing.T, sc overload.Scenario) overload.Admit {
	return gclGate(t, sc, limit.NewDefaultGradient2Limit("server", limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
}

type tenantKey struct{}

// gclGate is go-concurrency-limits. It must be told every tenant in advance, which no other limiter is.
func gclGate(t *testing.T, sc overload.Scenario, places core.Limit) overload.Admit {
	var tenants []string
	for _, c := range sc.Crowds {
		for i := range c.Tenants {
			tenants = append(tenants, fmt.Sprint(c.Name, i))
		}
	}
	registry := core.EmptyMetricRegistryInstance
	partitions := map[string]*strategy.LookupPartition{}
	for _, tenant := range tenants {
		partitions[tenant] = strategy.NewLookupPartitionWithMetricRegistry(tenant, 0.999/float64(len(tenants)), 1, registry)
	}
	tenantOf := func(ctx context.Context) string { return ctx.Value(tenantKey{}).(string) }
	shares, err := strategy.NewLookupPartitionStrategyWithMetricRegistry(partitions, tenantOf, int32(places.EstimatedLimit()), registry)
	require.NoError(t, err)
	const window, minLatency, minSamples = int64(time.Second), int64(100 * time.Microsecond), 100
	l, err := limiter.NewDefaultLimiter(places, window, window, minLatency, minSamples, shares, limit.NoopLimitLogger{}, registry)
	require.NoError(t, err)
	return func(ctx context.Context, tenant, _ string) (func(), bool) {
		token, ok := l.Acquire(context.WithValue(ctx, tenantKey{}, tenant))
		if !ok {
			return nil, false
		}
		return token.OnSuccess, true
	}
}

type noGauge struct{}

func (noGauge) Set(float64)            {}
func (noGauge) Add(float64)            {}
func (noGauge) Inc()                   {}
func (noGauge) Dec()                   {}
func (noGauge) SetToCurrentTime()      {}
func (noGauge) SetDenominator(float64) {}

// apf is the queue set of Kubernetes' API Priority and Fairness, with 128 queues of
// which each tenant is dealt a hand. As there, a call waits a quarter of its deadline.
func apf(hand int) opener {
	return func(t *testing.T, sc overload.Scenario) overload.Admit {
		config := fairqueuing.QueuingConfig{Name: "server", DesiredNumQueues: 128, HandSize: hand, QueueLengthLimit: 50}
		gauges := metrics.RatioedGaugePair{RequestsWaiting: noGauge{}, RequestsExecuting: noGauge{}}
		builder, err := queueset.NewQueueSetFactory(eventclock.Real{}).BeginConstruction(config, gauges, noGauge{}, noGauge{})
		require.NoError(t, err)
		queues := builder.Complete(fairqueuing.DispatchingConfig{ConcurrencyLimit: sc.Workers, ConcurrencyDenominator: sc.Workers})
		return func(ctx context.Context, tenant, _ string) (func(), bool) {
			deadline, _ := ctx.Deadline()
			ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/4)
			defer cancel()
			hash := fnv.New64a()
			hash.Write([]byte(tenant))
			r, _ := queues.StartRequest(ctx, &request.WorkEstimate{InitialSeats: 1}, hash.Sum64(), tenant, "server", nil, nil, nil)
			if r == nil {
				return nil, false
			}
			// Finish runs the call itself, or returns without it if the wait ran out.
			ran, done := make(chan bool, 2), make(chan struct{})
			go func() {
				r.Finish(func() {
					ran <- true
					<-done
				})
				ran <- false
			}()
			return func() { close(done) }, <-ran
		}
	}
}
