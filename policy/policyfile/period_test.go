package policyfile_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/review"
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
		"zone: America/NewYork":              `f:6: tenants.acme.zone: "America/NewYork" is unknown: use a name from the IANA time zone database`,
		"zone: utc":                          `"utc" is unknown: write UTC,`,
		"zone: america/new_york":             "is unknown: write America/New_York,",
		"zone: America/New York":             "is unknown: write America/New_York,",
		"zone: etc/utc":                      "is unknown: write Etc/UTC,",
		"window: month":                      `f:6: window: "month" is not a duration: write "period: month" to follow the calendar, or "window: 30d"`,
		"window: 1mo":                        `write "period: month"`,
		"window: Daily":                      `write "period: day" to follow the calendar, or "window: 1d"`,
		"anchor: 2025-01-311":                "is not a date",
		"anchor: 2025-01-31T00:00:00.001Z":   "has a time of day or an offset",
		"anchor: 2025-01-31T00:00:00+09:00":  "has a time of day or an offset",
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
		if zone, ok := strings.CutPrefix(keys, "zone: "); ok && zone != "Local" && hasZone(zone) {
			continue // This file system ignores case.
		}
		_, err := policyfile.Parse("f", []byte(monthly+keys))
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "\n", "one mistake has one message")
		}
	}
}

func TestACalendarLoadsAsToolsWriteIt(t *testing.T) {
	for _, keys := range []string{
		"anchor: 2025-01-31",
		`anchor: "2025-01-31"`,
		"anchor: 2025-01-31T00:00:00Z",
		"anchor: 2025-01-31T00:00:00.000Z",        // JavaScript
		"anchor: 2025-01-31 00:00:00",             // Python
		"anchor: 2025-01-31 00:00:00+00:00",       // Python, with a zone
		"anchor: 2025-01-31 00:00:00.000000000 Z", // Ruby
		"anchor: 2025-01-31T00:00:00.0000000",     // .NET
		"anchor: 2025-01-31T00:00Z",               // Java
		"anchor: 2025-01-31 00:00:00 +0000 UTC",   // a Go template
	} {
		c, err := policyfile.Parse("f", []byte(monthly+keys))
		require.NoError(t, err)
		assert.Equal(t, policy.PerPeriod(5, policy.Month), c.Default.Budget)
		assert.Equal(t, "5 per month", c.Default.Budget.String())

		set, err := policy.NewSet(c)
		require.NoError(t, err)
		_, anchor := review.CalendarOf(set, "acme", "")
		assert.Equal(t, "2025-01-31", anchor, keys)
	}
}

func hasZone(name string) bool {
	_, err := time.LoadLocation(name)
	return err == nil
}

func TestAMisleadingZoneLoadsWithAWarning(t *testing.T) {
	for zone, want := range map[string]string{
		"EST":        `:6: warning: tenants.acme.zone: "EST" has no daylight saving time`,
		"CET":        "moves an hour in summer",
		"Etc/GMT+2":  "is UTC-2,",
		"Etc/GMT-10": "is UTC+10,",
		"localtime":  "nodes may disagree",
	} {
		t.Run(zone, func(t *testing.T) {
			if !hasZone(zone) {
				t.Skip("this machine's database lacks the zone")
			}
			all := warnings(t, monthly+"zone: "+zone)
			require.Len(t, all, 1)
			assert.Contains(t, all[0], want)
		})
	}
	for _, zone := range []string{"UTC", "Etc/UTC", "Etc/GMT+0", "America/New_York"} {
		assert.Empty(t, warnings(t, monthly+"zone: "+zone))
	}
}
