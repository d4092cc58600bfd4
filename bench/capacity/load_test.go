package capacity

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

var sweep = flag.Bool("sweep", false, "measure every capacity, and print the tables")

const (
	loudTenant    = "loud"
	quietTenants  = 4
	quietDeadline = time.Second
	retryPause    = 10 * time.Millisecond

	// noCapacity, as a number of places, lets every call in.
	noCapacity = 0
)

func newLimiter(places int64) (*tenantlimit.Limiter, error) {
	policies, err := policy.NewSet(policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(1_000_000_000)},
		Capacity: policy.Capacity{Concurrency: places},
	})
	if err != nil {
		return nil, err
	}
	return tenantlimit.New(policies)
}

// A load is one loud tenant and the quiet ones.
type load struct {
	duration time.Duration
	// quietRate is the calls a second of all quiet tenants together.
	quietRate   float64
	loudCallers int
	loudStart   time.Duration
	// call makes one call, and returns how long it kept a CPU or connections busy.
	call func(ctx context.Context, tenant string, random *rand.Rand) (work time.Duration, err error)
}

// A result is what became of a load.
type result struct {
	quietSent int
	// quietLatencies has an entry for each quiet call that was served, shortest first.
	quietLatencies []time.Duration
	// busy is the mean number of CPUs or connections that worked on calls that were served.
	busy float64
}

func (r result) quietServed() float64 { return float64(len(r.quietLatencies)) / float64(r.quietSent) }

// percentile is by nearest rank. It is zero if no quiet call was served.
func (r result) percentile(p int) time.Duration {
	if len(r.quietLatencies) == 0 {
		return 0
	}
	rank := (len(r.quietLatencies)*p + 99) / 100
	return r.quietLatencies[rank-1]
}

// play sends the load, and measures from when the loud tenant starts.
func (l load) play(ctx context.Context) result {
	start := time.Now()
	onset, end := start.Add(l.loudStart), start.Add(l.duration)
	var (
		calls sync.WaitGroup
		mu    sync.Mutex
		r     result
	)
	countWork := func(work time.Duration) {
		if now := time.Now(); now.Before(onset) || now.After(end) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		r.busy += float64(work) / float64(end.Sub(onset))
	}

	loudCtx, stopLoud := context.WithCancel(ctx)
	var loud sync.WaitGroup
	for caller := range l.loudCallers {
		loud.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(caller)))
			time.Sleep(time.Until(onset))
			for loudCtx.Err() == nil {
				work, err := l.call(loudCtx, loudTenant, random)
				if err != nil {
					time.Sleep(retryPause)
					continue
				}
				countWork(work)
			}
		})
	}

	arrivals := rand.New(rand.NewPCG(2, 0))
	gap := func() time.Duration { return time.Duration(arrivals.ExpFloat64() / l.quietRate * float64(time.Second)) }
	for due := start.Add(gap()); due.Before(end); due = due.Add(gap()) {
		time.Sleep(time.Until(due))
		tenant := fmt.Sprint("quiet-", arrivals.IntN(quietTenants))
		random := rand.New(rand.NewPCG(3, arrivals.Uint64()))
		measured := !due.Before(onset)
		if measured {
			r.quietSent++
		}
		sent := due
		calls.Go(func() {
			ctx, cancel := context.WithDeadline(ctx, sent.Add(quietDeadline))
			defer cancel()
			work, err := l.call(ctx, tenant, random)
			if err != nil || !measured {
				return
			}
			countWork(work)
			mu.Lock()
			defer mu.Unlock()
			r.quietLatencies = append(r.quietLatencies, time.Since(sent))
		})
	}

	// The overload lasts until the last quiet call has its answer.
	calls.Wait()
	time.Sleep(time.Until(end))
	stopLoud()
	loud.Wait()
	slices.Sort(r.quietLatencies)
	return r
}

const columns = "%8s %13s %9s %9s %11s\n"

func printHeading(title string) {
	fmt.Printf("\n%s\n"+columns, title, "places", "quiet served", "p50", "p99", "throughput")
}

// printRow takes the number of CPUs or connections that the server has.
func printRow(places int64, r result, resources int) {
	name := fmt.Sprint(places)
	if places == noCapacity {
		name = "none"
	}
	percent := func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
	latency := func(p int) string { return fmt.Sprint(r.percentile(p).Milliseconds(), " ms") }
	fmt.Printf(columns, name, percent(r.quietServed()), latency(50), latency(99), percent(r.busy/float64(resources)))
}
