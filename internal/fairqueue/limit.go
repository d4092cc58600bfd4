package fairqueue

import (
	"math"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// This file has every call from the scheduler to the estimator, which sets the automatic limit.

const (
	// Timing a call doubles its cost. So in usual traffic, auto times only about this many calls in a tick, which
	// is more than a verdict needs. After those it still times one call in every timedPerTick, because it has to
	// read the clock to see that the next tick has begun.
	timedPerTick = 64
	// This many light calls may always be in flight, since a few arrive together by chance.
	minLight = 8
)

// follow applies a capacity. Turning auto on or off starts a new estimator.
func (s *scheduler) follow(c *compiled.Capacity) {
	if c == s.config {
		return
	}
	if s.config == nil || s.config.Auto != c.Auto {
		s.auto = newEstimator(&s.usage, s.since(s.epoch), s.runQueue)
	}
	s.config = c
}

// advance reads the clock, and has auto review its limit once a tick, or sooner if a flood has doubled the calls in flight.
func (s *scheduler) advance() {
	s.usage.advance(s.since(s.epoch), s.inUse)
	if !s.config.Auto {
		return
	}
	lastReview := s.auto.traffic.mark
	doubled := s.inUse >= 2*lastReview.inUse+minLight
	if s.now-lastReview.at >= tick || doubled {
		s.tickCalls = 0
		s.auto.review(s.now, s.inUse, s.waiting)
	}
}

func (s *scheduler) onTick() {
	s.advance()
	s.rankAll()
	s.auto.cpu.check(s.inUse)
}

// limit returns the places that heavy tenants may fill.
func (s *scheduler) limit() float64 { return min(s.auto.places(), float64(s.config.Places)) }

// estimate returns the limit that Status reports. While auto has set none, it is twice what the server is known
// to carry.
func (s *scheduler) estimate() int {
	if s.config.Auto && math.IsInf(s.auto.places(), 1) {
		return min(2*max(int(s.auto.traffic.proven.peak), s.inUse, minLight), s.config.Places)
	}
	return int(math.Ceil(s.limit()))
}

// firm reports whether the limit is known well enough to refuse calls for it.
func (s *scheduler) firm() bool {
	statedLimitApplies := s.auto.places() >= float64(s.config.Places) || s.inUse >= s.config.Places
	return statedLimitApplies || s.auto.refuses(s.inUse)
}

// farBelowCeiling reports whether an automatic limit is so low that light calls have room above it.
func (s *scheduler) farBelowCeiling() bool { return s.auto.limit < s.auto.ceiling/2 }

// autoAdmitsLight reports whether a light tenant may go over an automatic limit. It usually may, so that a
// limit that is too low cannot hurt it.
//
// Any tenant can look light for a few calls, so the number of light calls in flight is bounded too. The bound
// runs from twice the limit, for a tenant with no demand, down to half of the limit, for one that is barely
// light. If the estimator's ceiling or minLight is larger than the limit, the bound is based on that instead.
func (s *scheduler) autoAdmitsLight(t *tenant) bool {
	if !s.config.Auto {
		return true
	}
	e, limit := s.auto, s.limit()

	// As a flood drains, each of its tenants looks light for a moment. Letting them in would keep it going.
	const tinyDemand = 0.25
	mayBeOfFlood := e.evidence.isNew(&t.history) && t.demand > tinyDemand
	farOverLimit := float64(s.inUse) > 2*max(limit, minLight)
	if e.cuts.draining && mayBeOfFlood && farOverLimit {
		return false
	}

	const lightestShare, barelyLightShare = 2, 0.5
	share := lightestShare - (lightestShare-barelyLightShare)*t.demand
	lightInUse := float64(s.timed - s.heavy)
	return lightInUse < share*max(limit, e.ceiling, minLight)
}

// countArrival counts a call that asks for a place, and reports whether auto needs it timed.
func (s *scheduler) countArrival() (timed bool) {
	s.tickCalls++
	if !s.config.Auto {
		return false
	}
	unproven := s.auto.traffic.arrive(s.inUse)
	return unproven || s.tickCalls < timedPerTick || s.tickCalls%timedPerTick == 0
}

// countOverflow counts a call that has waited as long as it could.
func (s *scheduler) countOverflow() {
	s.auto.overflow++
	s.auto.cpu.trial.overflow++
	s.auto.lastWait = s.now
}

// watch tells auto of a timed call that is getting a place. It returns nil unless auto wants to hear how long the call takes.
func (s *scheduler) watch(c *call) *sample {
	if !s.config.Auto {
		return nil
	}
	return s.auto.watch(c.tenant, c.method, s.now, c.deadline, s.inUse+1)
}

// countEnd counts a call that has ended. Its timing is nil unless it was timed.
func (s *scheduler) countEnd(p *timing) {
	s.auto.traffic.ends++
	if p != nil {
		s.auto.finish(p.sample, s.now)
	}
}
