package fairqueue

import (
	"math"
	"slices"
	"time"
)

const (
	// tolerance is the inflation past which the server counts as slow.
	tolerance = 0.22
	// A round is judged by at least minSamples calls, and takes in at most maxSamples.
	minSamples, maxSamples = 4, 512
	// maxRound is when a round that has shown nothing for sure gives way to a new one.
	maxRound = 2 * time.Second
	// maxLag is the longest wait for the calls that showed a lag, since some may never end.
	maxLag = 10 * time.Second

	// minOpenLimit is the least that the limit comes down to for want of use.
	minOpenLimit = 16
	// useMemory is how long the limit, and the estimator, remember the number of calls in flight.
	useMemory = 2 * time.Second
	// demandMemory is how long after the last call had to wait that an overload is over.
	demandMemory = 5 * time.Second
	// probeInterval is the time between tries at more places, near the known capacity.
	probeInterval = time.Second
)

// A phase is what the estimator believes about the server.
type phase uint8

const (
	// In open, nothing says that the server is full. The limit follows demand, and refuses nothing.
	open phase = iota
	// In lagging, calls have become slow although there were no more of them than
	// usual. So the work itself is slower, and the estimator waits to see how much.
	lagging
	// In cutting, the limit has been lowered to see whether that makes calls quicker.
	cutting
	// In full, it did. The limit stays just under the point where calls slow down.
	full
)

// An estimator finds a server's capacity from the latency of its calls.
//
// Slow calls alone do not show that a server is full: something that it depends on
// may be slow. What shows it is that fewer calls at once are quicker. So the
// estimator lowers the limit for as long as that helps, and undoes the cut that
// did not. Whatever latency it then sees is the best to be had, and becomes the usual.
type estimator struct {
	limit, max int
	phase      phase

	round round
	// shift moves every class's usual latency, when the work has changed as a whole.
	shift float64
	// inflation is the mean over the calm rounds at this limit, which had so many calls.
	inflation float64
	calmCalls int
	best      float64 // This is the lowest such mean since the last cut.
	latest    float64 // This is the inflation at the latest review.

	// before is the round that led to the present cut, or that showed the lag.
	before      round
	limitBefore int
	// ceiling is the lowest limit that is known to be too high, or zero. Up to safe,
	// the limit may grow quickly.
	ceiling, safe int
	// verified says that in this overload, a cut has already failed to beat the usual latency.
	verified bool
	probes   int // So many tries at more places have gone well in a row.

	usualUse      float64 // So many calls are in flight on a calm server.
	peak, oldPeak int
	cpu           cpuWatch
	start         coldStart
	untimed       int

	lastReview, lastDemand, lastChange, lastCalm, peakSince time.Duration
}

func newEstimator(most, inUse int, now time.Duration) *estimator {
	cpu := cpuWatch{readScheduler: readScheduler}
	return &estimator{limit: min(max(2*inUse, minOpenLimit), most), max: most, round: round{began: now}, lastCalm: now, cpu: cpu}
}

func (e *estimator) setMax(most int) {
	if e.phase == open && !e.cpu.bound {
		// The old ceiling may have been all that held the limit so low.
		e.limit = max(e.limit, minOpenLimit)
	}
	e.max, e.limit = most, min(e.limit, most)
}

// congested reports whether there is reason to refuse calls.
func (e *estimator) congested() bool {
	return e.phase == cutting || e.phase == full || e.cpu.bound || e.limit == e.max
}

// stretch makes room for one more call, unless the server is congested.
func (e *estimator) stretch(inUse int) bool {
	if e.congested() || inUse >= e.max {
		return false
	}
	e.limit = min(max(e.limit, inUse+1+(inUse+1)/headroom+1), e.max)
	return true
}

// admit records a call, and reports whether to time it. Once a round is full a
// few calls still are, to keep the reviews going.
func (e *estimator) admit(inUse int) bool {
	e.peak = max(e.peak, inUse)
	e.untimed++
	return len(e.round.samples) < maxSamples || e.untimed%64 == 0
}

func (e *estimator) sample(c *class, now time.Duration, inUse int) *sample {
	s := &sample{class: c, began: now, concurrent: inUse, cold: e.start.active(now)}
	if c.known && len(e.round.samples) < maxSamples {
		e.round.samples = append(e.round.samples, s)
	}
	return s
}

// finish records a timed call's end. A known class learns only on an open server,
// or its usual latency would creep up under the very congestion that it measures.
func (e *estimator) finish(s *sample, took time.Duration) {
	s.ended, s.latency = true, logLatency(took)
	now := s.began + took
	expired := s.cold && e.start.record(s, took)
	switch {
	case expired:
		// Its latency is that of its deadline, which says nothing about the work.
	case e.phase == open && e.latest < tolerance/2:
		s.class.learn(s.latency-e.shift, e.shift, now)
	case !s.class.known:
		s.class.learn(s.latency-e.shift-max(e.latest, 0), e.shift, now)
	case e.phase == open:
		s.class.drift(s.latency-e.shift, now)
	}
}

// review moves the limit. While the queue is draining down to it, calls say nothing about it.
func (e *estimator) review(now time.Duration, inUse int, draining bool) {
	e.lastReview = now
	wasBound := e.cpu.bound
	if e.cpu.review(now, inUse) {
		e.phase, e.ceiling = open, 0
		e.change(now, e.cpu.places())
		return
	}
	if e.phase == cutting && now-max(e.lastDemand, e.lastChange) > demandMemory {
		e.phase, e.ceiling = open, 0
		e.change(now, e.limitBefore)
	}
	if wasBound {
		e.change(now, max(2*inUse, minOpenLimit))
	}
	if draining && e.phase == cutting {
		e.round = round{began: now}
		return
	}
	r := e.round.read(now, e.shift)
	if r.count >= minSamples {
		e.latest = r.inflation
	}
	switch e.phase {
	case lagging:
		e.reviewLag(now)
	case cutting:
		e.reviewCut(now, r)
	default:
		e.reviewLoad(now, r)
	}
	if now-e.peakSince >= useMemory {
		e.peak, e.oldPeak, e.peakSince = inUse, e.peak, now
	}
	if e.phase == full && now-e.lastDemand > demandMemory {
		e.phase, e.ceiling = open, 0
	}
	if e.phase == open {
		// A limit far above recent use would let the start of a flood in whole.
		e.limit = min(e.limit, max(2*max(e.peak, e.oldPeak), minOpenLimit))
	}
}

// exhausted reports whether the round will say no more than r does.
func (e *estimator) exhausted(now time.Duration, r reading) bool {
	return r.count == maxSamples || now-e.round.began > maxRound && r.count >= len(e.round.samples)/2
}

func (e *estimator) reviewLoad(now time.Duration, r reading) {
	if r.count < minSamples {
		return
	}
	switch {
	case r.inflation > tolerance && r.inflation-3*r.margin > tolerance/4:
		e.onSlow(now, r)
	case r.inflation+3*r.margin < -tolerance && r.ended == r.count:
		// Calls have become quicker, so the server may have room for more as well.
		e.shift, e.safe = e.shift+r.inflation, e.limit+e.limit/4
		e.change(now, e.limit)
	case r.inflation+2*r.margin < tolerance && r.inflation+3*r.margin > -tolerance && r.count >= 4*minSamples,
		r.margin < tolerance/8, e.exhausted(now, r):
		e.onCalm(now, r)
	}
}

func (e *estimator) onSlow(now time.Duration, r reading) {
	e.before = e.round
	if e.phase == open && r.concurrent <= 1.3*e.usualUse+2*math.Sqrt(e.usualUse) {
		e.phase = lagging
		e.change(now, e.limit)
		return
	}
	if e.phase == open {
		// The limit may have been well above what was in flight.
		e.limit = min(e.limit, int(r.concurrent+r.concurrent/headroom)+1)
		e.ceiling, e.verified = 0, false
		e.cut(now, math.Exp(-r.inflation))
		return
	}
	// The limit crept up to here, so it is not far too high.
	e.cut(now, 1)
}

func (e *estimator) cut(now time.Duration, factor float64) {
	e.phase, e.limitBefore, e.probes = cutting, e.limit, 0
	e.change(now, min(int(float64(e.limit)*min(max(factor, 0.5), 0.8)+0.5), e.limit-1))
}

func (e *estimator) onCalm(now time.Duration, r reading) {
	e.usualUse += min(float64(now-e.lastCalm)/float64(useMemory), 1) * (r.concurrent - e.usualUse)
	e.lastCalm = now
	e.start.sawCalm(now)
	e.calmCalls = min(e.calmCalls+r.count, maxSamples)
	e.inflation += (r.inflation - e.inflation) * float64(r.count) / float64(e.calmCalls)

	wanted := e.lastDemand >= e.round.began && r.inflation <= tolerance
	e.round = round{began: now}
	switch {
	case !wanted:
	case e.phase == open:
		e.change(now, 2*e.limit)
	case e.limit < e.safe:
		e.change(now, min(e.limit+max(e.limit/16, 1), e.safe))
	case now-e.lastChange >= e.probeDelay():
		e.best = min(e.best, e.inflation)
		// Well past the ceiling, the server has evidently grown, and the steps double.
		if e.limit > e.ceiling+e.ceiling/8 {
			e.probes = min(e.probes+1, 3)
		}
		e.change(now, e.limit+max(e.limit<<e.probes/32, 1))
	}
}

// probeDelay returns how long a full server stays at one limit before it tries
// more. A try that fails slows everyone for a moment, so where that is likely,
// tries are rare. They never stop, in case the usual latency is out of date.
func (e *estimator) probeDelay() time.Duration {
	switch {
	case e.inflation > e.best+tolerance/4:
		return 8 * probeInterval
	case e.limit >= e.ceiling*7/8 && e.limit <= e.ceiling:
		return 3 * probeInterval
	case e.probes > 0:
		return probeInterval / 2
	default:
		return probeInterval
	}
}

// reviewLag waits for the calls that showed the lag to end, and takes their latency for the usual.
func (e *estimator) reviewLag(now time.Duration) {
	r := e.before.read(now, e.shift)
	e.limit = min(max(e.limit, int(2*(e.usualUse+1)*math.Exp(r.inflation))), e.max)
	if r.ended >= r.count*7/8 || r.inflation > maxInflation-tolerance || now-e.lastChange > maxLag {
		// The earlier calls in the round may have been from before the lag.
		late := round{samples: slices.Clip(e.before.samples[len(e.before.samples)/2:])}
		e.shift += max(r.inflation, late.read(now, e.shift).inflation)
		e.phase = open
		e.change(now, e.limit)
	}
}

func (e *estimator) reviewCut(now time.Duration, r reading) {
	if r.count < minSamples {
		return
	}
	before := e.before.read(now, e.shift)
	gain, margin := before.inflation-r.inflation, math.Hypot(before.margin, r.margin)
	// On a full server, latency is in proportion to the calls in flight.
	expected := math.Log(float64(e.limitBefore) / float64(e.limit))
	// Calls that are still in flight may yet turn out slower.
	settled := r.ended >= r.count*7/8
	sure := r.count >= 8*minSamples && gain > 2.5*margin || gain > 5*margin || e.exhausted(now, r) && gain > margin
	helped := e.limit < e.limitBefore && gain > tolerance/2 && sure && settled
	switch {
	case helped && e.verified && (gain < expected/2 || gain > 1.5*expected+2*margin):
		// The gain is out of proportion to the cut, so what ended was a passing delay.
		e.settle(now, e.limitBefore)
	case helped && e.verified && r.inflation+r.margin < tolerance/2:
		e.ceiling = e.limitBefore
		e.settle(now, e.limit)
	case helped, e.limit > 1 && r.inflation > maxInflation-tolerance:
		e.ceiling, e.before = e.limitBefore, e.round
		e.cut(now, math.Exp(-r.inflation))
	case gain+2*r.margin < expected/2 && before.ended >= before.count*7/8 && settled, e.exhausted(now, r):
		if both := (before.inflation + r.inflation) / 2; math.Abs(both) > margin {
			e.shift += both
		}
		e.settle(now, e.limitBefore)
	}
}

// settle ends the cuts, at a limit that is known not to slow calls.
func (e *estimator) settle(now time.Duration, limit int) {
	e.phase = open
	if e.ceiling > 0 {
		e.phase, e.verified, e.safe, e.best = full, true, limit+(e.ceiling-limit)/4, tolerance/2
	}
	e.change(now, limit)
}

// change sets the limit, which only calls that begin from now on can judge.
func (e *estimator) change(now time.Duration, limit int) {
	e.limit, e.lastChange = min(max(limit, 1), e.max), now
	e.round, e.calmCalls = round{began: now}, 0
}
