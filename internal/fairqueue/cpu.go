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
	// The cure starts, and ends, once so many more windows speak for that than against. One pause is not enough.
	cpuWindows = 3
)

// A cpuWatch notices handlers that are bound by the CPU.
//
// Calls to those queue in the Go scheduler, before any interceptor sees them, and once a
// call runs it is as quick as ever. The cure is no more places than CPUs, which moves the
// line from the scheduler into the fair queue. A background job or a batching server
// looks the same, so the cure ends if it costs calls or leaves the CPUs idle.
type cpuWatch struct {
	read          func() runQueue
	last          runQueue
	bound         bool
	votes, idle   int  // These are the windows that speak for a change, and the checks that failed less those that did not.
	first, window mark // These are the starts of the first window with long waits, and of the present one.
	rate          float64
	retryAt       time.Duration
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

// limit leaves an eighth of the CPUs free, to take calls off the network.
func (w *cpuWatch) limit() float64 {
	if !w.bound {
		return math.Inf(1)
	}
	return float64(w.last.cpus - w.last.cpus/8)
}

// check tests the cure while calls wait. A call that is bound by the CPU is always active, and so is the caller, which is none of them.
func (w *cpuWatch) check(inUse int) {
	if w.bound && w.read().active <= uint64(inUse) {
		w.idle += 2
	}
	w.idle--
}

func (w *cpuWatch) review(now mark, lastDemand time.Duration) {
	if now.at-w.window.at < rateWindow {
		return
	}
	window, last, idle := w.window, w.last, w.idle > 0
	w.window, w.last, w.idle = now, w.read(), 0
	_, rate := now.rateSince(window)
	change := w.last.longWaits > last.longWaits && last.cpus > 0 && now.at >= w.retryAt
	if w.bound {
		change = idle || rate < keptRate*w.rate || (now.at-lastDemand).Seconds() > overloadMemory
	}
	if w.votes == 0 {
		w.first = window
	}
	switch {
	case !change:
		w.votes = max(w.votes-1, 0)
	case w.votes+1 < cpuWindows:
		w.votes++
	default:
		if w.bound && lastDemand > window.at {
			w.retryAt = now.at + 3*trialRest // This cure refuses calls, so it rests for longer than a trial.
		}
		w.bound, w.votes = !w.bound, 0
		w.rate, _ = now.rateSince(w.first)
	}
}
