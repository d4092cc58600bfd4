package bench

import (
	"testing"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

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

func BenchmarkAdmit(b *testing.B) {
	b.Run("limiter=tenantlimit", func(b *testing.B) { measure(b, names(100), admit(newLimiter(b, oneBudget)), true) })
}
