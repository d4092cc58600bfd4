package overload

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
	"github.com/tenantlimit/tenantlimit/policy"
)

// An opener makes a limiter for a scenario's server.
type opener = func(*testing.T, overload.Scenario) overload.Gate

// config sells every tenant 30,000 calls a minute. With zero places it sets no capacity.
func config(places int64) policy.Config {
	return policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(30_000)},
		Capacity: policy.Capacity{Concurrency: places},
	}
}

func newLimiter(tb testing.TB, c policy.Config, opts ...tenantlimit.Option) *tenantlimit.Limiter {
	set, err := policy.NewSet(c)
	require.NoError(tb, err)
	l, err := tenantlimit.New(set, opts...)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, l.Close()) })
	return l
}

func gate(l *tenantlimit.Limiter) overload.Gate {
	return func(ctx context.Context, tenant string) (func(), bool) {
		d, release, err := l.Admit(ctx, tenantlimit.Call{Tenant: tenant, Method: "/shop.v1.Search/Query"})
		return release, err == nil && d.Allowed
	}
}

func budgetsAlone(t *testing.T, _ overload.Scenario) overload.Gate {
	return gate(newLimiter(t, config(0)))
}

func stated(t *testing.T, sc overload.Scenario) overload.Gate {
	return gate(newLimiter(t, config(int64(sc.Workers))))
}

func auto(t *testing.T, _ overload.Scenario) overload.Gate {
	return gate(newLimiter(t, config(policy.Auto)))
}
