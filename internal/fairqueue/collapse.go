package fairqueue

import "time"

const (
	// This many watched calls must run into their deadlines to show a collapse. That takes two tenants, or two rounds of one.
	collapseExpiries = 2 * maxTenantSamples
	// A call that ends in time makes up for this much of one that did not. Quick calls still do on a server that has collapsed.
	inTimeCredit = 0.125
	// A collapse cuts the calls in flight by a factor between these. Deadlines are often as many times a call's time as the larger.
	minCollapseCut, maxCollapseCut = 4, 64
)

// A collapse counts the watched calls that run into their deadlines. When all calls
// do that they take equally long, so their times cannot show the overload.
type collapse struct {
	expiries    float64
	firstExpiry time.Duration
}

func (c *collapse) isSure() bool { return c.expiries >= collapseExpiries }

func (c *collapse) countInTime() { c.expiries = max(c.expiries-inTimeCredit, 0) }

// countExpiry counts a call that ran into its deadline. On a server that has been seen to work,
// the call that decides must have begun after the first one expired, or one long stall would do.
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

// expiryIsOwnDoing reports whether a tenant could have made s expire on a healthy server, with a short deadline or a long poll.
func (e *estimator) expiryIsOwnDoing(s *sample, now time.Duration) bool {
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
	e.guess(inUse, min(limit, inUse/minCollapseCut))
}
