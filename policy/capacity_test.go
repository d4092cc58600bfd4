package policy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestAWeightIsInherited(t *testing.T) {
	l := harness.New(t, `
default: {limit: 600, window: 1m, weight: 2}
capacity: {concurrency: 8}
plans:
  pro: {weight: 4}
  basic: {limit: 60}
tenants:
  planned: {plan: pro}
  changed: {plan: pro, limit: 5}
  own: {plan: pro, weight: 9}
  free: {plan: pro, unlimited: true}
  basic: {plan: basic}`)
	weightOf := func(c tenantlimit.Call) int64 {
		_, release, err := l.Admit(t.Context(), c)
		require.NoError(t, err)
		defer release()
		return l.CapacityStatus().Holders[0].Weight
	}
	for tenant, want := range map[string]int64{"other": 2, "": 2, "planned": 4, "changed": 4, "own": 9, "free": 4, "basic": 2} {
		assert.Equal(t, want, weightOf(tenantlimit.Call{Tenant: tenant}), tenant)
	}
	assert.EqualValues(t, 4, weightOf(tenantlimit.Call{Tenant: "other", Plan: "pro"}))

	l.Replace("default: {limit: 600, window: 1m}\ncapacity: {concurrency: 8}")
	assert.EqualValues(t, 1, weightOf(tenantlimit.Call{Tenant: "own"}))
}

func TestABadCapacityInCodeChangesNothing(t *testing.T) {
	l := harness.New(t, "default: {limit: 600, window: 1m}\ncapacity: {concurrency: 8}")
	for want, capacity := range map[string]policy.Capacity{
		"capacity.concurrency: is missing":              {Shadow: true},
		"capacity.concurrency: -2 is out of range":      {Concurrency: -2},
		"capacity.concurrency: 1000001 is out of range": {Concurrency: 1_000_001},
		"capacity.max: is only for":                     {Concurrency: 4, Max: 9},
		"capacity.max: -1 is out of range":              {Concurrency: policy.Auto, Max: -1},
		"capacity.wait: -1s is out of range":            {Concurrency: 4, Wait: new(-time.Second)},
		`capacity.streams.0: "Export" is not a method`:  {Concurrency: 4, Streams: []string{"Export"}},
	} {
		c := harness.Parse(t, "default: {limit: 1, window: 1m}")
		c.Capacity = capacity
		require.ErrorContains(t, l.Set.Replace(c), want)
		assert.Equal(t, 8, l.CapacityStatus().Places)
	}

	c := harness.Parse(t, "default: {limit: 1, window: 1m}")
	c.Default.Weight = -1
	require.ErrorContains(t, l.Set.Replace(c), "default.weight: -1 is out of range")
	assert.Equal(t, 8, l.CapacityStatus().Places)
}
