// Package duration reads and writes durations as Go does, with days added.
package duration

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Day is 24 hours. Windows roll, so they know no calendar.
const Day = 24 * time.Hour

// Parse reads a duration such as 500ms, 90s, 1h30m or 1d12h.
func Parse(s string) (time.Duration, error) {
	if s != "" && strings.Trim(s, "0123456789.") == "" {
		return 0, fmt.Errorf("%.40q has no unit: write it like 500ms, 90s, 1h30m or 1d", s)
	}
	d, ok := parse(s)
	if !ok {
		return 0, fmt.Errorf("%.40q is not a duration: write it like 500ms, 90s, 1h30m or 1d", s)
	}
	return d, nil
}

func parse(s string) (time.Duration, bool) {
	days, rest, found := strings.Cut(s, "d")
	if !found {
		d, err := time.ParseDuration(s)
		return d, err == nil
	}
	if strings.Trim(days, "0123456789.") != "" || strings.ContainsAny(rest, "+-") || rest == "0" {
		return 0, false
	}
	hours, err := time.ParseDuration(days + "h")
	if err != nil || strings.ContainsAny(days, "hms") || hours > math.MaxInt64/24 {
		return 0, false
	}
	if rest == "" {
		return 24 * hours, true
	}
	d, err := time.ParseDuration(rest)
	return 24*hours + d, err == nil && 24*hours+d >= 0
}

// Format writes d without zero parts, in a form that Parse reads.
func Format(d time.Duration) string {
	var days string
	if d >= Day {
		days, d = fmt.Sprintf("%dd", d/Day), d%Day
		if d == 0 {
			return days
		}
	}
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return days + s
}
