package fairqueue

import (
	"math"
	"time"
)

// A state is what the estimator believes about the server. These are the usual paths:
//
//	an overload:        roomy -> full -> roomy
//	a slow dependency:  roomy -> onTrial -> roomy
//	a stall:            roomy -> onTrial -> helped -> roomy
//	a smaller capacity: roomy -> onTrial -> helped -> full
//
// These are all the transitions, each with the method that makes it:
//
//	From             To       When                                             Method
//	roomy            full     calls are slow, and a surge of calls came first  onSlowdown
//	roomy            onTrial  calls are slow, with no surge                    onSlowdown
//	roomy            excused  calls are slow soon after a limit did not help   onSlowdown
//	onTrial          helped   calls are calm                                   onCalm
//	onTrial          roomy    calls are still slow                             onSlowAtLimit
//	helped           roomy    calls are calm, and none waits                   onCalm
//	helped           full     calls are slow again                             onSlowAtLimit
//	helped, full     same     calls are calm, so the limit may rise            onCalm
//	full             full     calls are slow, so the limit is usually cut      onSlowAtLimit
//	helped, full     roomy    calls are slow, and the limit costs throughput   onSlowAtLimit
//	onTrial, helped  excused  too many calls have gone in over the limit       abandonTrial
//	excused          roomy    calls are quick again, or no longer pile up      endExcuse
//	excused          full     calls go on piling up while others end           onExcused
//	onTrial, helped  full     far more calls arrive than usual                 onFlood
//	excused          full     far more calls arrive than usual                 onFlood
//	any              full     calls keep running into their deadlines          onCollapse
//	any with a limit roomy    no call has waited for some seconds              lift
type state uint8

const (
	roomy   state = iota // Calls are as quick as usual. There is no limit.
	excused              // Calls are slow, probably because of a dependency. There is no limit.
	onTrial              // A limit delays calls and refuses none, to see whether fewer at once are quicker.
	helped               // They were quicker. The limit still refuses none, since a stall that has ended looks the same.
	full                 // The server is overloaded. Calls that wait too long under the limit are refused.
)

func (s state) hasLimit() bool { return s == onTrial || s == helped || s == full }

// A baseline says where the usual times of calls come from, and so how far they can be trusted.
// The usual times are the durations of past calls, with which present calls are compared.
//
//	fromCalm --limitAndRelearn--> stale --onDrained--> untested --onCalm, at a higher limit--> tested
//
// limitAndRelearn makes any baseline stale, and lifting the limit makes it fromCalm.
// onExcused goes straight to tested, since it sets a limit that the server has carried before.
type baseline uint8

const (
	fromCalm baseline = iota // The times are from before the overload.
	stale                    // They are wrong, and will be dropped once the calls from before the cut have ended.
	untested                 // They were learned under the limit, where the server may still have been full.
	tested                   // A higher limit has been found calm too, so the server was not full.
)

const (
	// An overload is over once no call has waited for this many seconds, which is longer than a client's backoff.
	overloadMemory = 5
	// A slow dependency rarely multiplies the calls in flight by more than this, whereas an overload can multiply
	// them without bound.
	maxLag = 4
	// The calls from before a cut are taken to have ended after this many times a call's time.
	drainCalls = 4
)

// An estimator finds the server's capacity. Where it is unsure, it lets calls through.
//
// It has three inputs. The evidence compares the calls' times with their usual times, and gives a verdict:
// slow, calm or neither. The traffic records how many calls the server has carried without slowing. The
// collapse counts the calls that run into their deadlines.
//
// Slow calls alone do not show a full server, since a dependency may be slow. So a slowdown
// sets a firm limit only if it came with a surge of calls. Otherwise the limit is on trial, and
// if fewer calls at once are no quicker, the present times become the usual ones. Under a
// limit, each verdict of calm raises it and each verdict of slow lowers it, as in TCP.
//
// These words have one meaning in the estimator's files:
//
//   - "A call's time" is [usage.callTime]: the duration of the calls that hold most places.
//   - Calm means that calls are about as quick as their usual times.
//   - A firm limit refuses the calls that wait too long. A limit on trial lets them in.
//   - A cut lowers the limit. The drain is the time until the calls from before it have ended.
//   - Proven traffic is traffic that the server has carried with no limit and without slowing.
//   - A surge is a rise in arrivals that comes before a slowdown. A flood is one that comes during a slowdown.
//   - In a stall, no call ends for a while, as in a pause of the runtime or the disk.
type estimator struct {
	usage    *usage
	evidence evidence
	traffic  traffic
	collapse collapse
	cpu      cpuWatch
	episode

	onset     mark // Calls began to look slow here.
	confirmed mark // A pile-up is measured from here: the first verdict of slow, unless onExcused moves it. It is zero with no slowdown.
	changed   mark // The limit was last set or lifted here, or the state became excused.
	explained mark // This is the last moment at which a slow dependency could explain the calls in flight.

	lastWait  time.Duration // A call last waited for a place at this time. A cut counts as a wait.
	nextTrial time.Duration // No limit is tried before this time.
}

// An episode is what lasts from a slowdown until the limit is lifted.
type episode struct {
	state    state
	baseline baseline

	limit    float64
	ceiling  float64       // Calls last became slow with this many in flight.
	lowest   float64       // This is the lowest limit of the episode, or since the usual times were learned again.
	lastCalm float64       // This is the limit at the latest verdict of calm, or zero.
	lastStep time.Duration // The limit last changed at this time, counting the small steps of creepUp.
	cuts     cutProgress
	before   beforeLimit

	costChecked mark    // The throughput under the limit was last compared with before here.
	overflow    float64 // This many calls have waited as long as they could, and then gone in or been refused.
	released    int     // This many waiting calls went in at once when a trial was abandoned.
}

// cutProgress tracks the effect of the latest cuts.
type cutProgress struct {
	draining  bool // Calls from before the latest cut still fill the server, so the cut cannot be judged yet.
	sinceCalm int  // This many cuts have been made since the latest verdict of calm.
}

// beforeLimit describes the server between the slowdown and the limit.
type beforeLimit struct {
	rate      float64 // At least this many calls ended in a second.
	keepingUp bool    // Calls were quick, and did not pile up.
}

func newEstimator(u *usage, now time.Duration, read func() runQueue) *estimator {
	start := mark{at: now}
	e := &estimator{
		usage:   u,
		traffic: traffic{mark: start, periodStart: start},
		cpu:     cpuWatch{read: read},
		onset:   start,
	}
	e.lift()
	e.forgetUsualTimes()
	return e
}

// places returns the limit, which is infinite while there is none.
func (e *estimator) places() float64 { return min(e.limit, e.cpu.limit()) }

// refuses reports whether a call that has waited as long as it could is refused. Otherwise it goes in over the limit.
func (e *estimator) refuses(inUse int) bool {
	if e.cpu.state == cpuBound {
		return true
	}
	// Below the estimator's own limit, only the CPU trial can have made the call wait, and a trial refuses none.
	heldByCPUTrial := e.cpu.state == cpuOnTrial && float64(inUse) < e.limit
	return e.state == full && !heldByCPUTrial
}

// review looks at the present state of the server, and makes at most one transition.
func (e *estimator) review(now time.Duration, inUse, waiting int) {
	trend := e.observe(now, inUse, waiting)
	if e.cuts.draining && (now-e.changed.at).Seconds() >= drainCalls*e.usage.callTime() {
		e.onDrained() // Any calls still over the limit by now are light ones, which are allowed there.
	}
	switch {
	case e.state == excused && trend != unsettled:
		e.endExcuse(trend)
	case e.state.hasLimit() && e.overloadIsOver():
		e.lift()
	case e.collapse.isSure() && !e.cuts.draining && inUse > 1:
		e.onCollapse()
	case e.floodHasBegun(waiting):
		e.onFlood()
	case e.trialHasOverflowed():
		e.abandonTrial(waiting)
	case e.state.hasLimit() && e.isCalmAtLimit():
		e.onCalm()
	case e.state == excused:
		e.onExcused()
	case e.state == roomy && e.evidence.isSlow():
		e.onSlowdown()
	case e.evidence.isSlowBeyondChance() && !e.cuts.draining:
		e.onSlowAtLimit()
	}
}

// observe brings the sources and the marks up to date. It returns the trend of any period of traffic that has just ended.
func (e *estimator) observe(now time.Duration, inUse, waiting int) trend {
	callTime := e.usage.callTime()
	if e.state == full {
		e.evidence.dropCredit() // Credit offsets the slow calls of a burst, and a firm limit lets in no burst.
	}
	e.evidence.fadeCredit(now-e.traffic.at, callTime)
	e.evidence.review(now, e.standard)

	e.traffic.at = now
	e.traffic.inUse = inUse
	if waiting > 0 {
		e.lastWait = now
	}
	e.cpu.review(e.traffic.mark, e.lastWait)

	if !e.evidence.leansSlow() {
		e.onset = e.traffic.mark
	}
	if !e.evidence.isSlow() && e.state != excused {
		e.confirmed = mark{}
	}

	// More calls in flight than a slow dependency explains must not become proven traffic.
	beyondExcuse := e.state == excused && float64(inUse) > maxLag*e.traffic.proven.peak
	if e.evidence.isSlow() || e.state.hasLimit() || beyondExcuse {
		e.traffic.current.troubled = true
	}
	trend := e.traffic.endPeriod(callTime)
	e.evidence.provenUntil = e.traffic.proven.end
	return trend
}

// overloadIsOver reports whether no call has waited for some seconds, or for longer if calls are long.
func (e *estimator) overloadIsOver() bool {
	sinceWait := (e.traffic.at - e.lastWait).Seconds()
	return sinceWait > max(overloadMemory, memoryCalls*e.usage.callTime())
}

// trialHasOverflowed reports whether a limit that refuses nothing has let so many calls past that it limits nothing.
func (e *estimator) trialHasOverflowed() bool {
	return (e.state == onTrial || e.state == helped) && e.overflow > e.limit
}

// isCalmAtLimit reports whether the verdict is calm. That takes stronger evidence during a trial or a drain.
func (e *estimator) isCalmAtLimit() bool {
	if e.state == onTrial || e.cuts.draining {
		return e.evidence.isSurelyCalm()
	}
	return e.evidence.isCalm()
}

// cut lowers the limit and enters the next state. The ceiling is where calls are thought to become slow.
func (e *estimator) cut(next state, ceiling, limit float64) {
	e.setLimit(max(limit, 1))
	e.state = next
	e.ceiling = ceiling
	e.lowest = min(e.lowest, e.limit)
	e.cuts.draining = true
	e.cuts.sinceCalm++
	e.lastWait = e.traffic.at
}

// limitAndRelearn sets a firm limit when the usual times are missing or wrong. They are learned again under it.
func (e *estimator) limitAndRelearn(ceiling, limit float64) {
	e.cut(full, ceiling, limit)
	e.baseline = stale
}

// onDrained starts to judge a cut, once the calls from before it have ended.
func (e *estimator) onDrained() {
	if e.baseline == stale {
		e.forgetUsualTimes()
		e.baseline = untested
		e.lowest = e.limit
	}
	e.cuts.draining = false
	e.setLimit(e.limit)
}

// lift removes the limit, and ends the episode.
func (e *estimator) lift() {
	e.episode = episode{state: roomy, lowest: math.Inf(1)}
	e.setLimit(math.Inf(1))
}

// forgetUsualTimes makes the times of the next calls the usual ones.
func (e *estimator) forgetUsualTimes() { e.evidence.forget(e.traffic.at) }

// setLimit sets the limit and starts a new verdict, since only calls that begin under a limit can judge it.
func (e *estimator) setLimit(limit float64) {
	e.limit = limit
	e.changed = e.traffic.mark
	e.lastStep = e.traffic.at
	e.collapse = collapse{}
	e.evidence.balance = balance{from: e.traffic.at}
}
