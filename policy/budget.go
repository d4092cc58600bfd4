package policy

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Budget is a limit over a rolling window or a calendar period. What it leaves out is
// inherited, so the zero value inherits everything and Budget{}.WithLimit(100)
// keeps the inherited window.
//
// Limits run from 0, which blocks, to 10^12. Windows run from a millisecond to
// 366 days.
type Budget struct {
	limit, burst int64
	window       time.Duration
	algorithm    Algorithm
	period       Period
	fields       field
}

// A field is a set of the things that a Budget can state.
type field uint8

const (
	hasLimit field = 1 << iota
	hasWindow
	hasPeriod
	hasBurst
	isUnlimited

	hasSpan = hasWindow | hasPeriod
)

// An Algorithm says how a window is counted. The empty one is inherited.
type Algorithm string

const (
	// Sliding is the default. It never admits more than the limit in any window, and
	// refuses only within 1% of it.
	Sliding Algorithm = "sliding"
	// Exact remembers every hit. It is for limits up to 10,000.
	Exact Algorithm = "exact"
	// Fixed opens a window at the first hit and resets it whole, so up to twice
	// the limit can pass across its edge.
	Fixed Algorithm = "fixed"
)

// A Period is a unit of the calendar. [Policy.Zone] and [Policy.Anchor] say where each begins.
type Period string

// The periods.
const (
	Hour  Period = "hour"
	Day   Period = "day"
	Week  Period = "week"
	Month Period = "month"
	Year  Period = "year"
)

// Per returns a budget of limit units in any window of the given length.
func Per(limit int64, window time.Duration) Budget {
	return Budget{}.WithLimit(limit).WithWindow(window)
}

// PerSecond is Per(limit, time.Second).
func PerSecond(limit int64) Budget { return Per(limit, time.Second) }

// PerMinute is Per(limit, time.Minute).
func PerMinute(limit int64) Budget { return Per(limit, time.Minute) }

// PerHour is Per(limit, time.Hour).
func PerHour(limit int64) Budget { return Per(limit, time.Hour) }

// PerDay is Per(limit, 24*time.Hour). The window rolls: it does not reset at midnight.
func PerDay(limit int64) Budget { return Per(limit, duration.Day) }

// PerPeriod returns a budget of limit units in each period of the calendar.
func PerPeriod(limit int64, p Period) Budget { return Budget{}.WithLimit(limit).WithPeriod(p) }

// Unlimited returns a budget that admits everything. In a [Policy] it also
// drops all the limits that the policy would inherit. Usage goes on being recorded by any
// period that is inherited, or that [Budget.WithPeriod] gives.
func Unlimited() Budget { return Budget{fields: isUnlimited} }

// WithLimit returns b with its limit set.
func (b Budget) WithLimit(limit int64) Budget {
	b.limit, b.fields = limit, b.fields|hasLimit
	return b
}

// WithWindow returns b with its window set.
func (b Budget) WithWindow(window time.Duration) Budget {
	b.window, b.fields = window, b.fields|hasWindow
	return b
}

// WithPeriod returns b with its period set. A budget has a window or a period, not both.
func (b Budget) WithPeriod(p Period) Budget {
	b.period, b.fields = p, b.fields|hasPeriod
	return b
}

// WithBurst returns b with a second, shorter window that admits burst units at
// the same average rate: 600 a minute with a burst of 50 is also 50 in any 5
// seconds. A budget that sets its limit or window inherits no burst.
func (b Budget) WithBurst(burst int64) Budget {
	b.burst, b.fields = burst, b.fields|hasBurst
	return b
}

// WithAlgorithm returns b with its algorithm set.
func (b Budget) WithAlgorithm(a Algorithm) Budget {
	b.algorithm = a
	return b
}

// Limit returns the limit, and whether b sets one.
func (b Budget) Limit() (limit int64, ok bool) { return b.limit, b.has(hasLimit) }

// Window returns the window, or zero if b sets none.
func (b Budget) Window() time.Duration { return b.window }

// Period returns the period, or "" if b sets none.
func (b Budget) Period() Period { return b.period }

// Burst returns the burst, or zero if b sets none.
func (b Budget) Burst() int64 { return b.burst }

// Algorithm returns the algorithm, or "" if b sets none.
func (b Budget) Algorithm() Algorithm { return b.algorithm }

// IsUnlimited reports whether b is [Unlimited].
func (b Budget) IsUnlimited() bool { return b.has(isUnlimited) }

// String describes the limit and window, as in "600 per 1m".
func (b Budget) String() string {
	span := cmp.Or(string(b.period), duration.Format(b.window))
	switch {
	case b.IsUnlimited():
		return "unlimited"
	case b.blocks():
		return "blocked"
	case b.has(hasLimit) && b.has(hasSpan):
		return fmt.Sprintf("%d per %s", b.limit, span)
	case b.has(hasLimit):
		return fmt.Sprintf("%d per inherited window", b.limit)
	case b.has(hasSpan):
		return "inherited limit per " + span
	}
	return "inherited"
}

// Validate reports whether b can be used as it is, with nothing inherited.
func (b Budget) Validate() error {
	var ps problems
	if b.checkFields(&ps, nil) == b {
		b.checkWhole(&ps, nil)
	}
	return ps.err()
}

func (b Budget) has(f field) bool { return b.fields&f != 0 }
func (b Budget) blocks() bool     { return b.has(hasLimit) && b.limit == 0 }

// over returns b with what it leaves out taken from parent.
func (b Budget) over(parent Budget) Budget {
	switch {
	case b == Budget{}:
		return parent
	case b.IsUnlimited(), parent.IsUnlimited():
		return b
	}
	if !b.has(hasLimit | hasSpan | hasBurst) {
		b.burst, b.fields = parent.burst, parent.fields&hasBurst
	}
	if !b.has(hasLimit) {
		b.limit = parent.limit
	}
	if !b.has(hasSpan) {
		b.window, b.period = parent.window, parent.period
		b.fields |= parent.fields & hasSpan
	}
	if b.algorithm == "" {
		b.algorithm = parent.algorithm
	}
	b.fields |= parent.fields & hasLimit
	return b
}

// counter completes c with b, which is whole.
func (b Budget) counter(c store.Counter) store.Counter {
	c.Limit = b.limit
	return compiled.WithSpan(c, b.window, string(b.algorithm), string(b.period))
}
