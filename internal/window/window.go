// Package window counts one counter's units over a rolling window, without
// locks. Times and lengths of time are nanoseconds, on a clock that the caller
// reads.
//
// A [Page] holds the counter's slots. A [View] reads a page and can decide any
// request. [Page.FastPath] admits the commonest one in fewer steps.
package window

// An Algorithm says how hits are gathered into slots.
type Algorithm uint8

const (
	// Sliding fills a slot until it holds a hundredth of the limit or is a
	// hundredth of the window old, and stamps it with its last hit.
	Sliding Algorithm = iota
	// Exact gives each hit its own slot.
	Exact
	// Fixed keeps one slot, stamped with its first hit.
	Fixed
)

// slotsPerWindow sets the resolution of the Sliding algorithm. Only the oldest
// live slot can hold hits that have truly expired, and all but its last hit
// come to less than limit/slotsPerWindow.
const slotsPerWindow = 100

// A Request asks for Cost units out of Limit in each Window. All three are
// positive. Cost is at most Limit, except in [View.Overdraw].
type Request struct {
	Limit, Window, Cost int64
	Algorithm           Algorithm
}

// A Verdict is the answer to a request, before anything is charged.
type Verdict struct {
	Allowed    bool  // Allowed says that there is room for the cost.
	Remaining  int64 // Remaining is the number of units left, which is negative in debt.
	RetryAfter int64 // RetryAfter is the wait for room, or zero if Allowed.
	ResetAfter int64 // ResetAfter is the wait until the counter is empty.
}

// The methods below are the rules that the view and the fast path share.

// untilExpiry returns how much longer a slot with this stamp counts.
func (r *Request) untilExpiry(stamp, now int64) int64 { return r.Window - (now - stamp) }

// fills reports whether a slot that holds so many units can take no further hit.
func (r *Request) fills(held int64) bool {
	return r.Algorithm == Sliding && held*slotsPerWindow >= r.Limit || r.Algorithm == Exact
}

// joins reports whether r belongs in p's newest slot, which is live and holds
// so many units. A Sliding slot keeps to one window, so that closesAt also tells
// when it opened.
func (r *Request) joins(p *Page, held, now int64) bool {
	if r.Algorithm != Sliding {
		return r.Algorithm == Fixed
	}
	return held*slotsPerWindow < r.Limit && now < p.closesAt.Load() && p.window == r.Window
}

// joined returns the newest slot as it is once r has joined it.
func (r *Request) joined(newest slot, now int64) slot {
	if r.Algorithm == Fixed {
		now = newest.stamp
	}
	return slot{stamp: now, total: newest.total + r.Cost}
}

// closesAt returns when a slot that opens now is too old to join.
func (r *Request) closesAt(now int64) int64 { return now + r.Window/slotsPerWindow }
