package policy_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

func newMemory(t *testing.T) *store.Memory {
	memory, err := store.NewMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, memory.Close()) })
	return memory
}

func TestWhatIsRecordedIsInherited(t *testing.T) {
	const yaml = `
default:
  limit: 1000
  period: month
  rules:
    - {name: exports, methods: [/a.B/Export], limit: 5, period: day, standalone: true}
plans:
  free: {unlimited: true}
tenants:
  limited: {}
  plan: {plan: free}
  rule: {rules: [{name: exports, unlimited: true}]}
  named: {plan: free, rules: [{name: exports, methods: [/a.B/Export], unlimited: true, standalone: true}]}
  own: {unlimited: true, period: week}
  rolling: {window: 1m, rules: [{name: exports, disabled: true}]}
  lifted: {plan: free}`
	both := []string{"exports day 1", "main month 2"}
	for tenant, want := range map[string][]string{
		"limited": both, "plan": both, "rule": both, "named": both, "lifted": both,
		"own":     {"exports day 1", "main week 2"},
		"rolling": nil,
	} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, yaml, tenantlimit.WithStore(newMemory(t)))
			require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "lifted", Budget: policy.Unlimited(), Reason: "test", Until: time.Now().Add(time.Hour)}))
			require.Equal(t, 2, l.Offer(2, tenantlimit.Call{Tenant: tenant, Method: "/a.B/Get"}))
			require.Equal(t, 1, l.Offer(1, tenantlimit.Call{Tenant: tenant, Method: "/a.B/Export"}))

			var got []string
			for total, err := range l.Totals(t.Context()) {
				require.NoError(t, err)
				got = append(got, fmt.Sprint(total.Rule, " ", total.Period, " ", total.Current.Used))
			}
			assert.Equal(t, want, got, tenant)
		})
	}
}

func TestARuleThatOnlyRecordsTakesNoOverride(t *testing.T) {
	l := harness.New(t, `
default: {limit: 10, window: 1m, rules: [{name: monthly, limit: 5, period: month}]}
tenants: {acme: {unlimited: true}}`)
	o := policy.Override{Tenant: "acme", Rule: "monthly", Budget: policy.PerMinute(1), Reason: "test", Until: time.Now().Add(time.Hour)}
	require.ErrorContains(t, l.Set.SetOverride(o), "not one of the tenant's rules")
	require.NoError(t, l.Set.ReplaceOverrides([]policy.Override{o}))
	assert.Equal(t, 20, l.Offer(20, tenantlimit.Call{Tenant: "acme"}))
}

func TestAChangeThatTheStoreCannotServeIsRefused(t *testing.T) {
	plain := struct{ store.Store }{newMemory(t)}
	l := harness.New(t, `default: {limit: 2, window: 1m}`, tenantlimit.WithStore(plain))
	for yaml, want := range map[string]string{
		`default: {limit: 9, period: day}`:                                                   "the period of budget main needs a store.Ledger",
		`default: {limit: 9, window: 1m, rules: [{name: a, concurrency: 1, fleet: true}]}`:   "the fleet cap of rule a needs a store.Ledger",
		`default: {limit: 9, window: 1m, rules: [{name: a, unit: b, limit: 1, window: 1m}]}`: "the unit of rule a needs a store.Adjuster",
	} {
		config := harness.Parse(t, yaml)
		assert.ErrorContains(t, l.Set.Replace(config), want)
		assert.ErrorContains(t, l.Set.Health().Err, want)
		assert.ErrorContains(t, l.Set.SetTenant("acme", config.Default), want)
	}
	assert.Equal(t, 2, l.Offer(9, tenantlimit.Call{Tenant: "acme"}))

	require.NoError(t, l.Close())
	assert.NoError(t, l.Set.Replace(harness.Parse(t, `default: {limit: 9, period: day}`)), "a closed limiter has no say")
}
