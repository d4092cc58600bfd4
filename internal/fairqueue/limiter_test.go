package fairqueue_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

func TestALimiterServesQuietTenantsBesideLockedRows(t *testing.T) {
	const seed = 1
	sc := overload.Locked()
	for _, capacity := range []string{"concurrency: 16", "concurrency: auto, max: 16"} {
		result := overload.PlayBlocking(t, sc, seed, func(t *testing.T, _ overload.Scenario) overload.Admit {
			l := harness.New(t, fmt.Sprintf("default: {limit: 1000000, window: 1m}\ncapacity: {%s}", capacity))
			return func(ctx context.Context, tenant, method string) (func(), bool) {
				d, release, _ := l.Admit(ctx, tenantlimit.Call{Tenant: tenant, Method: method})
				return release, d.Allowed
			}
		})
		assert.GreaterOrEqual(t, overload.Judge(sc, seed, result).Served, 0.99, capacity)
	}
}
