package fairqueue

import (
	"math"
	"time"
)

// This file has the estimator's rules for slow calls while there is no limit. They decide whether to set one.

const (
	// rateWindow is long enough for a rate of calls to outlast a pause of the runtime or the disk.
	rateWindow = 200 * time.Millisecond
	// A call is quick if it takes less than this many seconds, so that two fit in a rateWindow.
	quickCall = 0.1
	// Callers that start together may take this long to arrive. Growth within this time does not count as piling up.
	arrivalSpread = 3 * tick
	// This many calls must end to show that the server has not stalled.
	minEnds = 2 * maxTenantSamples
)

// onSlowdown acts on a verdict of slow in the state roomy. While it leaves the state alone, each review calls it again.
func (e *estimator) onSlowdown() {
	t := &e.traffic
	inUse := float64(t.inUse)
	if e.confirmed == (mark{}) {
		e.confirmed = t.mark
	}
	slowFor := t.at - e.confirmed.at
	if slowFor <= arrivalSpread {
		e.confirmed.inUse = int(max(t.current.peak, t.last.peak))
	}
	pilingUp := t.inUse >= 2*e.confirmed.inUse
	e.before.keepingUp = !pilingUp && e.usage.callTime() < quickCall
	e.before.rate, _ = t.rateSince(e.confirmed)

	switch {
	case e.before.keepingUp && slowFor < rateWindow:
		// There is time to see whether it passes, and to measure the throughput with no limit.
	case t.at < e.nextTrial:
		// A limit has lately failed to help, so the cause is probably the same.
		e.state = excused
		e.changed = t.mark
		e.explained = e.onset
	case e.callersCausedSlowdown():
		e.onSurge()
	default:
		// The trial's limit is what the server usually holds, and low enough to make a clear difference.
		e.cut(onTrial, inUse, min(inUse/2, t.proven.mean+1))
	}
}

// callersCausedSlowdown reports whether a surge of calls came first.
func (e *estimator) callersCausedSlowdown() bool {
	newcomers := e.evidence.hasNewcomers()
	if !e.traffic.surged(e.onset, newcomers) {
		return false
	}
	// New tenants rule out a background job. But after the usual times are
	// forgotten, every tenant looks new until a period has been proven.
	newTenants := newcomers && !e.evidence.learnedSinceProof()
	return newTenants || !e.cpu.jobExplainsSurge(e.traffic.mark)
}

// onSurge sets a firm limit, since callers have caused the slowdown.
func (e *estimator) onSurge() {
	inUse := float64(e.traffic.inUse)
	atOnset := float64(e.onset.inUse)
	ceilingAbove := func(limit float64) float64 { return min(max(atOnset, 2*limit), inUse) }

	if e.traffic.hasProof() {
		limit := e.traffic.firstLimit(e.onset)
		e.cut(full, ceilingAbove(limit), limit)
		return
	}
	// The server has never been seen calm, so the limit is guessed from the calls in flight. They had been piling
	// up for a few call times by the onset, and for longer by now, so both counts are far above the capacity.
	const excessAtOnset, excessNow = 4, 16
	limit := max(atOnset/excessAtOnset, inUse/excessNow)
	e.limitAndRelearn(ceilingAbove(limit), limit)
}

// floodHasBegun reports whether a flood has come on top of a slowdown that callers did not cause.
// A dependency makes calls pile up, but it does not make more of them arrive.
func (e *estimator) floodHasBegun(waiting int) bool {
	t := &e.traffic
	var since mark
	switch e.state {
	case onTrial, helped:
		since = e.changed
	case excused:
		since = e.explained
	default:
		return false
	}
	explicable := maxLag * t.proven.peak
	piledUp := float64(t.inUse+waiting) > explicable
	flooded := t.hasProof() && piledUp && t.extraArrivals(since) > explicable
	return flooded && !e.cpu.jobExplainsSurge(t.mark)
}

// onFlood sets a firm limit of twice the most that the server has carried, as after a surge.
func (e *estimator) onFlood() {
	peak := e.traffic.proven.peak
	e.lift() // A trial's limit says nothing about the capacity, so the episode starts afresh.
	e.cut(full, maxLag*peak, 2*peak)
}

// abandonTrial lifts a limit that holds nothing back. The state becomes excused, so that a pile-up is still noticed.
func (e *estimator) abandonTrial(waiting int) {
	e.lift()
	e.state = excused
	e.released = waiting
	e.explained = e.traffic.mark
}

// onExcused sets a limit after all if calls pile up too far, and go on doing so while others end.
// In a stall none ends. Behind a slow dependency, they pile up only until they begin to end.
func (e *estimator) onExcused() {
	t := &e.traffic
	inUse := float64(t.inUse)
	ends := t.ends - e.changed.ends

	// A slow dependency explains maxLag times the proven peak, plus the calls that an
	// abandoned trial let in. It also explains a count that has hardly grown since the last period.
	stillReleased := float64(max(e.released-ends, 0))
	explicable := max(maxLag*t.proven.peak+stillReleased, plateauGrowth*t.last.peak)
	if inUse <= explicable {
		e.explained = t.mark
	}
	if ends < minEnds {
		e.confirmed = t.mark // Growth is measured from when calls begin to end.
		return
	}

	// Growth counts if it is more than one call for every 16 that ended, plus three standard deviations of chance.
	const endsPerExtraCall, deviations = 16, 3
	growth := float64(t.inUse - e.confirmed.inUse)
	growing := growth > float64(ends)/endsPerExtraCall+deviations*math.Sqrt(inUse)
	unexplained := t.ends-e.explained.ends >= minEnds
	if growing && unexplained {
		e.before.keepingUp = false
		e.baseline = tested
		e.cut(full, inUse, t.proven.peak)
	}
}

// endExcuse returns to roomy, since calls are quick again or have stopped piling up.
func (e *estimator) endExcuse(trend trend) {
	e.lift()
	if trend == plateau {
		e.traffic.acceptPlateau()
		e.forgetUsualTimes()
	}
}
