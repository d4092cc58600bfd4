package fairqueue

import (
	"cmp"
	"math"
	"time"
)

const (
	// Far below the ceiling, a verdict of calm multiplies the limit by climb, which keeps an overshoot
	// within twice the usual time. Near it, the limit creeps by growth in a call's time, so that
	// an overshoot is gone in under a hundredth of a cycle. A verdict of slow costs a fifth.
	climb, nearCeiling, growth, backoff = 1.5, 0.9, 1.0 / 32, 0.8
	// A further cut goes deep enough to show in the rate of calls, and is undone if it keeps less than keptRate of that.
	cutAgain, keptRate = 0.7, 0.8
	// rateWindow is long enough for a rate of calls to outlast a pause of the runtime or the disk, and for two quick calls.
	rateWindow, quickCall = 200 * time.Millisecond, 0.1
	// After a limit that did not help, none is tried for so long, which keeps their cost to a hundredth.
	trialRest = 100 * rateWindow
	// An overload is over once no call has waited for so many seconds, longer than a client's backoff, or for memoryCalls calls' time.
	overloadMemory = 5
	// So many more watched calls must run into their deadlines than not to show a collapse, which takes two tenants or two turns.
	maxExpiries = 2 * maxTenantSamples
	// With nothing else to go by, a collapse is cut by this factor. Deadlines are often as many times a call's time.
	blindCut = 64
	// A slow dependency rarely multiplies the calls in flight by more than this. An overload has no bound.
	maxLag = 4
)

// A belief is what the estimator takes the server's state to be.
type belief uint8

const (
	roomy   belief = iota // There is no limit.
	excused               // There is none although calls are slow: callers did not cause it, and no trial can be held.
	onTrial               // A limit delays calls and refuses none, to see whether fewer at once are quicker.
	helped                // They were, but a stall that has ended looks the same.
	full                  // Calls that wait too long are refused.
)

// An estimator finds the server's capacity. Where it is unsure, it lets calls through.
//
// Slow calls alone do not show a full server, since a dependency may be slow. So a slowdown
// sets a firm limit only if it came with a surge of calls. Otherwise the limit is on trial, and
// if fewer calls at once are no quicker, the present times become the usual ones. Under a
// limit, each verdict of calm raises it and each verdict of slow lowers it, as in TCP.
type estimator struct {
	evidence evidence
	traffic  traffic
	cpu      cpuWatch
	episode
	// These are when calls began to be slow, when that was first sure, and when the limit last changed.
	onset, doubt, changed              mark
	lastDemand, firstExpiry, nextTrial time.Duration
	expiries                           int
}

// An episode is what lasts from a slowdown until the limit is lifted.
type episode struct {
	belief belief
	// Calls last became slow at the ceiling. Those with at most safe in flight count as usual.
	limit, ceiling, safe float64
	// These are the calls a second that ended before the limit took effect, at safe, and before the latest of several cuts.
	openRate, safeRate, rateBefore float64
	checked                        mark // This is when the rate under the limit was last set against openRate.
	steady                         bool // The server kept up with its calls before the limit.
	// These say that since the latest cut, no heavy call has fitted, and there has been no calm.
	draining, uncalmed bool
	overflow           float64 // So many calls have waited as long as they could.
	released           int     // So many waiters went in at once when it was lifted.
	lastRaise          time.Duration
}

func newEstimator(now time.Duration, read func() runQueue) *estimator {
	start := mark{at: now}
	e := &estimator{traffic: traffic{mark: start, began: start}, onset: start, cpu: cpuWatch{read: read}}
	e.reopen(true)
	return e
}

func (e *estimator) places() float64       { return min(e.limit, e.cpu.limit()) }
func (e *estimator) firm() bool            { return e.belief == full || e.cpu.bound }
func (e *estimator) learns(inUse int) bool { return e.belief < onTrial || float64(inUse) <= e.safe+1 }

func (e *estimator) standard(s *sample) standard {
	if e.belief == onTrial || e.belief == full {
		return strict
	} else if e.belief != helped && float64(s.inUse) > 2*e.traffic.proven.peak {
		return prompt
	}
	return lenient
}

// watch takes in a timed call that has got a place, and returns its sample if it is to be watched.
func (e *estimator) watch(t *tenant, method string, now, deadline time.Duration, inUse int) *sample {
	if e.draining && !t.light() && float64(inUse) <= e.limit+1 {
		e.traffic.at = now
		e.onDrained()
	}
	// Calls from a busier server may have been slow themselves, so they are no peers.
	most := margin*float64(inUse) + minLight/2
	if e.belief >= onTrial {
		most = min(most, max(e.safe+1, e.traffic.proven.peak))
	}
	call := sample{pastCall: pastCall{inUse: int32(inUse)}, began: now, deadline: deadline}
	return e.evidence.watch(t, method, call, int(most), e.learns(inUse), e.belief >= onTrial)
}

// finish takes in the end of a call, whose sample may be nil.
func (e *estimator) finish(s *sample, now time.Duration, inUse int) {
	v, proven := &e.evidence, &e.traffic.proven
	e.traffic.ends++
	if s == nil || s.since != v.since || s.began < s.history.began-1 {
		return
	}
	// A caller gives up a little before the deadline that the server sees.
	expired := now >= s.deadline-(s.deadline-s.began)/16
	// A call that a flood overtook was slowed by it, however calm its start.
	if e.belief < onTrial || e.draining && s.began < e.changed.at {
		s.inUse = max(s.inUse, int32(inUse-minLight)/2)
	}
	s.history.end(s, now, !expired && e.learns(int(s.inUse)))
	if s.index < 0 {
		return
	}
	v.count(s, now, e.standard(s), !expired)
	v.drop(s)
	switch {
	case !expired:
		e.expiries = max(e.expiries-1, 0)
	case (now-s.began).Seconds()*proven.rate < maxLag*proven.mean, !s.light && v.witnesses >= 1:
		// A tenant can bring this about by itself, with short deadlines or long polls.
	case e.expiries == 0:
		e.expiries, e.firstExpiry = 1, now
	case e.expiries < maxExpiries-1 || s.began >= e.firstExpiry || proven.peak == 0:
		e.expiries++ // The last must have begun after the first expired, or a long stall would do.
	}
}

func (e *estimator) review(now time.Duration, inUse, waiting int, callTime float64) {
	t, v := &e.traffic, &e.evidence
	v.review(now, math.Exp(-(now-t.at).Seconds()/(callTime/4)), e.standard) // A quarter covers the tolerances.
	t.at, t.inUse = now, inUse
	if waiting > 0 {
		e.lastDemand = now
	}
	e.cpu.review(t.mark, e.lastDemand)
	if v.slow < 1 {
		e.onset = t.mark
	}
	if v.slow < slowBound && e.belief != excused {
		e.doubt = mark{}
	}
	t.current.slow = t.current.slow || v.slow >= slowBound || e.belief >= onTrial || e.belief == excused && float64(inUse) > maxLag*t.proven.peak
	proven, plateau := t.endPeriod(callTime)
	v.proven = t.proven.end
	if e.draining && (now-e.changed.at).Seconds() >= 4*callTime {
		e.onDrained() // By now, only light calls can be filling the limit.
	}
	over := (now - e.lastDemand).Seconds() > max(overloadMemory, memoryCalls*callTime)
	switch {
	case e.belief == excused && (proven || plateau), e.belief >= onTrial && over:
		if plateau && e.belief == excused && (t.last.peak < maxLag*t.proven.peak || now < e.nextTrial) {
			t.proven = t.last // The server carries this much now, and a later stall must not pass for a surge.
		}
		e.reopen(e.belief == excused && plateau)
	case e.expiries >= maxExpiries && !e.draining && inUse > 1:
		// Calls that all run until their deadlines take equally long, so only the deadlines show the overload.
		v.forget(now)
		e.cut(full, float64(inUse), min(max(t.proven.peak, float64(inUse)/blindCut), float64(inUse)/4))
	case e.belief >= onTrial && (v.calm >= slowBound || v.calm >= calmBound && e.belief != onTrial && !e.draining):
		e.onCalm(callTime)
	case e.belief == onTrial && e.overflow > e.limit:
		e.reopen(false)
		e.belief, e.released = excused, waiting
	case e.belief == excused:
		e.onExcused()
	case v.slow >= slowBound && e.belief == roomy:
		e.onSlowdown(callTime)
	case v.slow >= max(slowBound, 5*math.Log(1+v.calls)) && !e.draining:
		// The bound grows with the calls that were counted, each of which was a chance to reach it.
		e.onSlowAtLimit(callTime)
	}
}

// onDrained starts to judge a cut, once the calls from before it have gone.
func (e *estimator) onDrained() {
	if !e.steady && e.checked.at == 0 {
		e.openRate, _ = e.traffic.rate(e.changed)
	}
	// A blind cut may be less than light calls alone hold, and then no call would ever count as usual.
	if inUse := float64(e.traffic.inUse); e.safe == e.limit && e.ceiling >= blindCut*e.limit && inUse < maxLag*e.limit {
		e.limit, e.safe = max(e.limit, inUse), max(e.limit, inUse)
	}
	e.draining = false
	e.change(e.limit)
}

func (e *estimator) onCalm(callTime float64) {
	t, v := &e.traffic, &e.evidence
	learning := v.proven < v.since && e.limit == e.safe // The usual times come from this limit.
	v.calm, e.belief, e.uncalmed, e.rateBefore = 0, max(e.belief, helped), false, 0
	switch target := nearCeiling * e.ceiling; {
	case e.lastDemand < t.at && e.belief == helped:
		e.reopen(false)
	case e.draining && v.witnesses >= 1 && v.proven > v.since:
		// Light calls are quick again although the long ones are still there, so the cut went too far.
		e.limit = max(e.limit, backoff*min(e.ceiling, float64(t.inUse)))
	case learning && v.calls < 2*enoughPeers, e.draining, e.lastDemand < e.lastRaise, float64(t.inUse) < e.limit/2:
	case e.limit < target:
		// While the server has room, its rate of calls is in proportion to the limit.
		least, most := t.rate(e.changed)
		if learning {
			e.safeRate = least
		}
		step := min(max(climb, backoff*e.openRate/most), maxLag)
		e.change(min(step*e.limit, e.limit+max((target-e.limit)/2, growth*e.limit)))
		e.lastRaise = t.at
	default:
		// Well past the ceiling, the server has evidently grown, and the steps grow too.
		step := min(max(growth*e.limit, (e.limit-e.ceiling)/4), (climb-1)*e.limit)
		e.limit, e.lastRaise = e.limit+step*min((t.at-e.lastRaise).Seconds()/callTime, 1), t.at
	}
}

// onSlowdown acts on slow calls while there is no limit.
func (e *estimator) onSlowdown(callTime float64) {
	t, v, inUse := &e.traffic, &e.evidence, float64(e.traffic.inUse)
	// Callers that start together take a few ticks to arrive, which is no pile-up.
	e.doubt = cmp.Or(e.doubt, t.mark)
	if t.at-e.doubt.at <= 3*tick {
		e.doubt.inUse = int(max(t.current.peak, t.last.peak))
	}
	// Quick calls that do not pile up leave time to see if it passes, and what the server does with no limit.
	e.steady = t.inUse < 2*e.doubt.inUse && callTime < quickCall
	e.openRate, _ = t.rate(e.doubt)
	switch {
	case e.steady && t.at-e.doubt.at < rateWindow:
	case t.at < e.nextTrial:
		e.belief, e.changed = excused, t.mark
	case t.surged(e.onset, v.newcomers):
		limit := t.firstLimit(e.onset)
		e.cut(full, min(max(float64(e.onset.inUse), 2*limit), inUse), limit)
	default:
		if v.witnesses > 0.25 {
			v.heavySince = t.at
		}
		e.cut(onTrial, inUse, min(inUse/2, t.proven.mean+1))
	}
}

// onExcused sets a limit after all if calls pile up too far. Behind a slow dependency, they do so only until they begin to end.
func (e *estimator) onExcused() {
	t, inUse := &e.traffic, float64(e.traffic.inUse)
	more, ends := float64(t.inUse-e.doubt.inUse), t.ends-e.changed.ends
	explained := max(maxLag*t.proven.peak+float64(max(e.released-ends, 0)), 1.1*t.last.peak)
	if ends < maxExpiries {
		e.doubt = t.mark
	} else if more > float64(ends)/16+3*math.Sqrt(inUse) && inUse > explained && e.expiries < maxTenantSamples {
		e.evidence.heavySince, e.steady = t.at, false
		e.cut(full, inUse, t.proven.peak)
	}
}

func (e *estimator) onSlowAtLimit(callTime float64) {
	t := &e.traffic
	least, most := t.rate(e.changed)
	costly := false
	// A dip follows each cut, so the cost of the limit is judged over several windows.
	if _, lately := t.rate(e.checked); t.at-e.checked.at >= 4*rateWindow {
		// Calls that drain are half done, so they may end twice as fast as the server can keep up.
		costly = e.checked.at > 0 && (e.steady && lately < keptRate*e.openRate || e.overflow == 0 && callTime < quickCall && lately < e.openRate/2)
		e.checked = t.mark
	}
	switch {
	case e.belief == onTrial, costly:
		// The limit does not help, or this server does more with more calls, as one that works in batches does.
		e.nextTrial = t.at + trialRest
		e.reopen(true)
	case most < keptRate*e.rateBefore, e.uncalmed && e.limit <= max(t.proven.mean, 1):
		// Cuts have cost calls and cured nothing, so the usual times are wrong. The limit climbs again from here.
		e.evidence.forget(t.at)
		e.change(e.limit)
		e.ceiling, e.safe, e.rateBefore, e.uncalmed = maxLag*e.limit, e.limit, 0, false
	case e.limit >= climb*e.safe && e.safe >= minLight/2 && most < margin*e.safeRate:
		// More places did no more, so the server was full already when the usual times were learned.
		e.evidence.forget(t.at)
		e.cut(full, e.limit, e.safe/2)
	case e.uncalmed:
		e.rateBefore = least
		e.cut(full, e.limit, cutAgain*e.limit)
	default:
		e.cut(full, e.limit, backoff*e.limit)
	}
	e.safeRate = 0
}

func (e *estimator) cut(b belief, ceiling, limit float64) {
	e.change(max(limit, 1))
	e.belief, e.ceiling, e.safe, e.draining, e.uncalmed = b, ceiling, min(e.safe, e.limit), true, true
	e.lastRaise, e.lastDemand = e.traffic.at, e.traffic.at
}

// reopen lifts the limit. With forget, the present times become the usual ones.
func (e *estimator) reopen(forget bool) {
	e.episode = episode{safe: math.Inf(1)}
	e.change(math.Inf(1))
	if forget {
		e.evidence.forget(e.traffic.at)
	}
}

// change sets the limit, which only calls that begin from now on can judge.
func (e *estimator) change(limit float64) {
	e.limit, e.changed, e.expiries, e.evidence.balance = limit, e.traffic.mark, 0, balance{from: e.traffic.at}
}
