package fairqueue

import (
	"runtime/metrics"
	"slices"
	"time"
)

// A wait for a CPU is long from this many seconds. The runtime lets a goroutine run for 10 ms, so a wait of
// twice that means that busy goroutines are queuing.
const longWait = 0.02

// A runQueue is the Go scheduler at one moment.
type runQueue struct {
	cpus      uint64
	active    uint64 // This many goroutines are running or runnable.
	longWaits uint64 // This is a running total of the times that a goroutine had a long wait for a CPU.
}

// backlog returns the number of goroutines that wait for a CPU, less the number of calls in flight.
func (q runQueue) backlog(inUse int) int { return int(q.active) - int(q.cpus) - inUse }

func readRunQueue() runQueue {
	// A time with no monotonic reading comes from a virtual clock, as in testing/synctest. Work takes no virtual
	// time, so no call can be bound by the CPU.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal ignores the monotonic reading.
		return runQueue{}
	}
	samples := []metrics.Sample{
		{Name: "/sched/gomaxprocs:threads"},
		{Name: "/sched/goroutines/running:goroutines"},
		{Name: "/sched/goroutines/runnable:goroutines"},
		{Name: "/sched/latencies:seconds"},
	}
	metrics.Read(samples)
	cpus, running, runnable, latencies := samples[0].Value, samples[1].Value, samples[2].Value, samples[3].Value

	q := runQueue{cpus: cpus.Uint64(), active: running.Uint64() + runnable.Uint64()}
	waits := latencies.Float64Histogram()
	firstLong, _ := slices.BinarySearch(waits.Buckets, longWait)
	for _, n := range waits.Counts[firstLong:] {
		q.longWaits += n
	}
	return q
}
