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

// statedTenants is how many idle tenants the manual says that a node keeps peaks for.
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

func TestAFloodOfActiveIDsTakesNobodysPeaks(t *testing.T) {
	slow.Sequential(t)
	log := activity.New()
	log.Forget(arrive(log, "idle", oneBudget, 500))
	var flood []*activity.Tenant
	for i := range 150_000 {
		flood = append(flood, arrive(log, fmt.Sprint(i), oneBudget, 1))
	}
	busy := arrive(log, "busy", oneBudget, 30)
	assert.Len(t, busy.Peaks(), 1)
	assert.True(t, log.PeaksComplete())

	for _, tenant := range flood {
		log.Forget(tenant)
	}
	assert.Len(t, kept(log), statedTenants+1)
	assert.NotNil(t, log.Idle("idle"))
	assert.NotNil(t, log.Idle("busy"))
}

func TestCallsCountForMoreThanOtherUnits(t *testing.T) {
	slow.Sequential(t)
	log := activity.New()
	tokens := []*compiled.Step{{NameHash: 9, Rule: &compiled.Rule{Unit: "tokens"}, HasUnit: true}}
	log.Forget(arrive(log, "many calls", oneBudget, 900))
	log.Forget(arrive(log, "many tokens", tokens, 5000))
	unlimited := arrive(log, "many in flight", nil, 0)
	for range 500 {
		unlimited.Enter()
	}
	log.Forget(unlimited)
	for i := range 2 * statedTenants {
		log.Forget(arrive(log, fmt.Sprint(i), tokens, 2000))
	}
	for _, id := range []string{"many calls", "many tokens", "many in flight"} {
		assert.NotNil(t, log.Idle(id), id)
	}
}

func TestATenantThatComesBackIsJudgedByItsNewPeak(t *testing.T) {
	slow.Sequential(t)
	log := activity.New()
	log.Forget(arrive(log, "grown", oneBudget, 1))
	log.Forget(arrive(log, "small", oneBudget, 2))
	grown := arrive(log, "grown", nil, 0)
	for i := range statedTenants {
		log.Forget(arrive(log, fmt.Sprint(i), oneBudget, 3))
	}
	assert.Nil(t, log.Idle("small"))
	grown.CountUsage(oneBudget[0], 4, false)
	log.Forget(grown)
	assert.NotNil(t, log.Idle("grown"))
}

func TestActiveTenantsPeaksAreBounded(t *testing.T) {
	slow.Sequential(t)
	log, steps := activity.New(), budgets(1000)
	var active []*activity.Tenant
	for i := range 800 {
		active = append(active, arrive(log, fmt.Sprint(i), steps, 1))
	}
	assert.True(t, log.PeaksComplete())
	late := arrive(log, "late", oneBudget, 1)
	assert.Empty(t, late.Peaks())
	assert.False(t, log.PeaksComplete())

	for _, tenant := range active {
		log.Forget(tenant)
	}
	late.CountUsage(oneBudget[0], 1, false)
	assert.Len(t, late.Peaks(), 1, "there is room again")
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
