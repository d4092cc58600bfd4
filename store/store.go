// Package store counts usage over rolling windows and calendar periods. It defines
// the [Store] contract and implements it in memory.
//
// A store keeps usage only. The limit and the window arrive with each call, so
// a new budget applies at once to the usage already counted. Package storetest
// checks an implementation against the contract.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/memory"
)

// The bounds of a [Counter].
const (
	MaxLimit      = 1_000_000_000_000
	MaxExactLimit = 10_000
	MaxWindow     = 366 * 24 * time.Hour
)

var (
	// ErrFull reports that a store had no room for a new counter. The call's
	// other counters all had room, and were charged.
	ErrFull = memory.ErrFull

	// ErrDegraded is wrapped by a store that fell back to a weaker way of
	// counting. Unlike any other error, it comes with valid results.
	ErrDegraded = errors.New("store: degraded")
)

// A Store decides calls against counters.
//
// A group is the unit of atomicity: the counters of one call belong to one
// group and are distinct. Group, name and part may hold any bytes. The caller
// passes one result for each counter, and a store keeps neither slice after it
// returns. A refusal is a result; only a fault is an error.
//
// Implementations are safe for concurrent use. The interface will not grow:
// further abilities are optional interfaces, such as [Reporter], [Adjuster] and [Ledger].
type Store interface {
	// Take charges every counter, or none if one of them has no room.
	// See [Counter.Shadow] for the exception.
	Take(ctx context.Context, group string, counters []Counter, results []Result) error

	// Peek reports whether each counter has room, and changes nothing.
	Peek(ctx context.Context, group string, counters []Counter, results []Result) error

	// Reset forgets the usage of the counters. It reads only their Name, Part,
	// Kind, Period and Calendar.
	Reset(ctx context.Context, group string, counters []Counter) error
}

// An Algorithm says how hits are gathered into slots. A slot is a count of units with one timestamp. All of
// its units expire together, one window after that timestamp.
type Algorithm uint8

const (
	// Sliding fills a slot until it holds a hundredth of the limit or is a
	// hundredth of the window old, and gives it the timestamp of its last hit.
	Sliding Algorithm = iota
	// Exact gives each hit its own slot.
	Exact
	// Fixed keeps one slot, with the timestamp of its first hit.
	Fixed
)

// A Kind says what a [Counter] counts. Counters of different kinds are separate, even if they have the same
// name.
type Kind uint8

const (
	// Rolling counts the units of the last Window.
	Rolling Kind = iota
	// Periodic counts the units of the calendar's Period. Only a [Ledger] is given one.
	Periodic
	// InFlight counts only the units of leases, and so caps calls in flight. Only a [Ledger] is given one.
	InFlight
)

// A Counter names some usage, and gives the budget to hold it against.
type Counter struct {
	_ struct{}

	// Name and Part identify the counter within its group. Part is for
	// counters that share a name, such as one for each method.
	Name, Part string
	Kind       Kind

	Limit     int64         // 1 to MaxLimit, or to MaxExactLimit for Exact
	Window    time.Duration // a microsecond to MaxWindow; the usual length if Periodic, and LeaseTime if InFlight
	Cost      int64         // 1 to Limit
	Algorithm Algorithm     // only if Rolling

	// Shadow keeps a lack of room in this counter from refusing the call.
	// The counter is charged when the call is admitted and it has room.
	Shadow bool

	// Untrusted marks a counter whose identity a stranger can choose, such as
	// one for each address. A store of bounded size keeps these from crowding
	// out the others.
	Untrusted bool

	// Refundable asks an [Adjuster] for the [Result.Receipt] of a charge.
	Refundable bool

	// Reserve marks a Rolling counter whose charges are made in advance, so that much
	// of its usage may yet be refunded. A store should not rely on an old copy of it.
	Reserve bool

	// These say where a Periodic counter's spans begin. The Calendar may be nil.
	Period   Period
	Calendar *Calendar

	// Lease has Take hold the cost under a [Lease] with this id, and not count it as used. The id is random and
	// not zero. If the counter already has that lease, Take allows the call and changes nothing. Take requires a
	// Lease for an InFlight counter, and accepts one for a Periodic counter. Other methods ignore it.
	Lease uint64
}

// Validate reports whether c is within the bounds that its fields state.
func (c *Counter) Validate() error {
	if c.valid() {
		return nil
	}
	return fmt.Errorf("store: counter %q is out of bounds: limit %d, window %v, cost %d, algorithm %d",
		c.Name, c.Limit, c.Window, c.Cost, c.Algorithm)
}

func (c *Counter) valid() bool {
	return 1 <= c.Cost && c.Cost <= c.Limit && c.Limit <= MaxLimit &&
		c.Kind <= InFlight && c.Period <= Year && (c.Kind == Periodic) == (c.Period != 0) &&
		time.Microsecond <= c.Window && c.Window <= MaxWindow &&
		c.Algorithm <= Fixed && (c.Algorithm != Exact || c.Limit <= MaxExactLimit)
}

// validateAnyCost is Validate for a counter whose cost may be above its limit, up to MaxLimit.
func (c *Counter) validateAnyCost() error {
	within := *c
	if c.Cost <= MaxLimit {
		within.Cost = min(c.Cost, c.Limit)
	}
	return within.Validate()
}

func validateAll(counters []Counter, validate func(*Counter) error) error {
	for i := range counters {
		if err := validate(&counters[i]); err != nil {
			return err
		}
	}
	return nil
}

// A Result is one counter's answer.
type Result struct {
	_ struct{}

	Allowed    bool          // the counter had room for the cost
	Remaining  int64         // units left, after the charge if there was one
	Overdraft  int64         // units beyond the limit, if the store can tell
	RetryAfter time.Duration // until it has room; zero if Allowed
	ResetAfter time.Duration // until it is empty

	// Receipt is set if Take charged a counter that is [Counter.Refundable], and has no Lease.
	Receipt Receipt

	// Span and Granted are set for a Periodic counter. Remaining and Overdraft allow for what was granted.
	Span    *Span
	Granted int64
	// Periods is set by Peek, for a Periodic counter.
	Periods *Periods
}

// A Receipt says where a charge went, in whatever way suits the store that gave
// it. The zero value means that there is nothing to refund.
type Receipt struct {
	_ struct{}

	Generation int64 // tells the counter from earlier ones of the same name
	Stamp      int64 // finds the slot
}

// An Adjuster is a [Store] that can correct usage after the fact. With a store
// that is not one, a limiter cannot take a charge back, nor charge past a limit.
type Adjuster interface {
	// Refund takes each counter's Cost back out of the slot that its receipt
	// names. It does nothing for a receipt that is zero, or whose slot has expired
	// or been reset. It may do nothing if a shorter window has since cut into the
	// slot. A receipt is used at most once, for no more than was charged.
	Refund(ctx context.Context, group string, counters []Counter, receipts []Receipt) error

	// Overdraw charges every counter whether or not it has room, at any cost up
	// to MaxLimit. A result is Allowed if the usage is still within the limit. If
	// it is not, RetryAfter is the time until there is room for one unit.
	//
	// Usage past the limit must take bounded space. So once a counter holds twice its limit, it gathers further
	// hits into slots that each cover a hundredth of the window and hold up to twice MaxLimit units. Those hits
	// may count for a hundredth of the window longer than usual.
	Overdraw(ctx context.Context, group string, counters []Counter, results []Result) error
}

// A Reporter is a [Store] that describes itself for metrics and operators.
type Reporter interface {
	// Status returns at once, without I/O.
	Status() Status
}

// Status is a store's account of itself.
type Status struct {
	_ struct{}

	Shared  bool  // other processes count in the same store
	Bounded bool  // the store times out by itself, so callers need no timer
	Keys    int   // keys held in this process's memory
	MaxKeys int   // the most that it can hold; zero if it has no cap
	Lost    int64 // units that were served, and could not be put in the record
	Err     error // why the store is failing; nil when it is healthy
}
