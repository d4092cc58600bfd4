package bench

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/store"
)

func heapBytes() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// BenchmarkScale calls each of many tenants, then collects metrics and sweeps
// them all away while calls go on.
func BenchmarkScale(b *testing.B) {
	for _, n := range []int{10_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint("tenants=", n), func(b *testing.B) {
			tenants, reader := names(n), sdkmetric.NewManualReader()
			callAll := func(l *tenantlimit.Limiter) {
				for _, tenant := range tenants {
					if !admit(l)(tenant) {
						b.Fatal("a call was not admitted")
					}
				}
			}
			var skipped atomic.Int64
			memory := newMemory(b, store.WithClock(func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }))

			b.Run("step=admit", func(b *testing.B) {
				before, l := heapBytes(), newLimiter(b, oneBudget)
				callAll(l)
				perTenant := (heapBytes() - before) / float64(n)
				const calls = 1_000_000
				for b.Loop() {
					for range calls / n {
						callAll(l)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*calls), "ns/op")
				b.ReportMetric(perTenant, "B/tenant")
			})

			l := newLimiter(b, oneBudget, tenantlimit.WithStore(memory), tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
			callAll(l)
			b.Run("step=collect", func(b *testing.B) {
				whileCalling(b, admit(l), func() { require.NoError(b, reader.Collect(ctx, new(metricdata.ResourceMetrics))) })
			})
			// This step's time includes the wait for the sweeper.
			b.Run("step=sweep", func(b *testing.B) {
				whileCalling(b, admit(l), func() {
					for skipped.Add(int64(time.Hour)); memory.Status().Keys > 1; {
						time.Sleep(time.Millisecond)
					}
				})
			})
		})
	}
}
