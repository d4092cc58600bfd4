package fairqueue

import (
	"math"
	"time"
)

const (
	// A period lasts for at least two calls' time, and at least this many seconds.
	minPeriod = 0.1
	// It has at least this many arrivals, which gives their rate to within an eighth.
	minArrivals = 64
	// Traffic may differ by this factor, twice the error of a period, and still be the same.
	margin = 1.25
	// Load is flat if its mean grows by at most this factor from one period to the next.
	flatGrowth = 1.05
	// Slow calls have stopped piling up if their peak grows by at most this factor.
	plateauGrowth = 1.1
	// A peak is remembered for this many periods, so that regular bursts are no surprise.
	peakMemory = 256
)

// A mark is the traffic at one moment.
type mark struct {
	at    time.Duration
	inUse int
	// These are running totals. sumInUse adds up the calls in flight that each arrival met.
	arrivals, ends, sumInUse int
}

// rateSince returns the least and the most calls a second that can have been ending since an earlier mark, allowing for chance.
func (m mark) rateSince(from mark) (least, most float64) {
	ends := float64(m.ends - from.ends)
	deviation := math.Sqrt(ends)
	elapsed := max(m.at-from.at, 1).Seconds()
	return (ends - deviation) / elapsed, (ends + 2*deviation + 1) / elapsed
}

// A period is a summary of a short stretch of traffic.
type period struct {
	peak, mean float64 // These count calls in flight.
	rate       float64 // This many calls arrived in a second.
	end        time.Duration
	troubled   bool // At some time in it, calls were slow, limited or piled up beyond maxLag.
}

// A trend is what two periods in a row have shown.
type trend uint8

const (
	unsettled trend = iota // Nothing can be concluded.
	healthy                // Neither was troubled and the load was flat, so the first is proven.
	plateau                // Both were troubled, but calls have stopped piling up.
)

// traffic remembers how much the server has carried without slowing down. A period
// is proven once the one after it has been calm too, since a verdict takes time.
type traffic struct {
	mark
	periodStart           mark
	current, last, proven period
}

// hasProof reports whether the server has ever been seen calm.
func (t *traffic) hasProof() bool { return t.proven.peak > 0 }

// arrive counts a call, and reports whether more are in flight than is known to be safe.
func (t *traffic) arrive(inUse int) (unproven bool) {
	t.arrivals++
	t.sumInUse += inUse
	t.current.peak = max(t.current.peak, float64(inUse+1))
	return float64(inUse) > t.proven.peak
}

// endPeriod starts a new period if it is time to, and returns the trend of the two before it.
func (t *traffic) endPeriod(callTime float64) trend {
	elapsed := (t.at - t.periodStart.at).Seconds()
	arrivals := float64(t.arrivals - t.periodStart.arrivals)
	if elapsed < max(2*callTime, minPeriod) || arrivals < minArrivals {
		return unsettled
	}
	t.current.end = t.at
	t.current.mean = float64(t.sumInUse-t.periodStart.sumInUse) / arrivals
	t.current.rate = arrivals / elapsed

	trend := t.trend()
	if trend == healthy {
		fadedPeak := t.proven.peak * (1 - 1.0/peakMemory)
		t.last.peak = max(t.last.peak, fadedPeak)
		t.proven = t.last
	}
	t.last = t.current
	t.current = period{}
	t.periodStart = t.mark
	return trend
}

func (t *traffic) trend() trend {
	// Load that is still rising may be about to show as slow. With nothing proven yet, a rough figure is better than none.
	allowedGrowth := flatGrowth
	if !t.hasProof() {
		allowedGrowth = margin
	}
	flat := t.last.peak > 0 && t.current.mean <= allowedGrowth*t.last.mean
	switch {
	case !t.last.troubled && !t.current.troubled && flat:
		return healthy
	case t.last.troubled && t.current.troubled && t.current.peak <= plateauGrowth*t.last.peak:
		return plateau
	default:
		return unsettled
	}
}

// acceptPlateau takes the calls in flight behind a slow dependency as proven.
// Otherwise they would look like extra calls, and a later stall would pass for a surge.
func (t *traffic) acceptPlateau() {
	t.proven.peak = min(t.last.peak, maxLag*t.proven.peak)
	t.proven.mean = min(t.last.mean, t.proven.peak)
	t.proven.end = t.last.end
}

// extraArrivals returns how many more calls have arrived since a mark than the usual rate and chance explain.
func (t *traffic) extraArrivals(since mark) float64 {
	arrived := float64(t.arrivals - since.arrivals)
	chance := 2 * math.Sqrt(arrived)
	usual := margin * t.proven.rate * (t.at - since.at).Seconds()
	return max(arrived-chance-usual, 0)
}

// surged reports whether callers caused a slowdown that began to show at onset.
// Slow calls pile up whatever the cause, so it counts only the calls that the usual traffic does not explain.
func (t *traffic) surged(onset mark, newcomers bool) bool {
	extraArrivals := t.extraArrivals(onset)

	// If the usual callers make the usual calls and none ends, that is a stall.
	stalled := !newcomers && extraArrivals == 0 && t.ends == onset.ends
	if stalled || float64(t.inUse) <= t.proven.peak {
		return false
	}
	// The slowdown took about a call's time to show. In that time, the usual arrivals alone add the proven mean to
	// the calls in flight. They are not part of a surge, so the proven mean is subtracted.
	atOnset := float64(onset.inUse) - t.proven.mean
	const strayCalls = 2 // On a nearly idle server, the margin is less than one call.
	return atOnset+extraArrivals > margin*t.proven.peak+strayCalls
}

// firstLimit returns a low guess at the capacity that a surge has overrun. It takes the larger of twice the
// proven peak and the places that the present throughput would need at the usual speed (Little's law).
// The result is at most maxLag times the proven peak, and at most half of the calls in flight.
func (t *traffic) firstLimit(onset mark) float64 {
	least, most := t.rateSince(onset)
	throughput := (least + most) / 2
	needed := throughput * t.proven.mean / t.proven.rate
	limit := max(2*t.proven.peak, needed)
	return min(limit, maxLag*t.proven.peak, float64(t.inUse)/2)
}
