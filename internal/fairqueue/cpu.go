package fairqueue

import (
	"math"
	"runtime/metrics"
	"time"
)

const (
	// maxRunnable is how many goroutines for each CPU may wait for one before they count as a backlog.
	maxRunnable = 8
	// cpuStartAfter is how many reviews in a row must find a backlog.
	cpuStartAfter = 3
	// A check that finds calls waiting on something else adds doubt, and one that does not takes 1 away.
	cpuDoubt, cpuMaxDoubt = 4, 16
	// cpuLease is how long the cure lasts after the latest check that found it working.
	// It is shorter than the default wait, so that a mistake delays calls and refuses few.
	cpuLease = 200 * time.Millisecond
)

// A cpuWatch notices handlers that are bound by the CPU.
//
// Calls to those queue in the Go scheduler, before any interceptor sees them. Once
// a call runs, it is as quick as ever. So their latency says little, but the
// scheduler's queue does. The cure is fewer places than CPUs: the CPU that is left
// moves calls from the scheduler's queue into the fair one.
//
// A burst of calls or a background job can look the same, and the cure would starve
// handlers that only wait. So it lasts only while checks find it working.
type cpuWatch struct {
	readScheduler func() scheduler

	bound  bool
	cpus   int
	streak int // So many reviews in a row have found a backlog.
	// background is how many runnable goroutines are taken not to be calls. Their
	// number wavers, so it takes twice as many to make a backlog.
	background int

	// These are for the present cure.
	doubt     int
	confirmed time.Duration
	fewest    int // No reading since confirmed had fewer runnable goroutines.
}

// A scheduler is the Go scheduler at one moment, as a running goroutine sees it.
type scheduler struct{ cpus, running, runnable int }

func readScheduler() scheduler {
	// Only virtual time has no monotonic reading. Work takes none of it, so no call can be bound by the CPU.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal ignores the monotonic reading.
		return scheduler{}
	}
	samples := []metrics.Sample{
		{Name: "/sched/gomaxprocs:threads"},
		{Name: "/sched/goroutines/running:goroutines"},
		{Name: "/sched/goroutines/runnable:goroutines"},
	}
	metrics.Read(samples)
	return scheduler{int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64()), int(samples[2].Value.Uint64())}
}

// backlog reports whether many goroutines are runnable, besides so many that are accounted for.
func (s scheduler) backlog(besides int) bool { return s.runnable-besides > maxRunnable*s.cpus }

// review reports whether the handlers are CPU-bound.
func (w *cpuWatch) review(now time.Duration, inUse int) (bound bool) {
	s := w.readScheduler()
	w.cpus, w.fewest = s.cpus, min(w.fewest, s.runnable)
	if s.runnable < w.background {
		w.background -= max((w.background-s.runnable)/8, 1)
	}
	switch {
	case w.bound && w.doubt >= cpuMaxDoubt:
		w.bound = false
	case w.bound && now-w.confirmed > cpuLease:
		// What the cure did not clear is something other than calls.
		w.bound, w.background = false, w.fewest
	case w.bound:
	case !s.backlog(inUse+2*w.background) || inUse < s.cpus:
		w.streak = 0
	case w.streak+1 < cpuStartAfter:
		w.streak++
	default:
		w.bound, w.streak, w.doubt = true, 0, 0
		w.confirmed, w.fewest = now, s.runnable
	}
	return w.bound
}

// check tests the cure while calls wait. Its caller must not be one of the calls in flight.
func (w *cpuWatch) check(now time.Duration, inUse int) {
	if !w.bound {
		return
	}
	s := w.readScheduler()
	switch {
	case s.running-1+s.runnable < inUse:
		// A CPU-bound call is always running or runnable. One of those running is the caller.
		w.doubt += cpuDoubt
	case !s.backlog(inUse):
		w.doubt, w.confirmed, w.fewest = max(w.doubt-1, 0), now, math.MaxInt
	}
}

func (w *cpuWatch) places() int { return max(w.cpus-max(w.cpus/8, 1), 1) }
