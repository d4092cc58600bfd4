package metrics_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// A wrappingProvider gives callbacks an Observer that differs at each collection.
type wrappingProvider struct{ metric.MeterProvider }

func (p *wrappingProvider) Meter(name string, opts ...metric.MeterOption) metric.Meter {
	return wrappingMeter{p.MeterProvider.Meter(name, opts...)}
}

type wrappingMeter struct{ metric.Meter }

type numberedObserver struct {
	metric.Observer
	collection *int
}

func (m wrappingMeter) RegisterCallback(f metric.Callback, instruments ...metric.Observable) (metric.Registration, error) {
	collections := 0
	return m.Meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		collections++
		return f(ctx, &numberedObserver{o, new(collections)})
	}, instruments...)
}

func TestMostRefusedAreNamedThroughAWrappedObserver(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	m, err := metrics.Join(&wrappingProvider{sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}, "", 200)
	require.NoError(t, err)
	refuse := func(prefix string, tenants, times int) map[string]int64 {
		for i := range tenants * times {
			m.Count(fmt.Sprint(prefix, i%tenants), "", metrics.Denied, "")
		}
		return harness.Collect(t, reader, "ratelimit.decisions")
	}
	for round := range 10 {
		refuse(fmt.Sprint("earlier-", round, "-"), 300, 5)
	}
	for range 3 {
		refuse("loud-", 10, 100)
	}
	points := refuse("loud-", 10, 100)
	for i := range 10 {
		assert.Contains(t, points, fmt.Sprintf("denied loud-%d named", i))
	}
}
