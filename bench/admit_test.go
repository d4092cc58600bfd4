package bench

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/time/rate"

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

// A homemade limiter is what a team would write instead: x/time/rate for each
// tenant, and a counter whose attributes are built in advance.
type homemade struct {
	tenants   sync.Map
	decisions metric.Int64Counter
}

type homemadeTenant struct {
	*rate.Limiter
	allowed, denied []metric.AddOption
}

func newHomemade(tb testing.TB) *homemade {
	decisions, err := newProvider().Meter("bench").Int64Counter("decisions")
	require.NoError(tb, err)
	return &homemade{decisions: decisions}
}

func (h *homemade) allow(tenant string, now time.Time) (*rate.Limiter, bool) {
	found, ok := h.tenants.Load(tenant)
	if !ok {
		attrs := func(outcome string) []metric.AddOption {
			return []metric.AddOption{metric.WithAttributes(attribute.String("tenant.id", tenant), attribute.String("outcome", outcome))}
		}
		found, _ = h.tenants.LoadOrStore(tenant, &homemadeTenant{rate.NewLimiter(roomy/60, roomy), attrs("allowed"), attrs("denied")})
	}
	t := found.(*homemadeTenant)
	if !t.AllowN(now, 1) {
		h.decisions.Add(ctx, 1, t.denied...)
		return t.Limiter, false
	}
	h.decisions.Add(ctx, 1, t.allowed...)
	return t.Limiter, true
}

// floor is the least that any limiter must do: read the monotonic clock, look
// the tenant up, and make one compare-and-swap.
func floor(tenants []string) allow {
	epoch, words := time.Now(), xsync.NewMap[string, *atomic.Int64]()
	for _, tenant := range tenants {
		words.Store(tenant, new(atomic.Int64))
	}
	return func(tenant string) bool {
		now := time.Since(epoch)
		word, ok := words.Load(tenant)
		word.CompareAndSwap(word.Load(), int64(now))
		return ok
	}
}

func BenchmarkAdmit(b *testing.B) {
	tenants := names(100)
	b.Run("limiter=tenantlimit", func(b *testing.B) { measure(b, tenants, admit(newLimiter(b, oneBudget)), true) })
	b.Run("limiter=x-time-rate+otel", func(b *testing.B) {
		h := newHomemade(b)
		measure(b, tenants, func(tenant string) bool {
			_, ok := h.allow(tenant, time.Now())
			return ok
		}, true)
	})
	b.Run("limiter=floor", func(b *testing.B) { measure(b, tenants, floor(tenants), true) })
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
