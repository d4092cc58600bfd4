package fairqueue

import (
	"math"
	"runtime/metrics"
	"slices"
	"time"
)

const (
	// The runtime lets a goroutine run for 10 ms, so a wait of twice that many seconds means a line of busy ones.
	longWait = 0.02
	// The cure starts once such waits have been seen in so many more windows than not. One pause is not enough.
	cpuWindows = 3
	// The calls in flight must drain within so long, or they are waiting for something else.
	cpuDrain = 10 * rateWindow
)

// A cpuWatch notices handlers that are bound by the CPU.
//
// Calls to those queue in the Go scheduler, before any interceptor sees them, and once a
// call runs it is as quick as ever. The cure is fewer places than CPUs: the CPU that is
// left moves calls from the scheduler's queue into the fair one. A background job or a
// batching server looks the same, so the cure ends if the CPUs in use do too few calls.
type cpuWatch struct {
	read             func() runQueue
	last             runQueue
	bound, drained   bool
	busy, idle       int  // These are the windows with long waits, and the checks that failed less those that did not.
	first, window    mark // These are the starts of the first such window, and of the present one.
	rate             float64
	started, retryAt time.Duration
}

// A runQueue is the Go scheduler at one moment. Active goroutines are running or runnable.
type runQueue struct{ cpus, active, longWaits uint64 }

func readRunQueue() (q runQueue) {
	// Only virtual time has no monotonic reading. Work takes none of it, so no call can be bound by the CPU.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal ignores the monotonic reading.
		return q
	}
	s := []metrics.Sample{
		{Name: "/sched/gomaxprocs:threads"}, {Name: "/sched/latencies:seconds"},
		{Name: "/sched/goroutines/running:goroutines"}, {Name: "/sched/goroutines/runnable:goroutines"},
	}
	metrics.Read(s)
	waits := s[1].Value.Float64Histogram()
	from, _ := slices.BinarySearch(waits.Buckets, longWait)
	for _, n := range waits.Counts[from:] {
		q.longWaits += n
	}
	return runQueue{s[0].Value.Uint64(), s[2].Value.Uint64() + s[3].Value.Uint64(), q.longWaits}
}

// limit leaves an eighth of the CPUs free, and at least one if there are two.
func (w *cpuWatch) limit() float64 {
	if !w.bound {
		return math.Inf(1)
	}
	return float64(max(w.last.cpus-max(w.last.cpus/8, 1), 1))
}

// check tests the cure while calls wait. A call that is bound by the CPU is always active, and so is the caller, which is none of them.
func (w *cpuWatch) check(inUse int) {
	if w.bound && w.read().active <= uint64(inUse) {
		w.idle += 2
	}
	w.idle--
}

func (w *cpuWatch) review(now mark, lastDemand time.Duration) {
	if w.bound && !w.drained && float64(now.inUse) <= w.limit()+1 {
		w.drained, w.window = true, now
	}
	if now.at-w.window.at < rateWindow {
		return
	}
	window, last, idle := w.window, w.last, w.idle > 0
	w.window, w.last, w.idle = now, w.read(), 0
	switch {
	case w.bound:
		// Of the calls that the CPUs in use could do, a third may go on refusing and on noise.
		_, rate := now.rate(window)
		failed := idle || w.drained && rate < w.rate*w.limit()/float64(w.last.cpus)*2/3 || !w.drained && now.at-w.started > cpuDrain
		w.bound = !failed && now.at-lastDemand < cpuDrain
		if failed && lastDemand > window.at {
			w.retryAt = now.at + 3*trialRest // This cure refuses calls, so it rests for longer than a trial.
		}
	case w.last.longWaits == last.longWaits || last.cpus == 0 || now.at < w.retryAt:
		w.busy = max(w.busy-1, 0)
	case w.busy == 0:
		w.busy, w.first = 1, window
	case w.busy+1 < cpuWindows:
		w.busy++
	default:
		w.rate, _ = now.rate(w.first)
		w.bound, w.busy, w.drained, w.started = true, 0, false, now.at
	}
}
