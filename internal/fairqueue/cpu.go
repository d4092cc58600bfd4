package fairqueue

import (
	"runtime/metrics"
	"time"
)

const (
	// maxRunnable is how many goroutines for each CPU may wait for one.
	maxRunnable = 8
	// The watch starts after so many reviews in a row that call for it, and stops after so many that do not.
	cpuStartAfter, cpuStopAfter = 3, 20
)

// A cpuWatch notices handlers that are bound by the CPU.
//
// Calls to those queue in the Go scheduler, before any interceptor sees them. Once
// a call runs, it is as quick as ever, and no more calls are in flight than there
// are CPUs. So their latency says nothing, but the scheduler's queue does. The
// cure is fewer places than CPUs: the CPU that is left moves calls from the
// scheduler's queue into the fair one.
type cpuWatch struct {
	bound  bool
	streak int // So many reviews in a row have spoken against the present state.
	cpus   int
}

// readScheduler is a variable so that tests in virtual time can replace it.
var readScheduler = func() (cpus, running, runnable int) {
	samples := []metrics.Sample{
		{Name: "/sched/gomaxprocs:threads"},
		{Name: "/sched/goroutines/running:goroutines"},
		{Name: "/sched/goroutines/runnable:goroutines"},
	}
	metrics.Read(samples)
	return int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64()), int(samples[2].Value.Uint64())
}

// review reports whether the handlers are CPU-bound. No call has had to wait for calm.
func (w *cpuWatch) review(inUse int, calm time.Duration) (bound bool) {
	cpus, running, runnable := readScheduler()
	w.cpus = cpus
	// Far more calls than CPUs mostly wait for something else, and their latency shows it.
	against := runnable > maxRunnable*cpus && inUse >= cpus && inUse <= 2*cpus
	after := cpuStartAfter
	if w.bound {
		// One of the running goroutines is this one.
		against, after = running-1+runnable < inUse-1 || calm > time.Second, cpuStopAfter
	}
	w.streak++
	if !against {
		w.streak = 0
	}
	if w.streak >= after {
		w.bound, w.streak = !w.bound, 0
	}
	return w.bound
}

func (w *cpuWatch) places() int { return max(w.cpus-max(w.cpus/8, 1), 1) }
