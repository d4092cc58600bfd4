package policy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/policy"
)

func TestBudgetString(t *testing.T) {
	for want, b := range map[string]policy.Budget{
		"5 per 1s": policy.PerSecond(5), "600 per 1m": policy.PerMinute(600), "3 per 1h": policy.PerHour(3), "9 per 1d": policy.PerDay(9),
		"unlimited": policy.Unlimited(), "blocked": policy.PerHour(0), "inherited": {},
		"7 per inherited window": policy.Budget{}.WithLimit(7), "inherited limit per 1m": policy.Budget{}.WithWindow(time.Minute),
	} {
		assert.Equal(t, want, b.String())
	}
}

func TestBudgetBounds(t *testing.T) {
	const year = 366 * 24 * time.Hour
	for _, b := range []policy.Budget{
		policy.Per(1e12, year), policy.Per(1e12, year).WithBurst(1e12 - 1), policy.Per(1, time.Millisecond), policy.Budget{}.WithLimit(0),
		policy.Unlimited(), policy.PerMinute(5).WithBurst(5), policy.PerMinute(10_000).WithAlgorithm(policy.Exact),
	} {
		assert.NoError(t, b.Validate(), b)
	}
	for want, b := range map[string]policy.Budget{
		"has no limit":                   {},
		"has no window":                  policy.Budget{}.WithLimit(5),
		"limit: -1 is out of range":      policy.PerMinute(-1),
		"1000000000001 is out of range":  policy.PerMinute(1e12 + 1),
		"window: 0s is out of range":     policy.Per(1, 0),
		"window: 999µs is out of range":  policy.Per(1, 999*time.Microsecond),
		"window: 366d1s is out of range": policy.Per(1, year+time.Second),
		"burst: 0 is out of range":       policy.PerMinute(5).WithBurst(0),
		"use limit 50 and window 5s":     policy.PerSecond(10).WithBurst(50),
		"above the limit of 1":           policy.Per(1, year).WithBurst(1e12),
		"under a microsecond":            policy.PerSecond(1e9).WithBurst(1),
		"too high for the exact":         policy.PerMinute(10_001).WithAlgorithm(policy.Exact),
		`"leaky" is unknown`:             policy.PerMinute(1).WithAlgorithm("leaky"),
		"cannot be combined":             policy.Unlimited().WithLimit(1),
	} {
		assert.ErrorContains(t, b.Validate(), want)
	}
}
