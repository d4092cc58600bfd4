package bench

import (
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

const method = "/shop.v1.Search/Query"

var oneBudget = policy.Config{Default: policy.Policy{Budget: policy.PerMinute(roomy)}}

func newProvider() *sdkmetric.MeterProvider {
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
}

// newLimiter has the OpenTelemetry SDK on.
func newLimiter(tb testing.TB, c policy.Config, opts ...tenantlimit.Option) *tenantlimit.Limiter {
	set, err := policy.NewSet(c)
	require.NoError(tb, err)
	l, err := tenantlimit.New(set, append([]tenantlimit.Option{tenantlimit.WithMeterProvider(newProvider())}, opts...)...)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, l.Close()) })
	return l
}

func admit(l *tenantlimit.Limiter) allow {
	return func(tenant string) bool {
		d, release, err := l.Admit(ctx, tenantlimit.Call{Tenant: tenant, Method: method})
		release()
		return err == nil && d.Allowed
	}
}

// whileCalling times work beside a thousand calls a second, and reports the
// longest that one of those took.
func whileCalling(b *testing.B, decide allow, work func()) {
	var done atomic.Bool
	slowest := make(chan time.Duration)
	go func() {
		var longest time.Duration
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			start := time.Now()
			if !decide("tenant-1") {
				b.Error("a call was refused")
			}
			longest = max(longest, time.Since(start))
		}
		slowest <- longest
	}()
	for b.Loop() {
		work()
	}
	done.Store(true)
	b.ReportMetric((<-slowest).Seconds()*1e6, "slowest-call-µs")
}
