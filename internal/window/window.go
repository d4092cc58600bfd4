// Package window counts one counter's units over a rolling window, without
// locks. Times and lengths of time are nanoseconds, on a clock that the caller
// reads.
//
// A [Page] holds the counter's slots. A [View] reads a page, decides a request, and charges it.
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
// positive. Cost is at most Limit, except in an overdraft.
type Request struct {
	Limit, Window, Cost int64
	Algorithm           Algorithm
}

// fills reports whether a slot that holds so many units takes no further hit.
func (r *Request) fills(units int64) bool {
	if r.Algorithm == Sliding {
		return units*slotsPerWindow >= r.Limit
	}
	return r.Algorithm == Exact
}
