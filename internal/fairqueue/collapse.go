package fairqueue

import "time"

const (
	// This many watched calls must run into their deadlines to show a collapse.
	// It is twice as many as a known tenant can have watched at once.
	collapseExpiries = 2 * maxTenantSamples
	// A call that ends in time takes this much off the count of expiries.
	// It is small, since the quickest calls end in time even on a server that has collapsed.
	inTimeCredit = 0.125
	// After a collapse, the limit is the calls in flight divided by a factor between these two. A deadline is
	// often maxCollapseCut times a call's usual time, so calls that last until their deadlines can multiply the
	// calls in flight by that much.
	minCollapseCut, maxCollapseCut = 4, 64
)

// A collapse counts the watched calls that run into their deadlines. When every call does that, they all take
// equally long, so comparing their times cannot show the overload.
type collapse struct {
	expiries    float64
	firstExpiry time.Duration
}

func (c *collapse) isSure() bool { return c.expiries >= collapseExpiries }

func (c *collapse) countInTime() { c.expiries = max(c.expiries-inTimeCredit, 0) }

// countExpiry counts a call that ran into its deadline. One long stall must not pass for a collapse. So on a server
// that has been seen to work, the call that completes the count must have begun after the first one expired.
func (c *collapse) countExpiry(began, now time.Duration, seenToWork bool) {
	if c.expiries == 0 {
		c.expiries = 1
		c.firstExpiry = now
		return
	}
	decides := c.expiries >= collapseExpiries-1
	maybeOneStall := seenToWork && began < c.firstExpiry
	if decides && maybeOneStall {
		return
	}
	c.expiries++
}

// tenantMayHaveCausedExpiry reports whether s might have expired on a healthy server too. Either its deadline
// was short, or it may be a long poll: its tenant is not clearly light, and light tenants' calls are not slow.
func (e *estimator) tenantMayHaveCausedExpiry(s *sample, now time.Duration) bool {
	// By Little's law, the usual time of a call is the mean in flight over the rate.
	proven := e.traffic.proven
	shortDeadline := (now-s.began).Seconds()*proven.rate < maxLag*proven.mean
	othersAreFine := !s.light && e.evidence.hasWitness() && !e.evidence.isSlow()
	return shortDeadline || othersAreFine
}

// onCollapse sets a firm limit, as near as it can to what the server is known to carry.
func (e *estimator) onCollapse() {
	inUse := float64(e.traffic.inUse)
	limit := max(e.traffic.proven.peak, inUse/maxCollapseCut)
	e.limitAndRelearn(inUse, min(limit, inUse/minCollapseCut))
}
