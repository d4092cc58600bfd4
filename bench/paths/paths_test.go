package paths

import (
	"flag"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
)

var (
	measure = flag.Bool("measure", false, "run TestPaths and TestSlowLanes, which print times")
	rounds  = flag.Int("rounds", 15, "how many turns each side takes")
)

const turnTime = 25 * time.Millisecond

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

// must turns an error in setting up into a panic.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A job makes call number i, and reports whether it ended as the path intends.
type job func(i int) bool

// A side is one way to do a path's work. start sets it up for some tenants, and
// returns what gives each calling goroutine its job.
type side struct {
	name  string
	start func(tb testing.TB, tenants []string) func() job
}

// A path's first side is ours. One named floor does only what no limiter can avoid, and is not a peer.
type path struct {
	name    string
	tenants func() []string
	callers int // With none, there is one for each CPU.
	sides   []side
}

func (p path) callersOn(cpus int) int {
	if p.callers > 0 {
		return p.callers
	}
	return cpus
}

// A runner is a side that is ready to be timed.
type runner struct {
	name   string
	newJob func() job
	next   int
	wrong  atomic.Int64
}

// ready calls every tenant, out of order, so that calling them in order does not walk through memory.
func ready(tb testing.TB, s side, tenants []string) *runner {
	const primeStride = 7919
	r := &runner{name: s.name, newJob: s.start(tb, tenants)}
	warm := r.newJob()
	calls := max(len(tenants), 1000)
	for i := range calls {
		warm(i * primeStride % calls)
	}
	return r
}

func (r *runner) jobs(callers int) (jobs []job) {
	for range callers {
		jobs = append(jobs, r.newJob())
	}
	return jobs
}

// run shares calls among the jobs, and returns the time between calls in nanoseconds.
func (r *runner) run(jobs []job, calls int) float64 {
	// The callers start this many calls apart, so that they are not on the same tenant at once.
	const apart = 50_037
	each := max(calls/len(jobs), 1)
	var running sync.WaitGroup
	start := time.Now()
	for n, call := range jobs {
		first := r.next + n*apart
		running.Go(func() {
			for i := range each {
				if !call(first + i) {
					r.wrong.Add(1)
				}
			}
		})
	}
	running.Wait()
	r.next += each
	return float64(time.Since(start)) / float64(each*len(jobs))
}

// callsInATurn finds how many calls take about turnTime. The first try is only a rough guide to the second.
func (r *runner) callsInATurn(jobs []job) int {
	calls := 200
	for range 2 {
		calls = max(int(float64(turnTime)/r.run(jobs, calls)), 20*len(jobs))
	}
	return calls
}

// allocations returns how many a call makes, on average.
func (r *runner) allocations(jobs []job, calls int) float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r.run(jobs, calls)
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs-before.Mallocs) / float64(calls)
}

func (r *runner) assertAsIntended(t *testing.T) {
	t.Helper()
	assert.Zero(t, r.wrong.Load(), "%s: calls that did not end as the path intends", r.name)
}

func median(xs []float64) float64 { return slices.Sorted(slices.Values(xs))[len(xs)/2] }

// A comparison is the result of one path, on one number of CPUs. Times are in nanoseconds.
type comparison struct {
	ours, peer, ratio float64
	floor             float64 // This is 0 if the path has no floor.
	peerName          string
	allocations       float64
}

// compare has the sides take turns.
func compare(runners []*runner, callers int) comparison {
	jobs := make([][]job, len(runners))
	calls := make([]int, len(runners))
	for i, r := range runners {
		jobs[i] = r.jobs(callers)
		calls[i] = r.callsInATurn(jobs[i])
	}
	times := make([][]float64, len(runners))
	for range *rounds {
		for i, r := range runners {
			times[i] = append(times[i], r.run(jobs[i], calls[i]))
		}
	}

	c := comparison{ours: median(times[0]), allocations: runners[0].allocations(jobs[0], calls[0])}
	fastest := 1
	for i := 1; i < len(runners); i++ {
		if runners[i].name == "floor" {
			c.floor = median(times[i])
		} else if median(times[i]) < median(times[fastest]) {
			fastest = i
		}
	}
	ratios := make([]float64, *rounds)
	for round := range ratios {
		ratios[round] = times[fastest][round] / times[0][round]
	}
	c.peerName = runners[fastest].name
	c.peer = median(times[fastest])
	c.ratio = median(ratios)
	return c
}

func (c comparison) cells() string {
	return fmt.Sprintf("%.0f | %s %.0f | %.2f", c.ours, c.peerName, c.peer, c.ratio)
}

// TestPaths prints the table.
func TestPaths(t *testing.T) {
	if !*measure {
		t.Skip("needs -measure")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	fmt.Println("| Path | 1 CPU: ours, ns | Fastest peer, ns | Ratio | 2 CPUs: ours, ns | Fastest peer, ns | Ratio | Allocations | Floor on 1 CPU, ns |")
	fmt.Println("|---" + strings.Repeat("|--:", 8) + "|")
	for _, p := range paths {
		t.Run(p.name, func(t *testing.T) {
			var runners []*runner
			for _, s := range p.sides {
				runners = append(runners, ready(t, s, p.tenants()))
			}
			on := func(cpus int) comparison {
				runtime.GOMAXPROCS(cpus)
				runtime.GC()
				return compare(runners, p.callersOn(cpus))
			}
			oneCPU := on(1)
			twoCPUs := on(2)
			floorCell := ""
			if oneCPU.floor > 0 {
				floorCell = fmt.Sprintf("%.0f", oneCPU.floor)
			}
			fmt.Printf("| `%s` | %s | %s | %.1f | %s |\n", p.name, oneCPU.cells(), twoCPUs.cells(), oneCPU.allocations, floorCell)
			for _, r := range runners {
				r.assertAsIntended(t)
			}
		})
	}
}

// TestCallsEndAsIntended keeps every side working between measurements, with a few tenants.
func TestCallsEndAsIntended(t *testing.T) {
	slow.Sequential(t)
	for _, p := range paths {
		t.Run(p.name, func(t *testing.T) {
			tenants := p.tenants()
			tenants = tenants[:min(len(tenants), 100)]
			for _, s := range p.sides {
				r := ready(t, s, tenants)
				r.run(r.jobs(1), len(tenants))
				r.assertAsIntended(t)
			}
		})
	}
}

func BenchmarkPaths(b *testing.B) {
	for _, p := range paths {
		b.Run(p.name, func(b *testing.B) {
			for _, s := range p.sides {
				b.Run(s.name, func(b *testing.B) {
					r := ready(b, s, p.tenants())
					jobs := r.jobs(p.callersOn(runtime.GOMAXPROCS(0)))
					b.ReportAllocs()
					b.ResetTimer()
					r.run(jobs, b.N)
				})
			}
		})
	}
}
