package upgrade_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

func TestQuotasDebtsAndRuleOverridesOpen(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		if !r.hasQuotas() {
			t.Skip("the release has no quotas")
		}
		server, path := redistest.Start(t), filepath.Join(t.TempDir(), "usage")
		require.NoError(t, run(".", r.program("quotas"), server.Addr, path))

		// testdata/quotas used 1,150 units of each. The anchor keeps the end of the year far off.
		const limit, remaining = 2000, int64(850)
		rolling := budget{t: t, group: "acme", counter: store.Counter{Name: "tokens", Limit: limit, Window: time.Hour}}
		quota := budget{t: t, group: "acme", counter: store.Counter{
			Name: "yearly", Limit: limit, Window: 365 * 24 * time.Hour, Kind: store.Periodic, Period: store.Year,
			Calendar: &store.Calendar{Anchor: time.Now().AddDate(0, 0, -100)},
		}}

		shared := newStore(t, server)
		rolling.has(shared, remaining)
		assert.Equal(t, remaining-1, quota.take(shared, 1).Remaining)

		file, err := filestore.Open(path)
		require.NoError(t, err)
		assert.Equal(t, remaining-1, quota.take(file, 1).Remaining)
		require.NoError(t, file.Close())

		policies, _ := openOverrides(t, server)
		budgets := map[[2]string]policy.Budget{}
		for _, o := range policies.Overrides() {
			budgets[[2]string{o.Rule, o.Key}] = o.Budget
		}
		assert.Equal(t, map[[2]string]policy.Budget{
			{"", ""}:                    policy.Unlimited(),
			{eachUser.Name, ""}:         policy.Budget{}.WithWindow(time.Minute),
			{eachUser.Name, "user=ann"}: policy.Budget{}.WithLimit(0),
		}, budgets)
	})
}
