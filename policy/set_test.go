package policy_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

// budgets lists what governs a call, as "rule limit/window".
func budgets(t *testing.T, l *harness.Limiter, c tenantlimit.Call) (all []string) {
	usage, err := l.Usage(t.Context(), c)
	require.NoError(t, err)
	for _, u := range usage.Budgets {
		if !u.Unlimited {
			all = append(all, fmt.Sprintf("%s %d/%s", u.Rule, u.Limit, duration.Format(u.Window)))
		}
	}
	return all
}

func TestAnOmittedFieldIsInherited(t *testing.T) {
	l := harness.New(t, `
default: {limit: 600, window: 1m, burst: 50}
anonymous: {limit: 60}
tenants:
  listed:
  window: {window: 1h}
  limit: {limit: 100}
  burst: {burst: 100}
  free: {unlimited: true}`)
	for tenant, want := range map[string][]string{
		"other":  {"main 600/1m", "burst 50/5s"},
		"listed": {"main 600/1m", "burst 50/5s"},
		"":       {"main 60/1m"},
		"window": {"main 600/1h"},
		"limit":  {"main 100/1m"},
		"burst":  {"main 600/1m", "burst 100/10s"},
		"free":   nil,
	} {
		assert.Equal(t, want, budgets(t, l, tenantlimit.Call{Tenant: tenant}), tenant)
	}
}

func TestAnonymousIsNeverUnlimitedByInheritance(t *testing.T) {
	c := policy.Config{Default: policy.Policy{Budget: policy.Unlimited()}}
	require.ErrorContains(t, c.Validate(), "anonymous")
	c.Anonymous.Budget = policy.Unlimited()
	require.NoError(t, c.Validate())
}

func TestABadPolicyChangesNothing(t *testing.T) {
	l := harness.New(t, `default: {limit: 5, window: 1m}`)
	err := l.Set.Replace(policy.Config{
		Default: policy.Policy{Budget: policy.PerMinute(9)},
		Tenants: map[string]policy.Policy{"acme": {Budget: policy.PerMinute(-1)}},
	})
	e, ok := errors.AsType[*policy.FieldError](err)
	require.True(t, ok)
	assert.Equal(t, []string{"tenants", "acme", "limit"}, e.Path)
	assert.Equal(t, []string{"main 5/1m"}, budgets(t, l, tenantlimit.Call{Tenant: "other"}))
	assert.Equal(t, err, l.Set.Health().Err)

	l.Replace(`default: {limit: 6, window: 1m}`)
	assert.NoError(t, l.Set.Health().Err)
}
