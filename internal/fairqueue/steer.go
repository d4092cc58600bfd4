package fairqueue

// This file has the estimator's rules under a limit. They raise it, cut it or lift it.

const (
	// After a cut, the limit climbs in large steps, and then creeps in small ones. A step of the climb multiplies
	// the limit by at most this, so that even after a step too far, calls take under twice their usual time.
	climb = 1.5
	// The climb ends at this share of the ceiling.
	nearCeiling = 0.9
	// From there the limit grows by this share in a call's time. The steps are small, so that
	// few calls are slowed between passing the capacity and the verdict of slow.
	creep = 1.0 / 32
	// A verdict of slow multiplies the limit by this.
	backoff = 0.8

	// One cut may fall short by chance, so it takes this many to show that cuts do not help.
	minVainCuts = 2
	// A server's capacity rarely falls below this share of a limit at which it was calm. It takes three cuts to
	// get there.
	vainCutShare = 0.6

	// A limit that keeps less than this share of the earlier throughput does more harm than good.
	keptRate = 0.8
	// A dip follows each cut, so a limit's throughput is measured over several windows.
	costWindow = 4 * rateWindow
	// After a limit that did not help, none is tried for this long, so that trials take up about a hundredth of
	// the time.
	trialRest = 100 * rateWindow

	// If calls turn slow before the limit has grown by this factor, the usual times were probably learned on a
	// full server. The factor leaves room for times that vary, which need more growth before they show as slow.
	trustedGrowth = 1.75
)

// onCalm acts on a verdict of calm. It raises the limit if calls need the room.
func (e *estimator) onCalm() {
	e.evidence.calm = 0 // The next raise needs a verdict of its own.
	e.cuts.sinceCalm = 0
	e.lastCalm = e.limit
	if e.state == onTrial {
		e.state = helped
	}
	// While the usual times come from this very limit, calm says nothing about the server.
	learning := e.evidence.learnedSinceProof() && e.limit == e.lowest
	if e.baseline == untested && !learning {
		e.baseline = tested
	}

	callsWait := e.lastWait >= e.traffic.at
	tooFewLearned := learning && e.evidence.calls < enoughHistory
	limitIsUnused := e.lastWait < e.lastStep || float64(e.traffic.inUse) < e.limit/2
	switch {
	case e.state == helped && !callsWait:
		e.lift() // It was a stall, and the backlog has gone.
	case tooFewLearned, e.cuts.draining, limitIsUnused:
		// The limit stays.
	case learning && e.baseline == untested:
		e.setLimit(2 * e.limit) // If the server was full already, calls will take twice as long, which shows soon.
	case e.limit < nearCeiling*e.ceiling:
		e.climbTowardsCeiling()
	default:
		e.creepUp()
	}
}

// climbTowardsCeiling raises the limit by about half of the way to where the climb ends, and starts a new verdict.
func (e *estimator) climbTowardsCeiling() {
	halfway := (nearCeiling*e.ceiling - e.limit) / 2
	step := max(halfway, creep*e.limit)
	e.setLimit(min(e.limit+step, climb*e.limit))
}

// creepUp raises the limit by at most one step in a call's time. The verdict carries on across such small steps.
func (e *estimator) creepUp() {
	// Well past the ceiling, the server has evidently grown, so the steps grow too.
	pastCeiling := e.limit - e.ceiling
	step := max(creep*e.limit, pastCeiling/4)
	step = min(step, (climb-1)*e.limit)

	callTimes := (e.traffic.at - e.lastStep).Seconds() / e.usage.callTime()
	e.limit += step * min(callTimes, 1)
	e.lastStep = e.traffic.at
}

// onSlowAtLimit acts on a verdict of slow. It cuts the limit, unless cuts do not help.
func (e *estimator) onSlowAtLimit() {
	costly := e.checkCost()
	switch {
	case e.state == onTrial, costly:
		// The limit does not help, so the present times become the usual ones.
		e.nextTrial = e.traffic.at + trialRest
		e.lift()
		e.forgetUsualTimes()
	case e.cutsCuredNothing():
		// The usual times are wrong. They are learned again, and the limit climbs from here.
		e.limitAndRelearn(maxLag*e.limit, e.limit)
	case e.learnedOnFullServer():
		// The usual times are too long. They are learned again under half the limit that gave them.
		e.limitAndRelearn(e.limit, e.lowest/2)
	default:
		e.cut(full, e.limit, backoff*e.limit)
	}
}

// cutsCuredNothing reports whether calls have stayed slow through cuts that should have cured a full server.
// Then a dependency has probably slowed, and further cuts would only shut out the quiet tenants. If the
// server is full after all, that shows when the limit is doubled to test the new usual times.
func (e *estimator) cutsCuredNothing() bool {
	cuts, proven := e.cuts.sinceCalm, e.traffic.proven
	if cuts > 0 && e.limit <= max(proven.mean/2, 1) {
		return true // There is next to nothing left to cut.
	}
	if cuts < minVainCuts || e.baseline == untested {
		return false
	}
	carriedBefore := e.limit <= proven.peak
	farBelowCalm := e.limit <= vainCutShare*e.lastCalm
	mostlyLightCalls := e.usage.light >= e.limit/2
	return carriedBefore || farBelowCalm || mostlyLightCalls
}

// checkCost reports whether the limit costs too much throughput. That happens on a server that gets more done
// with more calls in flight, such as one that works in batches. It measures at most once in a costWindow.
func (e *estimator) checkCost() (costly bool) {
	since := e.costChecked
	if e.traffic.at-since.at < costWindow {
		return false
	}
	e.costChecked = e.traffic.mark
	if since.at == 0 {
		return false // The first window starts here.
	}
	_, rate := e.traffic.rateSince(since)
	if e.before.keepingUp && rate < keptRate*e.before.rate {
		return true
	}
	// The earlier rate may have been measured while a backlog drained. Its calls were half done, so that
	// rate may be twice what the server can sustain. Only a fall to under half of it shows a cost.
	noneOverflowed := e.overflow == 0
	return noneOverflowed && e.usage.callTime() < quickCall && rate < e.before.rate/2
}

// learnedOnFullServer reports whether the server was probably already full when the usual times were learned.
// The sign is that calls have turned slow at a limit only a little above the one that they were learned under.
func (e *estimator) learnedOnFullServer() bool {
	canGoLower := e.lowest >= minLight/2
	if e.baseline == fromCalm || !canGoLower {
		return false
	}
	failedFirstRaise := e.baseline == untested && e.limit > e.lowest
	return failedFirstRaise || e.limit < trustedGrowth*e.lowest
}
