package metrics_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// A wrappingProvider gives callbacks an Observer that differs at each collection.
type wrappingProvider struct {
	metric.MeterProvider
	wrap func(metric.Observer) metric.Observer
}

func (p *wrappingProvider) Meter(name string, opts ...metric.MeterOption) metric.Meter {
	return wrappingMeter{p.MeterProvider.Meter(name, opts...), p.wrap}
}

type wrappingMeter struct {
	metric.Meter
	wrap func(metric.Observer) metric.Observer
}

func (m wrappingMeter) RegisterCallback(f metric.Callback, instruments ...metric.Observable) (metric.Registration, error) {
	return m.Meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error { return f(ctx, m.wrap(o)) }, instruments...)
}

type countingObserver struct {
	metric.Observer
	points *[64]int
	spare  metric.Observer
}

type closureObserver struct {
	noop.Observer
	observe func(metric.Int64Observable, int64, ...metric.ObserveOption)
	points  *[64]int
}

func (o closureObserver) ObserveInt64(i metric.Int64Observable, n int64, opts ...metric.ObserveOption) {
	o.observe(i, n, opts...)
}

// wrappers hold the SDK's Observer in a field, apart from "closure", which hides it.
var wrappers = map[string]func(metric.Observer) metric.Observer{
	"pointer": func(o metric.Observer) metric.Observer { return &countingObserver{o, new([64]int), nil} },
	"nested": func(o metric.Observer) metric.Observer {
		return countingObserver{&countingObserver{Observer: o}, new([64]int), nil}
	},
	"two observers": func(o metric.Observer) metric.Observer { return &countingObserver{o, new([64]int), noop.Observer{}} },
	"cycle": func(o metric.Observer) metric.Observer {
		wrapper := &countingObserver{Observer: o}
		wrapper.spare = wrapper
		return wrapper
	},
	"closure": func(o metric.Observer) metric.Observer {
		return closureObserver{observe: o.ObserveInt64, points: new([64]int)}
	},
}

func refuse(m *metrics.Member, prefix string, tenants, times int) {
	for i := range tenants * times {
		m.Count(fmt.Sprint(prefix, i%tenants), "", metrics.Denied, metrics.Cause{})
	}
}

func TestMostRefusedAreNamedThroughAWrappedObserver(t *testing.T) {
	for name, wrap := range wrappers {
		t.Run(name, func(t *testing.T) {
			reader := sdkmetric.NewManualReader()
			m, err := metrics.Join(&wrappingProvider{sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), wrap}, "", 200)
			require.NoError(t, err)
			for round := range 10 {
				refuse(m, fmt.Sprint("earlier-", round, "-"), 300, 5)
				harness.Collect(t, reader, "ratelimit.decisions")
			}
			var points map[string]int64
			for range 4 {
				refuse(m, "loud-", 10, 100)
				points = harness.Collect(t, reader, "ratelimit.decisions")
			}
			for i := range 10 {
				require.Contains(t, points, fmt.Sprintf("denied loud-%d named", i))
			}
		})
	}
}

func TestASlowReaderSeesFinalCountsThroughAWrappedObserver(t *testing.T) {
	for _, name := range []string{"pointer", "nested", "two observers", "cycle"} {
		quick, slow := sdkmetric.NewManualReader(), sdkmetric.NewManualReader()
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(quick), sdkmetric.WithReader(slow))
		m, err := metrics.Join(&wrappingProvider{provider, wrappers[name]}, "", metrics.MinSeries)
		require.NoError(t, err)
		refuse(m, "early-", 1, 1)
		harness.Collect(t, slow, "ratelimit.decisions")
		refuse(m, "early-", 1, 2)
		for range 5 {
			refuse(m, "loud-", 30, 100)
			harness.Collect(t, quick, "ratelimit.decisions")
		}
		assert.EqualValues(t, 3, harness.Collect(t, slow, "ratelimit.decisions")["denied early-0 named"], name)
	}
}

func TestShadowRulesPastHalfOfTheCapAreCountedTogether(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	m, err := metrics.Join(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), "", 32)
	require.NoError(t, err)
	for i := range 200 {
		m.CountShadow(metrics.Cause{Rule: fmt.Sprint("rule", i%100)})
	}
	points := harness.Collect(t, reader, "ratelimit.shadow.denials")
	assert.Len(t, points, 17)
	assert.EqualValues(t, 2, points["rule15"])
	assert.EqualValues(t, 168, points[""])
}
