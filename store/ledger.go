package store

import (
	"context"
	"iter"
	"time"
)

// A Ledger is an [Adjuster] that counts by the calendar, for each counter that has a
// [Counter.Period]. Such a counter is apart from a rolling one of the same name. To any
// other store, it is a [Fixed] window that opens at its first hit.
//
// A charge belongs to the period in which it is made, and a refund goes to the period that
// was charged. RetryAfter and ResetAfter run to the period's end, even if the counter is empty.
//
// A new Calendar gives no fresh quota. The period under way keeps its end, and the next
// runs to the first of the new boundaries that makes it at least half as long as usual.
// A new Period takes over the usage of the one under way, and sets its end at once.
type Ledger interface {
	Adjuster

	// Totals lists, in any order, each counter that has had a charge in its current
	// period or the last. It does not hold up calls. An error ends the list.
	Totals(ctx context.Context) iter.Seq2[Total, error]
}

// A Total is the usage of one counter in a [Ledger]. A group, name or part of
// over 2,048 bytes may be shortened.
type Total struct {
	_ struct{}

	Group, Name, Part string
	Periods
}

// Periods is a counter's usage in the period under way, and in the one before.
type Periods struct {
	_ struct{}

	// Last is zero if the counter did not exist then.
	Current, Last PeriodUsage
}

// PeriodUsage is what a counter was charged in one period.
type PeriodUsage struct {
	_ struct{}

	Start, End time.Time // the first instant of the period, and of the next
	Used       int64     // which may be above the limit
	Reserved   int64     // by calls that have not settled; no part of Used
}
