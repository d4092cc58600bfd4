package tenantlimit_test

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A meteredLimiter is a limiter with a reader of its own.
type meteredLimiter struct {
	*tenantlimit.Limiter
	t      *testing.T
	reader *sdkmetric.ManualReader
}

func newMeteredLimiter(t *testing.T, config policy.Config) meteredLimiter {
	t.Helper()
	policies, err := policy.NewSet(config)
	require.NoError(t, err)
	reader := sdkmetric.NewManualReader()
	l, err := tenantlimit.New(policies, tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return meteredLimiter{l, t, reader}
}

// work makes a call that runs for so long, if it is admitted.
func (l meteredLimiter) work(tenant string, d time.Duration) {
	decision, release, _ := l.Admit(l.t.Context(), tenantlimit.Call{Tenant: tenant, Method: "/a.B/C"})
	defer release()
	if decision.Allowed {
		time.Sleep(d)
	}
}

func (l meteredLimiter) instrument(name string) metricdata.Aggregation {
	var collected metricdata.ResourceMetrics
	require.NoError(l.t, l.reader.Collect(l.t.Context(), &collected))
	all := collected.ScopeMetrics[0].Metrics
	i := slices.IndexFunc(all, func(m metricdata.Metrics) bool { return m.Name == name })
	require.GreaterOrEqual(l.t, i, 0, name)
	return all[i].Data
}

func (l meteredLimiter) count(name string) int64 {
	return l.instrument(name).(metricdata.Sum[int64]).DataPoints[0].Value
}

func TestAWaitThatRunsOutIsInABucketThatEndsJustAboveIt(t *testing.T) {
	for _, millis := range []time.Duration{10, 50, 100, 250, 333, 500, 1000, 7000, 60_000} {
		synctest.Test(t, func(t *testing.T) {
			wait := millis * time.Millisecond
			l := newMeteredLimiter(t, policy.Config{
				Default:  policy.Policy{Budget: policy.PerHour(10)},
				Capacity: policy.Capacity{Concurrency: 1, Wait: &wait},
			})
			var holder sync.WaitGroup
			holder.Go(func() { l.work("holder", 2*wait) })
			synctest.Wait()
			l.work("waiter", 0)
			holder.Wait()

			point := l.instrument("ratelimit.capacity.wait").(metricdata.Histogram[float64]).DataPoints[0]
			top := point.Bounds[slices.Index(point.BucketCounts, 1)]
			assert.InEpsilon(t, wait.Seconds(), top, 0.1)
		})
	}
}

func TestRefusalsOfLightTenantsAreCountedApart(t *testing.T) {
	config := policy.Config{Default: policy.Policy{Budget: policy.PerHour(1e6)}, Capacity: policy.Capacity{Concurrency: 8}}
	t.Run("a flood is refused alone", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := newMeteredLimiter(t, config)
			var calls sync.WaitGroup
			for i := range 2000 {
				calls.Go(func() { l.work("flood", 50*time.Millisecond) })
				if i%100 == 0 {
					calls.Go(func() { l.work("quiet", 50*time.Millisecond) })
				}
				time.Sleep(time.Millisecond)
			}
			calls.Wait()
			assert.EqualValues(t, 2020, l.count("ratelimit.capacity.calls"))
			assert.Greater(t, l.count("ratelimit.capacity.refused"), int64(1000))
			assert.Zero(t, l.count("ratelimit.capacity.refused_light"))
		})
	})
	t.Run("stuck calls shut out a quiet tenant", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := newMeteredLimiter(t, config)
			var calls sync.WaitGroup
			for i := range 8 {
				calls.Go(func() { l.work(fmt.Sprint("stuck-", i), time.Hour) })
			}
			time.Sleep(time.Second)
			l.work("quiet", 0)
			calls.Wait()
			assert.EqualValues(t, 1, l.count("ratelimit.capacity.refused_light"))
		})
	})
}

func TestBudgetsInShadowAreLabelled(t *testing.T) {
	l := newMeteredLimiter(t, policy.Config{
		Default: policy.Policy{Budget: policy.PerHour(10), Rules: []policy.Rule{{Name: "trial", Budget: policy.PerHour(1), Shadow: new(true)}}},
		Tenants: map[string]policy.Policy{"new": {Shadow: new(true)}},
	})
	l.work("acme", 0)
	l.work("new", 0)
	for _, name := range []string{"ratelimit.limit", "ratelimit.remaining"} {
		inShadow := map[string]bool{}
		for _, point := range l.instrument(name).(metricdata.Gauge[int64]).DataPoints {
			if tenant, named := point.Attributes.Value("tenant.id"); named {
				rule, _ := point.Attributes.Value("ratelimit.rule")
				inShadow[tenant.AsString()+" "+rule.AsString()] = point.Attributes.HasValue("ratelimit.shadow")
			}
		}
		assert.Equal(t, map[string]bool{"acme main": false, "acme trial": true, "new main": true, "new trial": true}, inShadow, name)
	}
}

func TestAProviderKeepsNoClosedLimiter(t *testing.T) {
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	// A limiter's engine refers to its policies, so they are freed only if it is.
	var made []weak.Pointer[policy.Set]
	for range 20 {
		policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerHour(10)}})
		require.NoError(t, err)
		l, err := tenantlimit.New(policies, tenantlimit.WithMeterProvider(provider))
		require.NoError(t, err)
		_, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: "acme"})
		require.NoError(t, err)
		release()
		require.NoError(t, l.Close())
		made = append(made, weak.Make(policies))
	}
	assert.Eventually(t, func() bool {
		runtime.GC()
		return !slices.ContainsFunc(made, func(p weak.Pointer[policy.Set]) bool { return p.Value() != nil })
	}, 20*time.Second, 10*time.Millisecond)
	runtime.KeepAlive(provider)
}
