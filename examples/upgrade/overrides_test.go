package upgrade_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
)

var eachUser = policy.Rule{Name: "each-user", Per: policy.ByKey, Key: "user", Budget: policy.PerHour(2)}

func (n *oldNode) set(o policy.Override) policy.Override {
	limit, _ := o.Budget.Limit()
	n.ask(request{Op: "set", Tenant: o.Tenant, Limit: limit, Window: o.Budget.Window(), Reason: o.Reason, By: o.By, Until: o.Until})
	return o
}

// openOverrides starts a node of this code, which knows only what Redis holds.
func openOverrides(t *testing.T, server *redistest.Server) (*policy.Set, *redisoverrides.Store) {
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	config := policy.Config{Default: policy.Policy{Budget: policy.PerHour(5), Rules: []policy.Rule{eachUser}}}
	policies, err := policy.NewSet(config, policy.WithLogger(logger))
	require.NoError(t, err)
	shared, err := redisoverrides.New(server.Client(), policies, redisoverrides.WithLogger(logger))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, shared.Close()) })
	return policies, shared
}

func override(tenant string, limit int64) policy.Override {
	return policy.Override{
		Tenant: tenant,
		Budget: policy.Per(limit, 36*time.Hour),
		Reason: `a "quoted" <reason>`,
		By:     "Zoë",
		Until:  time.Now().Add(time.Hour),
	}
}

func assertOverrides(t *testing.T, policies *policy.Set, want ...policy.Override) {
	t.Helper()
	got := policies.Overrides()
	require.Len(t, got, len(want))
	for i, w := range want {
		assert.Equal(t, w.Tenant, got[i].Tenant)
		assert.Equal(t, w.Budget, got[i].Budget)
		assert.Equal(t, w.Reason, got[i].Reason)
		assert.Equal(t, w.By, got[i].By)
		assert.WithinDuration(t, w.Until, got[i].Until, time.Millisecond)
	}
}

func TestOverridesOpenAndCanBeChanged(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		server := redistest.Start(t)
		old := startOld(t, r, server)
		anonymous := old.set(override("", 0))
		old.set(override("acme", 1))
		acme := old.set(override("acme", 1e12))
		odd := old.set(override("s:\xff {}\n", 7))
		cleared := old.set(override("was-cleared", 0))
		require.True(t, old.ask(request{Op: "clear", Tenant: cleared.Tenant}).Found)
		old.stop()

		policies, shared := openOverrides(t, server)
		assertOverrides(t, policies, anonymous, acme, odd)

		found, err := shared.ClearOverride(t.Context(), anonymous.Tenant, "ops")
		require.NoError(t, err)
		assert.True(t, found)
		lowered := override("acme", 3)
		require.NoError(t, shared.SetOverride(t.Context(), lowered))
		require.NoError(t, shared.SetOverride(t.Context(), cleared))
		require.NoError(t, shared.Err())

		restarted, _ := openOverrides(t, server)
		assertOverrides(t, restarted, lowered, odd, cleared)
	})
}
