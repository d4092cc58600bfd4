package fairqueue

import (
	"math"
	"time"
)

// This file holds the one rule that says whether a tenant may take a free place.
//
// A call may block and never give its place back. So the rule is a dynamic threshold, like that of a network
// switch's shared buffer: the more places a tenant holds, the more it must leave free. There are two amounts,
// and the larger applies:
//
//   - For calls that end at the tenant's usual pace, it must leave as many places free as it holds, or fewer if
//     its calls are quick. This is capped at the reserve. A busy tenant must leave the whole reserve.
//   - A place is overdue if the tenant's recently ended calls give no reason to expect it back. Its call is
//     blocked, or is part of a burst of which none has ended yet. For each overdue place, the tenant must leave
//     two free. This is capped at the overdue reserve, which is usually the larger reserve.
//
// The rule looks only at the places that are held now and those that were given back recently. It does not ask
// whether there are other tenants, since the next one to need a place may never have called before. The
// reserves are shares of the stated concurrency, or of max under auto. They are not shares of an automatic
// limit, since light tenants may go over that anyway.

const (
	// Each call that ends is a reason to expect one more place back, for about this many of the tenant's usual
	// call times. With steady traffic, three times the tenant's average holding is then expected back, which
	// covers its chance peaks.
	turnoverCalls = 3
	// A long call counts for more than a short one, but for at most this many calls. Otherwise one timeout would
	// make many blocked calls look as if they were about to end.
	maxVouched = 2
	// For each overdue place, a tenant leaves this many free. Once few places are left, a blocked tenant thus
	// takes a third of them.
	overdueCost = 2
	// Quiet tenants' calls sometimes arrive together, so a small capacity needs a larger share left free than a
	// big one. These are the minimum sizes of the reserve while calls are slow, and of the overdue reserve. Both
	// are lower for a capacity of under 16.
	minSlowReserve, minOverdueReserve = 4, 8
	// With fewer places than this, any tenant that uses one looks heavy. So being heavy does not keep a tenant
	// from the reserve.
	minPlacesForHeavy = 6
	// While calls are slow, heavy tenants leave this share of an automatic limit free too.
	autoReserve = 1.0 / 6
)

// A turnover counts the calls that a tenant has finished lately, which is how many places it has shown that it gives back.
type turnover struct {
	calls float64
	asOf  time.Duration
}

// returning returns how many of t's places can be expected back. It fades at the pace
// of t's own calls, so it is gone within a few call times once they block.
func (t *tenant) returning(now time.Duration) float64 {
	if t.turnover.calls == 0 {
		return 0
	}
	since := (now - t.turnover.asOf).Seconds()
	return t.turnover.calls * math.Exp(-since/(turnoverCalls*t.callTime))
}

// finish updates t's call time and turnover after a call that took the given number of seconds.
func (t *tenant) finish(now time.Duration, took float64) {
	earlier := t.returning(now)
	t.callTime = average(t.callTime, took)
	t.turnover = turnover{calls: earlier + min(took/t.callTime, maxVouched), asOf: now}
}

// spare returns the places that would be free after one more was taken.
func (s *scheduler) spare() int { return s.config.Places - s.inUse - 1 }

// callsAreSlow reports whether the calls in flight outlast the wait.
func (s *scheduler) callsAreSlow() bool { return s.callTime() >= s.config.Wait.Seconds() }

// reserve returns the places that busy tenants leave free. It is a sixth of them, or a
// fifth while calls outlast the wait, since waiting for one to end is then no use.
func (s *scheduler) reserve() int {
	places := s.config.Places
	if !s.callsAreSlow() {
		return max((places+3)/6, 1) // This rounds to the nearest.
	}
	return max(places/5, min(minSlowReserve, places/4), 1)
}

// overdueReserve returns the most places that any tenant must leave free. It is a quarter of them, or
// minOverdueReserve if that is more and there are at least twice as many. It is never more than half of two or
// more places, which enter relies on.
func (s *scheduler) overdueReserve() int {
	places := s.config.Places
	if places < 2*minOverdueReserve {
		return max(places/4, 1)
	}
	return max(places/4, minOverdueReserve)
}

// quietMost returns how many places a tenant may hold before it counts as busy. Quiet tenants are expected to
// use up to a tenth of the places, so this is a little more: an eighth, plus two for chance peaks. It is at
// most a quarter.
func (s *scheduler) quietMost() int {
	places := s.config.Places
	return min(places/8+2, (places+3)/4)
}

// mustLeave returns the places that must stay free if t is to take another.
func (s *scheduler) mustLeave(t *tenant) int {
	return max(s.leftForHeld(t), s.leftForOverdue(t))
}

// leftForHeld returns what t must leave free even if its calls are ending as usual.
func (s *scheduler) leftForHeld(t *tenant) int {
	if t.held >= s.quietMost() || s.keptFromReserve(t) {
		return s.reserve()
	}
	// A place that comes back well within the wait is nearly as good as a free one.
	slowness := min(t.callTime/max(s.config.Wait.Seconds(), 1e-9), 1)
	return min(int(slowness*float64(t.held)), s.reserve())
}

// keptFromReserve reports whether t must leave the reserve free however little it holds.
// That is what stops a crowd of heavy tenants, each with a place or two.
func (s *scheduler) keptFromReserve(t *tenant) bool {
	return !t.light() && s.config.Places >= minPlacesForHeavy
}

// leftForOverdue returns what t must leave free for those of its places that are not coming back.
func (s *scheduler) leftForOverdue(t *tenant) int {
	overdue := max(float64(t.held)-t.returning(s.now), 0)
	return min(int(math.Ceil(overdueCost*overdue)), s.overdueReserve())
}

// underThreshold reports whether t would leave enough places free.
func (s *scheduler) underThreshold(t *tenant) bool {
	if s.inUse == 0 || s.spare() >= s.overdueReserve() {
		return true
	}
	return s.spare() >= s.mustLeave(t)
}
