package fairqueue

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// Far below the ceiling, a verdict of calm multiplies the limit by climb, which keeps an overshoot
	// within twice the usual time. Near it, the limit creeps by growth in a call's time, so that
	// an overshoot is gone in under a hundredth of a cycle. A verdict of slow costs a fifth.
	climb, nearCeiling, growth, backoff = 1.5, 0.9, 1.0 / 32, 0.8
	// A limit must keep this share of the rate of calls, which is the least that counts as useful.
	keptRate = 0.8
	// rateWindow is long enough for a rate of calls to outlast a pause of the runtime or the disk, and for two quick calls.
	rateWindow, quickCall = 200 * time.Millisecond, 0.1
	// After a limit that did not help, none is tried for so long, which keeps their cost to a hundredth.
	trialRest = 100 * rateWindow
	// An overload is over once no call has waited for so many seconds, longer than a client's backoff, or for memoryCalls calls' time.
	overloadMemory = 5
	// So many watched calls must run into their deadlines to show a collapse, which takes two tenants or two turns.
	maxExpiries = 2 * maxTenantSamples
	// A call that ends in time makes up for this much of one that did not. Quick calls still do on a server that has collapsed.
	inTime = 0.125
	// With nothing else to go by, a collapse is cut by this factor. Deadlines are often as many times a call's time.
	blindCut = 64
	// Usual times from a full server show as slow under a limit of less than this many times their own. Times that vary widely need as much.
	trusted = 1.75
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

// A baseline says where the usual times of calls come from.
type baseline uint8

const (
	fromCalm baseline = iota // They are from before the overload.
	stale                    // They are from the overload itself, and are dropped once the cut has drained.
	untested                 // They are from under the limit, where the server may have been full still.
	tested                   // A higher limit has been found calm too.
)

// An estimator finds the server's capacity. Where it is unsure, it lets calls through.
//
// Slow calls alone do not show a full server, since a dependency may be slow. So a slowdown
// sets a firm limit only if it came with a surge of calls. Otherwise the limit is on trial, and
// if fewer calls at once are no quicker, the present times become the usual ones. Under a
// limit, each verdict of calm raises it and each verdict of slow lowers it, as in TCP.
type estimator struct {
	usage    *usage
	evidence evidence
	traffic  traffic
	cpu      cpuWatch
	episode
	// These are when calls began to be slow, when that was first sure, when the limit
	// last changed, and when a slow dependency could last explain the calls in flight.
	onset, doubt, changed, explained   mark
	lastDemand, firstExpiry, nextTrial time.Duration
	expiries                           float64
}

// An episode is what lasts from a slowdown until the limit is lifted.
type episode struct {
	belief   belief
	baseline baseline
	// Calls last became slow at the ceiling. Those with at most safe in flight count as usual.
	limit, ceiling, safe float64
	openRate             float64 // So many calls a second ended before the limit took effect.
	checked              mark    // This is when the rate under the limit was last set against openRate.
	steady               bool    // The server kept up with its calls before the limit.
	// These say that since the latest cut, no heavy call has fitted, and there has been no calm.
	draining, uncalmed bool
	overflow           float64       // So many calls have waited as long as they could.
	released           int           // So many waiters went in at once when a trial was given up.
	lastStep           time.Duration // This is when the limit last moved, even by a creep.
}

func newEstimator(u *usage, now time.Duration, read func() runQueue) *estimator {
	start := mark{at: now}
	e := &estimator{usage: u, traffic: traffic{mark: start, began: start}, onset: start, cpu: cpuWatch{read: read}}
	e.reopen(true)
	return e
}

func (e *estimator) places() float64 { return min(e.limit, e.cpu.limit()) }

// usual returns the most calls in flight whose times count as usual. Where
// there are no others to go by, that takes in the light calls over the limit.
func (e *estimator) usual() float64 {
	if e.baseline == fromCalm {
		return e.safe + 1
	}
	return max(strict.tolerance*e.safe+3, e.usage.light)
}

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
		most = min(most, max(e.usual(), e.traffic.proven.peak))
	}
	s := sample{pastCall: pastCall{inUse: int32(inUse)}, began: now, deadline: deadline, since: e.evidence.since}
	return e.evidence.watch(t, method, s, int(most), float64(inUse) <= e.usual(), e.belief >= onTrial, e.belief < onTrial || e.baseline == untested)
}

// finish takes in the end of a timed call, whose sample may be nil.
func (e *estimator) finish(s *sample, now time.Duration) {
	v, proven := &e.evidence, &e.traffic.proven
	if s == nil || s.since != v.since {
		return
	}
	// A caller gives up a little before the deadline that the server sees.
	expired := now >= s.deadline-(s.deadline-s.began)/16
	s.history.end(s, now, !expired && float64(s.inUse) <= e.usual())
	if s.index >= 0 {
		v.count(s, now, e.standard(s), !expired)
		v.drop(s)
	}
	switch {
	case !expired:
		e.expiries = max(e.expiries-inTime, 0)
	case (now-s.began).Seconds()*proven.rate < maxLag*proven.mean, !s.light && v.witnesses >= 1 && v.slow < slowBound:
		// A tenant can bring this about by itself, with short deadlines or long polls.
	case e.expiries == 0:
		e.expiries, e.firstExpiry = 1, now
	case e.expiries < maxExpiries-1 || s.began >= e.firstExpiry || proven.peak == 0:
		e.expiries++ // The last must have begun after the first expired, or a long stall would do.
	}
}

func (e *estimator) review(now time.Duration, inUse, waiting int) {
	t, v, callTime := &e.traffic, &e.evidence, e.usage.callTime()
	if e.belief == full {
		v.slow = max(v.slow, 0) // A firm limit lets in no bursts.
	}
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
		if plateau && e.belief == excused {
			// The server carries this much now, and a later stall must not pass for a surge.
			peak := min(t.last.peak, maxLag*t.proven.peak)
			t.proven.peak, t.proven.mean, t.proven.end = peak, min(t.last.mean, peak), t.last.end
		}
		e.reopen(e.belief == excused && plateau)
	case e.expiries >= maxExpiries && !e.draining && inUse > 1:
		// Calls that all run until their deadlines take equally long, so only the deadlines show the overload.
		e.guess(float64(inUse), min(max(t.proven.peak, float64(inUse)/blindCut), float64(inUse)/4))
	case (e.belief == onTrial || e.belief == helped) && e.overflow > e.limit:
		e.reopen(false)
		e.belief, e.released = excused, waiting
	case e.belief >= onTrial && (v.calm >= slowBound || v.calm >= calmBound && e.belief != onTrial && !e.draining):
		e.onCalm(callTime)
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
	if e.baseline == stale {
		e.evidence.forget(e.traffic.at)
		e.baseline, e.safe = untested, e.limit
	}
	e.draining = false
	e.change(e.limit)
}

func (e *estimator) onCalm(callTime float64) {
	t, v := &e.traffic, &e.evidence
	learning := v.proven < v.since && e.limit == e.safe // The usual times come from this limit.
	v.calm, e.belief, e.uncalmed = 0, max(e.belief, helped), false
	if e.baseline == untested && !learning {
		e.baseline = tested
	}
	switch target := nearCeiling * e.ceiling; {
	case e.lastDemand < t.at && e.belief == helped:
		e.reopen(false)
	case learning && v.calls < 2*enoughPeers, e.draining, e.lastDemand < e.lastStep, float64(t.inUse) < e.limit/2:
	case learning && e.baseline == untested:
		e.change(2 * e.limit) // On a server that was full already, calls now take twice as long, which shows soon.
	case e.limit < target:
		e.change(min(climb*e.limit, e.limit+max((target-e.limit)/2, growth*e.limit)))
	default:
		// Well past the ceiling, the server has evidently grown, and the steps grow too.
		step := min(max(growth*e.limit, (e.limit-e.ceiling)/4), (climb-1)*e.limit)
		e.limit, e.lastStep = e.limit+step*min((t.at-e.lastStep).Seconds()/callTime, 1), t.at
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
	surged := t.surged(e.onset, slices.ContainsFunc(v.samples, func(s *sample) bool { return v.isNew(s.history) }))
	switch {
	case e.steady && t.at-e.doubt.at < rateWindow:
	case t.at < e.nextTrial:
		e.belief, e.changed = excused, t.mark
	case surged && t.proven.peak == 0:
		// The calls in flight have had a few calls' time to pile up.
		limit := max(float64(e.onset.inUse)/4, inUse/16)
		e.guess(min(max(float64(e.onset.inUse), 2*limit), inUse), limit)
	case surged:
		limit := t.firstLimit(e.onset)
		e.cut(full, min(max(float64(e.onset.inUse), 2*limit), inUse), limit)
	default:
		e.cut(onTrial, inUse, min(inUse/2, t.proven.mean+1))
	}
}

// onExcused sets a limit after all if calls pile up too far, and stay so as others end, which
// is not so in a stall. Behind a slow dependency, they pile up only until they begin to end.
func (e *estimator) onExcused() {
	t, inUse, ends := &e.traffic, float64(e.traffic.inUse), e.traffic.ends-e.changed.ends
	if inUse <= max(maxLag*t.proven.peak+float64(max(e.released-ends, 0)), 1.1*t.last.peak) {
		e.explained = t.mark
	}
	if ends < maxExpiries {
		e.doubt = t.mark
	} else if t.ends-e.explained.ends >= maxExpiries && float64(t.inUse-e.doubt.inUse) > float64(ends)/16+3*math.Sqrt(inUse) {
		e.steady, e.baseline = false, tested
		e.cut(full, inUse, t.proven.peak)
	}
}

func (e *estimator) onSlowAtLimit(callTime float64) {
	t := &e.traffic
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
	case e.uncalmed && e.limit <= max(t.proven.mean/2, 1):
		// Cuts have cured nothing, so the usual times are wrong. The limit climbs again from here.
		e.guess(maxLag*e.limit, e.limit)
	case e.baseline != fromCalm && e.safe >= minLight/2 && (e.baseline == untested && e.limit > e.safe || e.limit < trusted*e.safe):
		// The server was full already when the usual times were learned.
		e.guess(e.limit, e.safe/2)
	default:
		e.cut(full, e.limit, backoff*e.limit)
	}
}

// guess sets a firm limit with no usual times to go by. They are learned under it.
func (e *estimator) guess(ceiling, limit float64) {
	e.cut(full, ceiling, limit)
	e.baseline = stale
}

func (e *estimator) cut(b belief, ceiling, limit float64) {
	e.change(max(limit, 1))
	e.belief, e.ceiling, e.safe, e.draining, e.uncalmed = b, ceiling, min(e.safe, e.limit), true, true
	e.lastDemand = e.traffic.at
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
	e.limit, e.changed, e.lastStep = limit, e.traffic.mark, e.traffic.at
	e.expiries, e.evidence.balance = 0, balance{from: e.traffic.at}
}
