package upgrade_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestAReleasedNodeLeavesACapAlone(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		server := redistest.Start(t)
		_, shared := openOverrides(t, server)
		capped := policy.Override{Tenant: "acme", Concurrency: 4, Reason: "backfill", Until: time.Now().Add(time.Hour)}
		require.NoError(t, shared.SetOverride(t.Context(), capped))
		require.NoError(t, shared.SetOverride(t.Context(), override("globex", 0)))

		old := startOld(t, r, server)
		assert.Empty(t, old.ask(request{Op: "health"}).Err)
		assert.False(t, old.ask(request{Op: "clear", Tenant: "acme"}).Found, "it takes the cap for no budget")
		assert.True(t, old.ask(request{Op: "clear", Tenant: "globex"}).Found)
		old.stop()

		policies, _ := openOverrides(t, server)
		assertOverrides(t, policies, capped)
		assert.Equal(t, capped.Concurrency, policies.Overrides()[0].Concurrency)
	})
}
