package policyfile_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

const monthly = "default:\n  limit: 5\n  period: Month\ntenants:\n  acme:\n    "

func TestAMistakeInACalendarHasItsLine(t *testing.T) {
	for keys, want := range map[string]string{
		"period: monthly":                    `f:6: tenants.acme.period: "monthly" is unknown: use hour, day, week, month or year`,
		"window: 1d\n    period: day":        "f:7: tenants.acme.period: cannot be combined with window",
		"period: day\n    algorithm: exact":  "f:6: tenants.acme.period: cannot be combined with algorithm",
		"window: 1d\n    unlimited: true":    "f:7: tenants.acme.unlimited: cannot be combined with limit, window, burst",
		"zone: America/NewYork":              `f:6: tenants.acme.zone: "America/NewYork" is unknown: write it like America/New_York or UTC. If it is right, this machine has no zone database`,
		"zone: ../../etc/passwd":             "f:6: tenants.acme.zone:",
		"zone: +02:00":                       "f:6: tenants.acme.zone:",
		"zone: Local":                        "f:6: tenants.acme.zone: cannot be Local",
		"zone:":                              "f:6: zone: has no value",
		"anchor: 2025-02-30":                 `f:6: tenants.acme.anchor: "2025-02-30" is not a date`,
		"anchor: 01/02/2025":                 `f:6: tenants.acme.anchor: "01/02/2025" is not a date`,
		"anchor: 2025-01-31T09:00:00Z":       "f:6: tenants.acme.anchor:",
		"rules: [{name: r, zone: UTC}]":      "f:6: zone: unknown key",
		"rules: [{name: r, concurrency: 0}]": "f:6: concurrency: must be at least 1",

		"rules: [{name: r, limit: 1, period: day, fleet: true}]": "f:6: tenants.acme.rules.0.fleet: is only for a rule with a concurrency",
	} {
		_, err := policyfile.Parse("f", []byte(monthly+keys))
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "\n", "one mistake has one message")
		}
	}
}

func TestACalendarLoadsAsToolsWriteIt(t *testing.T) {
	for _, keys := range []string{"anchor: 2025-01-31", `anchor: "2025-01-31"`, "anchor: 2025-01-31T00:00:00Z"} {
		c, err := policyfile.Parse("f", []byte(monthly+keys))
		require.NoError(t, err)
		assert.Equal(t, policy.PerPeriod(5, policy.Month), c.Default.Budget)
		assert.Equal(t, "5 per month", c.Default.Budget.String())
	}
}
