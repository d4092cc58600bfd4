package overload

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
	"github.com/tenantlimit/tenantlimit/policy"
)

// roomyLimiter has the OpenTelemetry SDK on, and a budget that no benchmark can spend.
func roomyLimiter(b *testing.B, capacity policy.Capacity) *tenantlimit.Limiter {
	c := policy.Config{Default: policy.Policy{Budget: policy.PerMinute(1e9)}, Capacity: capacity}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	return newLimiter(b, c, tenantlimit.WithMeterProvider(provider))
}

const benchMethod = "/shop.v1.Search/Query"

// BenchmarkAdmit admits and releases calls of each tenant in turn, on a server with room.
func BenchmarkAdmit(b *testing.B) {
	for _, count := range []int{100, 10_000} {
		b.Run(fmt.Sprint("tenants=", count), func(b *testing.B) { benchmarkAdmit(b, count) })
	}
}

func benchmarkAdmit(b *testing.B, count int) {
	var tenants []string
	for i := range count {
		tenants = append(tenants, fmt.Sprint("tenant", i))
	}
	run := func(b *testing.B, admit overload.Admit) {
		ctx := context.Background()
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			release, ok := admit(ctx, tenants[i%len(tenants)], benchMethod)
			if !ok {
				b.Fatal("a call was refused")
			}
			release()
		}
	}
	b.Run("limiter=budgets-alone", func(b *testing.B) { run(b, gate(roomyLimiter(b, policy.Capacity{}))) })
	b.Run("limiter=tenantlimit", func(b *testing.B) { run(b, gate(roomyLimiter(b, policy.Capacity{Concurrency: 1000}))) })
	b.Run("limiter=tenantlimit-auto", func(b *testing.B) { run(b, gate(roomyLimiter(b, policy.Capacity{Concurrency: policy.Auto}))) })
	b.Run("limiter=failsafe", func(b *testing.B) { run(b, failsafeGate(newFailsafe(b.Context(), 1000))) })
}

// BenchmarkRelease passes a server's only place from one waiting tenant to the
// next. Each step is a release, a wake-up, and that tenant's joining the queue again.
func BenchmarkRelease(b *testing.B) {
	for _, waiting := range []int{10, 10_000} {
		b.Run(fmt.Sprint("waiting=", waiting), func(b *testing.B) {
			l := roomyLimiter(b, policy.Capacity{Concurrency: 1, Wait: new(time.Minute)})
			admit := gate(l)
			var callers sync.WaitGroup
			defer callers.Wait()
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()

			releases := make(chan func(), 1)
			for i := range waiting + 1 {
				tenant := fmt.Sprint("tenant", i)
				callers.Go(func() {
					for ctx.Err() == nil {
						if release, ok := admit(ctx, tenant, benchMethod); ok {
							releases <- release
						}
					}
				})
			}
			allWait := func() bool { return l.CapacityStatus().Waiting >= waiting }
			require.Eventually(b, allWait, time.Minute, 10*time.Millisecond)
			for b.Loop() {
				(<-releases)()
			}
			require.Eventually(b, allWait, time.Minute, 10*time.Millisecond)
		})
	}
}
