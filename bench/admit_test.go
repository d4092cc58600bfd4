package bench

import (
	"fmt"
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

// BenchmarkPolicy shows what a call's cost depends on. Every case has the same
// hundred callers.
func BenchmarkPolicy(b *testing.B) {
	daily := policy.Rule{Name: "daily", Budget: policy.PerDay(1000 * roomy)}
	search := policy.Rule{Name: "search", Methods: []string{"/shop.v1.Search/*"}, Budget: policy.PerMinute(roomy)}
	with := func(tenants, otherRules int, rules ...policy.Rule) policy.Config {
		c := oneBudget
		for i := range otherRules {
			rules = append(rules, policy.Rule{Name: fmt.Sprint(i), Methods: []string{fmt.Sprint("/shop.v1.Search/Other", i)}, Budget: policy.PerHour(1)})
		}
		c.Default.Rules, c.Tenants = rules, map[string]policy.Policy{}
		for i, name := range names(tenants) {
			c.Tenants[name] = policy.Policy{Budget: policy.PerMinute(roomy + int64(i))}
		}
		return c
	}
	for _, c := range []struct {
		name   string
		config func() policy.Config
	}{
		{"one-budget", func() policy.Config { return oneBudget }},
		{"three-budgets", func() policy.Config { return with(0, 0, daily, search) }},
		{"100-tenants-listed", func() policy.Config { return with(100, 0) }},
		{"100000-tenants-listed", func() policy.Config { return with(100_000, 0) }},
		{"10-other-rules", func() policy.Config { return with(0, 10, search) }},
		{"1000-other-rules", func() policy.Config { return with(0, 1000, search) }},
	} {
		b.Run("policy="+c.name, func(b *testing.B) { measure(b, names(100), admit(newLimiter(b, c.config())), true) })
	}
}
