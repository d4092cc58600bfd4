package fairqueue

import (
	"math"
	"time"
)

const (
	// A period lasts for two calls' time and at least so many seconds, and has enough arrivals to give their rate to within an eighth.
	minPeriod, minArrivals = 0.1, 64
	// A peak is remembered for so many periods, so that regular bursts are no surprise.
	peakMemory = 256
	// Traffic may differ by this factor, twice the error of a period, and still be the same.
	margin = 1.25
)

// A mark is the traffic at one moment. Its counts only grow.
type mark struct {
	at                              time.Duration
	inUse, arrivals, ends, sumInUse int
}

// rate returns the least and the most calls a second that can have been ending since an earlier mark, chance allowed for.
func (m mark) rate(from mark) (least, most float64) {
	ends, elapsed := float64(m.ends-from.ends), max(m.at-from.at, 1).Seconds()
	return (ends - math.Sqrt(ends)) / elapsed, (ends + 2*math.Sqrt(ends) + 1) / elapsed
}

type period struct {
	peak, mean, rate float64 // These are the calls in flight, and the arrivals in a second.
	end              time.Duration
	slow             bool
}

// traffic remembers how much the server has carried without slowing down. A period
// is proven once the one after it has been calm too, since a verdict takes time.
type traffic struct {
	mark
	began                 mark
	current, last, proven period
}

// arrive counts a call, and reports whether more are in flight than is known to be safe.
func (t *traffic) arrive(inUse int) bool {
	t.arrivals, t.sumInUse, t.current.peak = t.arrivals+1, t.sumInUse+inUse, max(t.current.peak, float64(inUse+1))
	return float64(inUse) > t.proven.peak
}

// endPeriod starts a new period if it is time to. It reports whether that has proven
// one, or has made two slow ones in a row with hardly more in flight in the second.
func (t *traffic) endPeriod(callTime float64) (proven, plateau bool) {
	elapsed, arrivals := (t.at - t.began.at).Seconds(), float64(t.arrivals-t.began.arrivals)
	if elapsed < max(2*callTime, minPeriod) || arrivals < minArrivals {
		return false, false
	}
	t.current.end, t.current.mean, t.current.rate = t.at, float64(t.sumInUse-t.began.sumInUse)/arrivals, arrivals/elapsed
	// Load that is still rising may be about to show as slow. With nothing proven yet, a rough figure is better than none.
	flat := t.current.mean <= 1.05*t.last.mean || t.proven.peak == 0 && t.current.mean <= margin*t.last.mean
	proven = !t.last.slow && !t.current.slow && t.last.peak > 0 && flat
	plateau = t.last.slow && t.current.slow && t.current.peak <= 1.1*t.last.peak
	if proven {
		t.last.peak = max(t.last.peak, t.proven.peak*(1-1.0/peakMemory))
		t.proven = t.last
	}
	t.last, t.current, t.began = t.current, period{}, t.mark
	return proven, plateau
}

// surged reports whether callers caused a slowdown that showed at onset. Slow calls pile up
// whatever the cause, so it counts those in flight at the onset, less the usual arrivals of
// the call's time that it took to show, and since then only the arrivals beyond the usual.
// If the usual callers make the usual calls and none ends, that is a stall.
func (t *traffic) surged(onset mark, newcomers bool) bool {
	arrived := float64(t.arrivals - onset.arrivals)
	beyond := arrived - 2*math.Sqrt(arrived) - margin*t.proven.rate*(t.at-onset.at).Seconds()
	return (newcomers || beyond > 0 || t.ends > onset.ends) && float64(t.inUse) > t.proven.peak && float64(onset.inUse)-t.proven.mean+max(beyond, 0) > margin*t.proven.peak+2
}

// firstLimit guesses low at the places that a surge has overrun: twice the most that the server has
// carried, or by Little's law what its present rate of calls would take at their old speed.
func (t *traffic) firstLimit(onset mark) float64 {
	least, most := t.rate(onset)
	return min(max(2*t.proven.peak, (least+most)/2*t.proven.mean/t.proven.rate), maxLag*t.proven.peak, float64(t.inUse)/2)
}
