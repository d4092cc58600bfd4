package fairqueue

import "math"

// This file works out each tenant's level and demand, which set the order of those that wait.

const (
	// A tenant is light if its remembered use amounts to fewer calls than this, since so few may be chance.
	lightCalls = 4
	// Calls count towards a level while they are still in flight, or a tenant that was idle could take the whole
	// server. The first freeCalls do not count. Each further call counts as a share of a place, from
	// quickCallShare for quick calls up to longestShare for long ones.
	freeCalls                    = 2
	quickCallShare, longestShare = 0.25, 0.75
	// If a tenant's calls are over this many times quicker than those that fill the server, its queue is the fault
	// of those slow calls. So its waiting calls add less to its demand.
	muchQuicker = 8
)

// typical returns the level of the tenant that holds a typical place. It is the larger of two means over the
// calls in flight: their tenants' levels when the calls began, and the levels implied by what those tenants
// hold now. The second is larger after a burst of calls that block.
func (u *usage) typical() float64 {
	atStart := u.levels / float64(max(u.timed, 1))
	atPresent := longestShare * u.crowding / float64(max(u.inUse, 1))
	return max(atStart, atPresent)
}

// fade brings t's averages up to the present. Call it before changing what t holds.
func (u *usage) fade(t *tenant) {
	kept := math.Exp(-(u.now - t.faded).Seconds() / u.memory())
	t.used = t.used*kept + float64(t.held)*(1-kept)
	t.missed *= kept
	t.faded = u.now
}

// expectedTime returns the seconds that t's next call is taken to need.
func (u *usage) expectedTime(t *tenant) float64 {
	switch {
	case t.callTime > 0:
		// Without this bound, one call that a flood slowed would shut the tenant out for good.
		return min(t.callTime, 2*u.callTime())
	case t.held == 0:
		return u.meanTime // Its first call is taken to be like most calls.
	default:
		return max(u.meanTime, u.callTime()) // Until a call of its own ends, its calls are taken to be like those that fill the server.
	}
}

// oneCall returns what one call adds to t's use.
func (u *usage) oneCall(t *tenant) float64 { return min(u.expectedTime(t)/u.memory(), 1) }

// judge works out t's level and demand, as they would be with one more call.
func (u *usage) judge(t *tenant) {
	u.fade(t)
	oneCall := u.oneCall(t)
	held := float64(t.held + 1)
	share := min(max(memoryCalls*oneCall, quickCallShare), longestShare)

	// This is what t.used will be once that call has ended.
	forecast := t.used + (held-t.used)*oneCall
	level := max(forecast, (held-freeCalls)*share)
	level = min(level, 2*held) // A tenant that was busy is not shut out.
	t.level = level / t.weight

	waiters := float64(t.queue.Len())
	if t.callTime > 0 {
		waiters *= min(muchQuicker*t.callTime/u.callTime(), 1)
	}
	asked := max(forecast+t.missed, (held+waiters-freeCalls)*share)
	aFewCalls := lightCalls * max(u.meanTime, u.callTime()/2) / u.memory()
	t.demand = asked / max(t.weight*u.typical(), aFewCalls, 1e-12)
}
