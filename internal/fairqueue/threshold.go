package fairqueue

import (
	"math"
	"time"
)

// This file holds the one rule that says whether a tenant may take a free place.
//
// A place that is given may never come back, since the call may block. So the rule is a dynamic
// threshold, like that of a switch's shared buffer: the more a tenant holds, the more it must leave free.
//
//   - Places that are coming back, at the tenant's own usual pace, cost little. It must leave as many free as
//     it holds, or fewer if its calls are quick, up to the reserve. A busy tenant leaves the whole reserve.
//   - Places that are not coming back are overdue: the calls are blocked, or are a burst that has proved
//     nothing yet. For each, it must leave two free, up to the overdue reserve, which is larger.
//
// The rule looks only at what is held now and at what was given back lately. It does not ask whether
// there are other tenants, since the one that needs a place may never have called before. Its shares
// are of the stated capacity or the max. An automatic limit needs no threshold, since light tenants may go over it.

const (
	// A call that has ended vouches for one that is in flight, for about so many of the tenant's usual call times.
	// Steady traffic then vouches for three times what it holds on average, which covers its chance peaks.
	turnoverCalls = 3
	// A long call vouches for more than a short one, but for no more than this, or one timeout would excuse many blocked calls.
	maxVouched = 2
	// For each place that is not coming back, a tenant leaves so many free. It thus takes a third of what others have left.
	overdueCost = 2
	// Quiet tenants' calls bunch by chance, so a small capacity needs larger shares left free than a big one.
	// These are the fewest places in the reserve while calls are slow, and in the overdue reserve.
	minSlowReserve, minOverdueReserve = 4, 8
	// With fewer places than this, whoever uses one looks heavy, so only what a tenant holds counts against it.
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

// finish learns from a call of t's that took so many seconds.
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

// overdueReserve returns the most places that any tenant must leave free. It is a quarter of
// them, and never more than half, which enter relies on.
func (s *scheduler) overdueReserve() int {
	places := s.config.Places
	if places < 2*minOverdueReserve {
		return max(places/4, 1)
	}
	return max(places/4, minOverdueReserve)
}

// quietMost returns the places that a tenant may hold before it counts as busy. Quiet tenants use up to a tenth
// of them, so it is a little more than that: an eighth and two for chance, but no more than a quarter.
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
