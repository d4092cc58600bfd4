package activity_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/decision"
)

const second = int64(time.Second)

var allowed = &decision.Decision{Allowed: true, Outcome: decision.Allowed}

func TestRecentIsTheCurrentBucketAndSixBefore(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	log := activity.New()
	tenant := log.Track("acme", true)
	var calls []int64
	now := int64(1)
	for range 2000 {
		now += random.Int64N(second << random.IntN(8))
		if random.IntN(3) > 0 {
			log.Count(tenant, "", now, allowed)
			calls = append(calls, now)
		}
		var want int64
		for _, at := range calls {
			if now/(10*second)-at/(10*second) <= 6 {
				want++
			}
		}
		require.Equal(t, want, tenant.Recent(now).Calls)
	}
}

func TestNoCallIsLostAsBucketsTurn(t *testing.T) {
	log := activity.New()
	tenant := log.Track("acme", true)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for now := range int64(60_000) {
				log.Count(tenant, "", now*second/1000, allowed)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 240_000, tenant.Recent(60*second).Calls)
}

func TestAnIdleTenantFreesItsRoom(t *testing.T) {
	log := activity.New()
	assert.Nil(t, log.Track(strings.Repeat("x", 513), false))
	tenant := log.Track("acme", true)
	log.Count(tenant, "pro", 5*second, allowed)
	for log.Track("other", true) != nil {
		continue
	}
	log.Forget(log.Track("refused", false))

	gone, again := log.Sweep(tenant, 69*second)
	require.False(t, gone)
	assert.Equal(t, "pro", tenant.Plan(69*second))
	assert.Empty(t, tenant.Plan(again))
	for range 2 {
		gone, _ = log.Sweep(tenant, again)
		require.True(t, gone)
	}
	assert.NotNil(t, log.Track("next", true))
	assert.Nil(t, log.Track("one too many", true))
}

func TestIdleQuotaNamesMakeWay(t *testing.T) {
	log := activity.New()
	refuse := func(name string, now int64) {
		log.CountQuota(now, &decision.Decision{Outcome: decision.Denied, Reason: decision.Rate, Rule: name})
	}
	for i := range 130 {
		refuse(fmt.Sprint("q", i), second)
	}
	refusals, rest := log.Quotas(second)
	assert.Len(t, refusals, 100)
	assert.EqualValues(t, 30, rest.Refused)

	refuse("late", 80*second)
	refusals, rest = log.Quotas(80 * second)
	assert.Equal(t, map[string]activity.Recent{"late": {Calls: 1, Refused: 1}}, refusals)
	assert.Zero(t, rest)
}

func TestShadowListsACallOnceUnderEachRule(t *testing.T) {
	d := *allowed
	for _, rule := range []string{"a", "b", "a", "c", "b"} {
		d.Merge(&decision.Answer{Standing: decision.Standing{Reason: decision.Rate}, Rule: rule, Shadow: true})
	}
	log := activity.New()
	log.Shadow().Count("acme", &d)

	calls := map[string]int64{}
	for _, e := range log.Shadow().Entries() {
		calls[e.Tenant+" "+e.Rule] = e.Calls
	}
	assert.Equal(t, map[string]int64{"acme a": 1, "acme b": 1, "acme c": 1}, calls)
}
