package policy

import (
	"fmt"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/store"
)

// checkFields checks what b itself states, and returns the part that is sound.
func (b Budget) checkFields(ps *problems, at *path) Budget {
	if b.IsUnlimited() && (b.has(hasLimit|hasWindow|hasBurst) || b.algorithm != "") {
		ps.add(at.to("unlimited"), "cannot be combined with limit, window, burst or algorithm")
		b.fields &^= isUnlimited
	}
	if b.limit < 0 || b.limit > store.MaxLimit {
		ps.add(at.to("limit"), "%d is out of range: limits run from 0 to 10^12", b.limit)
		b.limit, b.fields = 0, b.fields&^hasLimit
	}
	if b.has(hasWindow) && (b.window < time.Millisecond || b.window > store.MaxWindow) {
		ps.add(at.to("window"), "%s is out of range: windows run from 1ms to 366d", duration.Format(b.window))
		b.window, b.fields = 0, b.fields&^hasWindow
	}
	if b.has(hasBurst) && (b.burst < 1 || b.burst > store.MaxLimit) {
		ps.add(at.to("burst"), "%d is out of range: a burst runs from 1 to the limit", b.burst)
		b.burst, b.fields = 0, b.fields&^hasBurst
	}
	if _, known := compiled.Algorithm(string(b.algorithm)); !known {
		ps.add(at.to("algorithm"), "%.40q is unknown: use sliding, exact or fixed", b.algorithm)
		b.algorithm = ""
	}
	if problem := b.periodProblem(); problem != "" {
		ps.add(at.to("period"), "%s", problem)
		b.period, b.fields = "", b.fields&^hasPeriod
	}
	return b
}

func (b Budget) periodProblem() string {
	switch period, _ := compiled.Period(string(b.period)); {
	case !b.has(hasPeriod):
	case period == 0:
		return fmt.Sprintf("%.40q is unknown: use hour, day, week, month or year", b.period)
	case b.has(hasWindow):
		return "cannot be combined with window: a period follows the calendar, and a window rolls"
	case b.algorithm != "":
		return "cannot be combined with algorithm: a period is always counted exactly"
	}
	return ""
}

// checkWhole checks a budget of sound fields that has nothing left to inherit.
func (b Budget) checkWhole(ps *problems, at *path) (ok bool) {
	switch {
	case b.IsUnlimited(), b.blocks() && !b.has(hasBurst):
		return true
	case !b.has(hasLimit):
		ps.add(at, "has no limit, and inherits none")
	case !b.has(hasSpan) && !b.blocks():
		ps.add(at, "has no window or period, and inherits none")
	case b.burst > b.limit:
		ps.add(at.to("burst"), "%d is above the limit of %d, which no window may exceed%s", b.burst, b.limit, b.equivalent())
	case b.burst > 0 && compiled.BurstWindow(b.limit, b.counter(store.Counter{}).Window, b.burst) < time.Microsecond:
		ps.add(at.to("burst"), "%d is too small for %v: its window would be under a microsecond", b.burst, b)
	case b.algorithm == Exact && b.period == "" && b.limit > store.MaxExactLimit:
		ps.add(at.to("limit"), "%d is too high for the exact algorithm, which counts up to 10,000: use sliding", b.limit)
	default:
		return true
	}
	return false
}

// equivalent suggests the budget that has b's rate and b's burst as its limit.
func (b Budget) equivalent() string {
	window := float64(b.window) * float64(b.burst) / float64(b.limit)
	if b.limit == 0 || b.period != "" || window > float64(store.MaxWindow) {
		return ""
	}
	return fmt.Sprintf(": for the same rate, use limit %d and window %s",
		b.burst, duration.Format(time.Duration(window).Round(time.Millisecond)))
}
