package fairqueue

// A background job is taken to delay a call's arrival by at most this many seconds.
const maxJobDelay = 2

// A jobWatch notices when a background job may be what makes calls slow.
//
// While a job keeps the CPUs busy, calls reach the limiter in clumps, and each clump looks like a surge. But a
// job only delays calls, and adds none. So the total since before the job began is no higher than usual.
type jobWatch struct {
	usualRate float64 // At most this many calls a second came in the last window with CPUs to spare.
	crowded   bool    // Since then, runnable goroutines have clearly outnumbered the calls in flight.
	surplus   float64 // Since then, this many more calls have arrived than usual. Calls that are delayed make it negative.
}

// endWindow updates j with the window between two marks.
func (j *jobWatch) endWindow(from, to mark, hadLongWaits bool, backlog int) {
	crowded := backlog >= clearBacklog
	if !hadLongWaits && !crowded {
		*j = jobWatch{}
		_, j.usualRate = to.rateSince(from)
		return
	}
	j.crowded = j.crowded || crowded
	// The floor keeps a long job from hiding a later flood.
	j.surplus = max(j.surplusAt(from, to), -maxJobDelay*j.usualRate)
}

// surplusAt returns the surplus part of the way through the window that began at from.
func (j *jobWatch) surplusAt(from, now mark) float64 {
	elapsed := (now.at - from.at).Seconds()
	return j.surplus + float64(now.arrivals-from.arrivals) - margin*j.usualRate*elapsed
}

// jobExplainsSurge reports whether what looks like a surge may be the usual calls, held up by a background job.
func (w *cpuWatch) jobExplainsSurge(now mark) bool {
	if w.job.surplusAt(w.window, now) > 0 {
		return false
	}
	return w.job.crowded || w.read().backlog(now.inUse) >= clearBacklog
}
