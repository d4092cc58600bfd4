package policy_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

const withRules = `
default:
  limit: 100
  period: year
  rules:
    - {name: each-user, per: key, key: user, limit: 2, window: 1h}
    - {name: exports, methods: /a.B/Export, limit: 1, window: 1h, standalone: true}
plans:
  pro: {rules: [{name: daily, limit: 3, window: 1d}]}
`

func ruleOverride(rule, key string, b policy.Budget) policy.Override {
	return policy.Override{Tenant: "acme", Rule: rule, Key: key, Budget: b, Reason: "a ticket", Until: time.Now().Add(time.Hour)}
}

func onlyLimit(n int64) policy.Budget { return policy.Budget{}.WithLimit(n) }

func callBy(user, method string) tenantlimit.Call {
	c := tenantlimit.Call{Tenant: "acme", Method: method}
	c.SetKey("user", user)
	return c
}

func TestTheNarrowestOverrideWins(t *testing.T) {
	l := harness.New(t, withRules)
	require.NoError(t, l.Set.SetOverride(ruleOverride("each-user", "user=mallory", onlyLimit(0))))
	require.NoError(t, l.Set.SetOverride(ruleOverride("each-user", "user=ann", onlyLimit(7))))
	assert.Equal(t, 2, l.Offer(9, callBy("bob", "")))
	require.NoError(t, l.Set.SetOverride(ruleOverride("each-user", "", onlyLimit(3))))
	assert.Equal(t, 1, l.Offer(9, callBy("bob", "")))
	assert.Equal(t, 7, l.Offer(9, callBy("ann", "")))

	require.NoError(t, l.Set.SetOverride(ruleOverride("", "", policy.Unlimited())))
	assert.Equal(t, tenantlimit.ReasonBlocked, l.Decide(callBy("mallory", "")).Reason)
	assert.True(t, l.Set.ClearOverride("acme", ""))
	assert.Len(t, l.Set.Overrides(), 3)
	assert.True(t, l.Set.ClearOverride("acme", "", policy.Target{Rule: "each-user", Key: "user=mallory"}))
	assert.Equal(t, 3, l.Offer(9, callBy("mallory", "")))
}

func TestARulesOverrideDoesNotLiftABlock(t *testing.T) {
	l := harness.New(t, withRules)
	require.NoError(t, l.Set.SetOverride(ruleOverride("exports", "", onlyLimit(5))))
	require.NoError(t, l.Set.SetOverride(ruleOverride("", "", onlyLimit(0))))
	assert.Equal(t, tenantlimit.ReasonBlocked, l.Decide(callBy("ann", "/a.B/Export")).Reason)
}

func TestAnOverrideMayNameARuleOfTheCallsPlan(t *testing.T) {
	l := harness.New(t, withRules)
	require.NoError(t, l.Set.SetOverride(ruleOverride("daily", "", onlyLimit(1))))
	assert.Equal(t, 1, l.Offer(9, tenantlimit.Call{Tenant: "acme", Plan: "pro"}))
	assert.Equal(t, 2, l.Offer(9, callBy("ann", "")))
}

func TestAKeysValueReachesNoLog(t *testing.T) {
	var log harness.Log
	set, err := policy.NewSet(harness.Parse(t, withRules), policy.WithLogger(log.Logger()))
	require.NoError(t, err)
	require.NoError(t, set.SetOverride(ruleOverride("each-user", "user=secret", onlyLimit(0))))
	require.True(t, set.ClearOverride("acme", "", policy.Target{Rule: "each-user", Key: "user=secret"}))
	assert.Len(t, log.Lines("rule=each-user key=user "), 2)
	assert.Empty(t, log.Lines("secret"))
}

func TestMistakesInARulesOverride(t *testing.T) {
	l := harness.New(t, withRules)
	for want, o := range map[string]policy.Override{
		`rule: "monthly" is not one of the tenant's rules`: ruleOverride("monthly", "", onlyLimit(1)),
		`rule: is missing`:                        ruleOverride("", "user=ann", onlyLimit(1)),
		`key: must be a name and a value`:         ruleOverride("each-user", "ann", onlyLimit(1)),
		`key: rule each-user has no key named`:    ruleOverride("each-user", "team=a", onlyLimit(1)),
		`key: rule exports has no key named`:      ruleOverride("exports", "user=ann", onlyLimit(1)),
		`window: cannot be set, because the budg`: ruleOverride("", "", policy.PerMinute(1)),
		`not a burst, a period or an algorithm`:   ruleOverride("", "", policy.PerPeriod(1, policy.Day)),
	} {
		assert.ErrorContains(t, l.Set.SetOverride(o), want)
	}
}

func TestChangingOneKeyCostsTheSameAmongManyOverrides(t *testing.T) {
	allocations := func(others int) float64 {
		l := harness.New(t, withRules)
		for i := range others {
			require.NoError(t, l.Set.SetOverride(ruleOverride("each-user", "user="+strconv.Itoa(i), onlyLimit(5))))
		}
		return testing.AllocsPerRun(20, func() {
			require.NoError(t, l.Set.SetOverride(ruleOverride("each-user", "user=ann", onlyLimit(0))))
			require.False(t, l.Decide(callBy("ann", "")).Allowed)
		})
	}
	assert.Less(t, allocations(3000), 1.5*allocations(300))
}
