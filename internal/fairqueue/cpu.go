package fairqueue

import (
	"math"
	"time"
)

// A cpuState is what a cpuWatch believes about the handlers.
//
//	From        To          When
//	cpuFree     cpuOnTrial  for some windows, goroutines wait long for a CPU and there is a backlog
//	cpuOnTrial  cpuBound    the backlog moves into the fair queue, CPUs stay busy and throughput holds
//	cpuOnTrial  cpuFree     any of those three fails, or the long waits end before a call has to queue
//	cpuBound    cpuFree     for some windows, CPUs idle, throughput is down or no call has waited lately
//
// A window is one rateWindow. The backlog is the goroutines that wait for a CPU, less the calls in flight.
type cpuState uint8

const (
	cpuFree    cpuState = iota // There is no limit.
	cpuOnTrial                 // There is about one place for each CPU. Calls may wait, and none is refused.
	cpuBound                   // The limit is the same, and calls that wait too long are refused.
)

const (
	// To leave cpuFree or cpuBound, the windows in favour of leaving must outnumber the others by this many, so
	// that one pause changes nothing.
	cpuWindows = 3
	// A trial needs this many readings of the scheduler.
	minTrialChecks = 3
	// A backlog, or a fall in one, counts only from this many goroutines, since a few come and go by chance.
	clearBacklog = 4
	// A trial is short, so it may fail by chance. The wait before the next one starts at this, and doubles with each failure.
	minCPURest = time.Second
	// This is the longest wait before the next trial. It is also the wait after cpuBound ends while calls still
	// queue.
	maxCPURest = time.Minute
)

// A cpuWatch notices handlers that are bound by the CPU.
//
// Calls to such handlers queue in the Go scheduler, before any interceptor sees them. Once a call runs, it is
// as quick as ever, so its time shows nothing. The remedy is to allow no more places than CPUs, which moves the
// backlog from the scheduler into the fair queue.
//
// A background job also makes goroutines wait, but limiting calls does not take the job's goroutines out of the
// scheduler. So the limit stays on trial until the backlog is seen to have moved.
type cpuWatch struct {
	read  func() runQueue
	state cpuState

	window  mark     // The present window began here,
	reading runQueue // and this was read then.
	votes   int      // This is the windows in favour of leaving the state, less those against.

	job    jobWatch
	before cpuSymptoms
	trial  cpuTrial
	idle   int // This is the checks in this window that found a CPU idle, less those that found none.

	rest      time.Duration // This was the wait after the latest failed trial.
	restUntil time.Duration
}

// cpuSymptoms describe the windows that led to a trial.
type cpuSymptoms struct {
	from    mark
	backlog int     // This is the smallest backlog that was seen.
	rate    float64 // At least this many calls ended in a second.
}

// A cpuTrial is what has been seen since a call first waited under the limit.
type cpuTrial struct {
	from     mark // It is zero until a call waits.
	checks   int
	shrunk   int // This many of the checks found that the backlog had shrunk.
	overflow int // This many calls have waited as long as they could, and gone in over the limit.
}

// limit leaves an eighth of the CPUs free, to take calls off the network.
func (w *cpuWatch) limit() float64 {
	if w.state == cpuFree {
		return math.Inf(1)
	}
	return float64(w.reading.cpus - w.reading.cpus/8)
}

// check reads the scheduler, to see what the limit is doing. It is called once a tick while calls wait.
func (w *cpuWatch) check(inUse int) {
	if w.state == cpuFree {
		return
	}
	q := w.read()
	w.trial.checks++
	// A call that is bound by the CPU is always active, and so is the goroutine that runs this check.
	// So with no more active goroutines than calls, some call is waiting for something else and leaves a CPU idle.
	if q.active <= uint64(inUse) {
		w.idle++
		return // This does not count as shrunk: the backlog may have been a background job that has ended.
	}
	w.idle--
	// Calls in flight are not subtracted here. If they were, calls that go in over the limit would seem to shrink
	// the backlog.
	runnable := q.backlog(0)
	if runnable <= min(w.before.backlog/2, w.before.backlog-clearBacklog) {
		w.trial.shrunk++
	}
}

// review makes any transition that is due. A call last waited for a place at lastWait.
func (w *cpuWatch) review(now mark, lastWait time.Duration) {
	if w.state == cpuOnTrial && w.trial.from == (mark{}) && lastWait == now.at {
		w.trial = cpuTrial{from: now}
		w.idle = 0
	}
	if w.state == cpuOnTrial && w.trial.from != (mark{}) {
		w.reviewTrial(now)
		return
	}
	if now.at-w.window.at < rateWindow {
		return
	}

	q := w.read()
	hadLongWaits := w.reading.cpus > 0 && q.longWaits > w.reading.longWaits
	w.job.endWindow(w.window, now, hadLongWaits, q.backlog(now.inUse))
	switch w.state {
	case cpuFree:
		w.reviewFree(now, hadLongWaits, q.backlog(now.inUse))
	case cpuOnTrial:
		if !hadLongWaits {
			w.enter(cpuFree) // The long waits ended before any call had to queue.
		}
	case cpuBound:
		w.reviewBound(now, lastWait)
	}
	w.startWindow(now, q)
}

// reviewFree starts a trial after some windows in which calls may have been queuing in the scheduler.
func (w *cpuWatch) reviewFree(now mark, hadLongWaits bool, backlog int) {
	suspect := hadLongWaits && backlog > 0 && now.at >= w.restUntil
	if w.votes == 0 {
		w.before = cpuSymptoms{from: w.window, backlog: backlog}
	}
	if suspect {
		w.before.backlog = min(w.before.backlog, backlog)
	}
	if w.vote(suspect) {
		w.before.rate, _ = now.rateSince(w.before.from)
		w.enter(cpuOnTrial)
	}
}

// reviewTrial judges the trial after one window. It does so sooner if many calls are going in over the limit,
// since the limit is then not being tested.
func (w *cpuWatch) reviewTrial(now mark) {
	trial := w.trial
	overflowing := float64(trial.overflow) > w.limit() && trial.checks >= minTrialChecks
	if now.at-trial.from.at < rateWindow && !overflowing {
		return
	}

	// Calls that went in over the limit say nothing about the throughput under it.
	withinLimit := now
	withinLimit.ends = max(now.ends-trial.overflow, trial.from.ends)
	if w.backlogMoved(now) && !w.wastesCPU(trial.from, withinLimit) {
		w.rest = 0
		w.enter(cpuBound)
	} else {
		w.rest = min(max(2*w.rest, minCPURest), maxCPURest)
		w.restUntil = now.at + w.rest
		w.enter(cpuFree)
	}
	q := w.read()
	w.job.endWindow(w.window, now, true, q.backlog(now.inUse))
	w.startWindow(now, q)
}

// backlogMoved reports whether the trial has brought waiting calls into the fair queue.
func (w *cpuWatch) backlogMoved(now mark) bool {
	trial := w.trial
	leftScheduler := trial.checks >= minTrialChecks && 2*trial.shrunk > trial.checks

	// A large backlog is mostly requests that have not been read from the network. They refill the scheduler's
	// queue as it empties, so that queue does not shrink. The sign that such a backlog has moved is that calls
	// arrive far faster than they were ending before, and faster than usual.
	arrived := float64(now.arrivals - trial.from.arrivals)
	expected := w.before.rate * max(now.at-trial.from.at, rateWindow).Seconds()
	leftNetwork := arrived > 2*expected+clearBacklog && w.job.surplusAt(w.window, now) > 0
	return leftScheduler || leftNetwork
}

// reviewBound lifts the limit after some windows in which it did harm or was not needed.
func (w *cpuWatch) reviewBound(now mark, lastWait time.Duration) {
	overloadIsOver := (now.at - lastWait).Seconds() > overloadMemory
	if !w.vote(overloadIsOver || w.wastesCPU(w.window, now)) {
		return
	}
	if callsStillWait := lastWait > w.window.at; callsStillWait {
		w.restUntil = now.at + maxCPURest
	}
	w.enter(cpuFree)
}

// wastesCPU reports whether the limit has left CPUs idle, or cost throughput, between two marks.
// It does if handlers wait for something else, or if the server works in batches.
func (w *cpuWatch) wastesCPU(from, to mark) bool {
	_, rate := to.rateSince(from)
	return w.idle > 0 || rate < keptRate*w.before.rate
}

// vote counts a window for or against leaving the state, and reports whether it is time to.
func (w *cpuWatch) vote(leave bool) bool {
	if leave {
		w.votes++
	} else {
		w.votes = max(w.votes-1, 0)
	}
	return w.votes >= cpuWindows
}

func (w *cpuWatch) enter(next cpuState) {
	w.state = next
	w.votes = 0
	w.trial = cpuTrial{}
}

func (w *cpuWatch) startWindow(now mark, q runQueue) {
	w.window = now
	w.reading = q
	w.idle = 0
}
