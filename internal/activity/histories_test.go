package activity_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
)

// statedTenants is how many tenants the manual says that a node keeps peaks for.
const statedTenants = 100_000

func budgets(n int) (steps []*compiled.Step) {
	for i := range n {
		steps = append(steps, &compiled.Step{NameHash: uint64(i + 1), Rule: new(compiled.Rule), Limit: 1000})
	}
	return steps
}

var oneBudget = budgets(1)

// arrive has a tenant use so much of each budget. It stays active until it is forgotten.
func arrive(log *activity.Log, id string, steps []*compiled.Step, used int64) *activity.Tenant {
	tenant := log.Track(id, true)
	log.Count(tenant, "", 0, allowed)
	for _, step := range steps {
		tenant.CountUsage(step, used, false)
	}
	return tenant
}

func kept(log *activity.Log) []*activity.Tenant {
	return slices.Collect(log.WithIdle(slices.Values([]*activity.Tenant(nil))))
}

func TestOneOffIDsMakeWayForTenantsWithHigherPeaks(t *testing.T) {
	log := activity.New()
	log.Forget(arrive(log, "nightly job", oneBudget, 500))
	for i := range statedTenants - 1 {
		log.Forget(arrive(log, fmt.Sprint("early-", i), oneBudget, 1))
	}
	assert.True(t, log.PeaksComplete())

	log.Forget(arrive(log, "late", oneBudget, 20))
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range 5000 {
				log.Forget(arrive(log, fmt.Sprint(caller, "-", i), oneBudget, 1))
			}
		})
	}
	callers.Wait()

	assert.False(t, log.PeaksComplete())
	assert.Len(t, kept(log), statedTenants)
	for id, used := range map[string]int64{"nightly job": 500, "late": 20} {
		peaks := log.Idle(id).Peaks()
		require.Len(t, peaks, 1, id)
		assert.Equal(t, used, peaks[0].Used, id)
	}
}

func TestAFloodOfActiveIDsEvictsNoLargerTenant(t *testing.T) {
	slow.Sequential(t)
	log := activity.New()
	regular := arrive(log, "regular", oneBudget, 500)
	var flood []*activity.Tenant
	for i := range 150_000 {
		flood = append(flood, arrive(log, fmt.Sprint(i), oneBudget, 1))
	}
	assert.LessOrEqual(t, len(kept(log)), statedTenants*11/10)

	log.Forget(regular)
	assert.NotNil(t, log.Idle("regular"), "though it is the only one that is idle")

	busy := arrive(log, "busy", oneBudget, 30)
	busy.Enter()
	assert.Empty(t, busy.Peaks(), "there is no room yet")
	assert.EqualValues(t, 1, busy.InFlight(), "its recent activity is still kept")

	for _, tenant := range flood {
		log.Forget(tenant)
	}
	gone, _ := log.Sweep(busy, 70*second)
	require.False(t, gone)
	busy.CountUsage(oneBudget[0], 40, false)
	assert.Len(t, busy.Peaks(), 1, "it has found room without ever falling idle")
	assert.NotNil(t, log.Idle("regular"))
}

func TestTenantsWithManyBudgetsMakeWayToo(t *testing.T) {
	slow.Sequential(t)
	log, steps := activity.New(), budgets(100)
	for i := range 6000 {
		log.Forget(arrive(log, fmt.Sprint(i), steps, 1))
	}
	log.Forget(arrive(log, "late", steps, 20))
	assert.Len(t, log.Idle("late").Peaks(), len(steps))
	assert.Len(t, kept(log), 4000)
}
