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
type opener = func(*testing.T, overload.Scenario) overload.Admit

// config gives every tenant a budget that is too large to matter. With zero places it sets no capacity.
func config(places int64) policy.Config {
	return policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(1e9)},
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

func gate(l *tenantlimit.Limiter) overload.Admit {
	return func(ctx context.Context, tenant, method string) (func(), bool) {
		d, release, err := l.Admit(ctx, tenantlimit.Call{Tenant: tenant, Method: method})
		return release, err == nil && d.Allowed
	}
}

func stated(t *testing.T, sc overload.Scenario) overload.Admit {
	return gate(newLimiter(t, config(int64(sc.Workers))))
}

func auto(t *testing.T, _ overload.Scenario) overload.Admit {
	return gate(newLimiter(t, config(policy.Auto)))
}
