package store

import (
	"context"
	"errors"
	"iter"
	"time"
)

// LeaseTime is how long a [Lease] lasts after it was taken or last renewed.
const LeaseTime = 12 * time.Second

// LeaseWait is the RetryAfter of a call that is refused only because leases take up the room. It is a fixed
// guess, since nobody knows when the calls that hold them will end.
const LeaseWait = time.Second

var (
	// ErrIncomplete is wrapped by the error that follows a list of rows when some of their usage is known to be lost.
	ErrIncomplete = errors.New("some usage was lost")

	// ErrExpired is wrapped by the error for a month whose rows are too old to be kept.
	ErrExpired = errors.New("the month is too old to be kept")
)

// A Ledger is an [Adjuster] that also takes counters of the kinds [Periodic] and [InFlight], and
// keeps a record of what was served.
//
// The two jobs are separate. A Periodic counter is a quota: it says whether a call may go, and resets, grants
// and leases change it. The record says what was served: only [Ledger.Record] changes it, and it only grows.
//
// Each [Period] of one name and part is a counter of its own. A charge belongs to the [Span] that holds the time
// of [Ledger.Now], and a refund to the span that was charged. RetryAfter and ResetAfter run to the span's end,
// even if the counter is empty. A span keeps its bounds once it has been charged, so a new
// Calendar gives no fresh quota: see [Calendar.Span]. A clock that is wrong for a while opens spans of its own, and
// leaves the others as they were. A reset forgets the usage and the leases of the span under way, and keeps its grants.
type Ledger interface {
	Adjuster

	// Renew brings leases up to date, or ends them. It is safe to repeat. If it fails,
	// the store goes on trying to end those that it was told to end.
	Renew(ctx context.Context, group string, leases []Lease) error

	// Grant adds c.Cost units of room, up to MaxLimit, to the span under way of a Periodic counter.
	Grant(ctx context.Context, group string, c Counter) error

	// Record adds to the record. It returns at once, without I/O.
	Record(served Served)

	// Rows lists the record's rows for one kind of period whose last day is in month, each once and
	// in any order. They include all that this process has given to Record. It does not hold up calls.
	//
	// A list is right, or it ends in an error. If some of the month's usage was lost, Rows yields every row that
	// is left, and then an error that wraps [ErrIncomplete].
	//
	// Rows are kept for 13 months after the month that they belong to. Those of an [Hour], and those with a
	// Part, are kept for 2 months. A clock that is wrong for a while removes none.
	Rows(ctx context.Context, month YearMonth, period Period) iter.Seq2[Row, error]

	// Now returns the time by which the store chooses spans.
	Now() time.Time
}

// A Lease is units that a live call holds in a counter: a reserve in a [Periodic] one, or a place in an
// [InFlight] one. [Store.Take] opens it for a counter that has a [Counter.Lease]. Its units take up room and are
// no part of the usage. It lapses [LeaseTime] after its last renewal, so a node that dies keeps nothing.
//
// If the store is asked to renew a lease that it does not have, it opens the lease, whether or not there is
// room. It adds none of that renewal's Spent to the usage. Ending a lease that the store does not have
// changes no usage.
type Lease struct {
	_ struct{}

	// Counter is the one that was given to Take. Its Cost is ignored.
	Counter Counter
	// Span is the one in Take's result. If it is nil, as after a fault, the store uses the span under way.
	Span *Span

	// Held is what the call holds from now on. It may be zero.
	Held int64
	// Spent is how much of the lease the call has used since it began. The store adds
	// to the usage whatever part of that it has not yet heard of.
	Spent int64
	// Ended says that the call is over, and holds nothing.
	Ended bool
}

// Served is some units that were served under a budget that has a period.
type Served struct {
	_ struct{}

	Group, Name, Part string
	Unit              string // what the units are, such as "calls" or "tokens"
	Units             int64  // 1 to MaxLimit

	Period   Period
	Calendar *Calendar
	// Span is the latest that the budget's counter is known to have, or nil.
	// The units go to Calendar.Span(Period, now, Span).
	Span *Span
}

// A Row is the sum of what was [Served] under one group, name, part and unit in one span.
// A group of over 2,048 bytes, or a part of over 128, may be shortened.
type Row struct {
	_ struct{}

	Group, Name, Part string
	Unit              string // "" for usage that was stored with none
	Span
	Used int64

	// Final says that the span is over, and that every node has sent what it served in it.
	Final bool
	// Incomplete says that the row may be short, because usage is known to have been lost.
	Incomplete bool
}

// Periods is a budget's usage in the period under way, and in the one before.
type Periods struct {
	_ struct{}

	// Last is zero if nothing is known of it.
	Current, Last PeriodUsage
}

// PeriodUsage is a budget's usage in one period.
type PeriodUsage struct {
	_ struct{}

	Start, End time.Time // the first instant of the period, and of the next
	Used       int64     // which may be above the limit

	// These are set for a quota, and not in totals.
	Reserved int64 // held by calls in flight; no part of Used
	Granted  int64 // room beyond the limit

	// These are set in totals, as in a [Row].
	Final, Incomplete bool
}
