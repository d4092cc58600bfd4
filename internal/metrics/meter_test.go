package metrics_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit/internal/metrics"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestClosedMetersLeaveOnlyTheirTotals(t *testing.T) {
	b := newBackend(metricdata.DeltaTemporality)
	b.instrument = "calls"
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(b))
	observed := 0
	open := func(name string) (closeMeter func()) {
		member, err := metrics.Join(provider, name, 2000)
		require.NoError(t, err)
		m := metrics.NewMeter(member)
		m.CounterByPool("calls", "", "", func() map[string]int64 { return map[string]int64{"": 1, "slow": 2} })
		m.Histogram("wait", "", 1)(t.Context(), 0)
		m.Gauge("open", "", "")
		m.OnCollect(func(context.Context, metrics.Observer) { observed++ })
		require.NoError(t, m.Err())
		return func() {
			require.NoError(t, m.Close())
			require.NoError(t, m.Close())
			member.Leave()
		}
	}
	closeEdge := open("edge")
	open("")()

	before := liveHeap()
	for range 1000 {
		open("")()
	}
	assert.Less(t, liveHeap()-before, int64(50_000))

	want := map[string]int64{"": 1001, "slow": 2002, "edge": 1, "edge slow": 2}
	assert.Equal(t, want, b.collect(t))
	closeEdge()
	assert.Equal(t, want, b.collect(t))
	assert.Equal(t, 1, observed, "only an open limiter's gauges are observed")
}
