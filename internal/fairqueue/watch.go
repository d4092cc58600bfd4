package fairqueue

import (
	"hash/crc32"
	"time"
)

// This file has what the estimator does at the start and the end of each timed call.

// watch is told of a timed call that has got a place. It returns the call's sample, or nil if the call is not
// to be watched.
func (e *estimator) watch(t *tenant, method string, now, deadline time.Duration, inUse int) *sample {
	// A heavy call within the limit shows that the calls from before the cut have drained.
	heavyCallFits := !t.light() && float64(inUse) <= e.limit+1
	if e.cuts.draining && heavyCallFits {
		e.traffic.at = now
		e.onDrained()
	}

	terms := watchTerms{
		busiestPeer: e.busiestPeer(inUse),
		learn:       float64(inUse) <= e.usualInUse(),
		limited:     e.state.hasLimit(),
		favourNew:   !e.state.hasLimit() || e.baseline == untested,
	}
	h := e.evidence.historyFor(t, now, terms)
	if h == nil {
		return nil
	}
	s := &sample{
		pastCall: pastCall{inUse: int32(inUse), method: crc32.ChecksumIEEE([]byte(method))},
		began:    now,
		deadline: deadline,
		light:    clearlyLight(t),
	}
	e.evidence.add(s, h, terms)
	return s
}

// finish is told that a timed call has ended. Its sample is nil if it was not watched.
func (e *estimator) finish(s *sample, now time.Duration) {
	if s == nil || e.evidence.hasForgotten(s) {
		return
	}
	inTime := !s.expired(now)
	s.history.end(s, now, inTime && float64(s.inUse) <= e.usualInUse())
	if s.isWatched() {
		e.evidence.count(s, now, e.standard(s), inTime)
		e.evidence.drop(s)
	}
	if inTime {
		e.collapse.countInTime()
	} else if !e.tenantMayHaveCausedExpiry(s, now) {
		e.collapse.countExpiry(s.began, now, e.traffic.hasProof())
	}
}

// usualInUse returns the most calls in flight at which a call's time counts as usual.
func (e *estimator) usualInUse() float64 {
	if e.baseline == fromCalm {
		return e.lowest + 1
	}
	// The usual times are being learned under the limit. Light calls go in over
	// it, so without some room for them, hardly any call would count as usual.
	const lightOverLimit = 3
	return max(strict.tolerance*e.lowest+lightOverLimit, e.usage.light)
}

// busiestPeer returns the most calls in flight that a past call may have met, if it is to be
// compared with one that meets inUse. Calls from a busier server may have been slow themselves.
func (e *estimator) busiestPeer(inUse int) int {
	most := margin*float64(inUse) + minLight/2
	if e.state.hasLimit() {
		knownSafe := max(e.usualInUse(), e.traffic.proven.peak)
		most = min(most, knownSafe)
	}
	return int(most)
}

// standard returns how slow s must be to count as slow.
func (e *estimator) standard(s *sample) standard {
	inSurge := float64(s.inUse) > 2*e.traffic.proven.peak
	switch {
	case e.state == onTrial, e.state == full:
		return strict
	case e.state != helped && inSurge:
		return prompt
	default:
		return lenient
	}
}
