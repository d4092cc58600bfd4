// Package overload plays overloads against any limiter, in virtual time.
package overload

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A Gate is any limiter. It may wait, and says whether the call may go on.
type Gate func(ctx context.Context, tenant string) (release func(), ok bool)

// A Result is what came of the calls that were measured.
type Result struct {
	Served  float64       // This is the share of the quiet tenants' calls.
	P99     time.Duration // This is of the quiet tenants' calls that were served.
	Useful  float64       // This share of the server went on calls that succeeded.
	Jain    float64       // This is the fairness index of Time.
	Refused int
	Time    map[string]time.Duration // This is each loud tenant's time on the server.
}

func (r Result) String() string {
	return fmt.Sprintf("quiet served %5.1f%%  p99 %4dms  useful %3.0f%%  jain %.2f  refused %d",
		100*r.Served, r.P99.Milliseconds(), 100*r.Useful, r.Jain, r.Refused)
}

// A run is one scenario in play.
type run struct {
	Scenario
	admit  Gate
	server *server
	start  time.Time
	skip   time.Duration
	calls  sync.WaitGroup

	mu        sync.Mutex
	result    Result
	useful    time.Duration
	sent      int
	latencies []time.Duration
}

// Play runs a scenario against the gate that open returns, and measures from skip on.
func Play(t *testing.T, sc Scenario, skip time.Duration, open func(*testing.T, Scenario) Gate) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		r := &run{Scenario: sc, admit: open(t, sc), start: time.Now(), skip: skip}
		r.server = &server{workers: sc.Workers, shared: sc.Shared, at: r.start}
		r.result.Time = map[string]time.Duration{}
		room := time.Duration(sc.Workers) * (sc.Length - skip)
		if sc.ResizeAt > 0 {
			room += time.Duration(sc.ResizeTo-sc.Workers) * (sc.Length - max(skip, sc.ResizeAt))
			time.AfterFunc(sc.ResizeAt, func() { r.server.update(func() { r.server.workers = sc.ResizeTo }) })
		}
		for i, c := range sc.Crowds {
			r.calls.Go(func() { r.send(c, rand.New(rand.NewPCG(cmp.Or(sc.Seed, 7), uint64(i)))) })
		}
		r.calls.Wait()
		result = r.summarize(room)
	})
	return result
}

func (r *run) send(c Crowd, random *rand.Rand) {
	for time.Sleep(c.From); time.Since(r.start) < r.Length; {
		tenant := fmt.Sprint(c.Name, random.IntN(c.Tenants))
		work := time.Duration(float64(c.Work) * math.Exp(random.NormFloat64()*cmp.Or(r.Spread, 0.3)))
		if r.LagAt > 0 && time.Since(r.start) >= r.LagAt {
			work *= 3
		}
		r.calls.Go(func() { r.call(c, tenant, work) })
		time.Sleep(time.Duration(random.ExpFloat64() / c.Rate / float64(c.Tenants) * float64(time.Second)))
	}
}

func (r *run) call(c Crowd, tenant string, work time.Duration) {
	began := time.Since(r.start)
	ctx, cancel := context.WithTimeout(context.Background(), max(time.Second, 10*c.Work))
	defer cancel()
	release, admitted := r.admit(ctx, tenant)
	served := admitted && r.server.do(ctx, work)
	if admitted {
		release()
	}
	ended := time.Since(r.start)

	r.mu.Lock()
	defer r.mu.Unlock()
	if served && ended >= r.skip && ended < r.Length {
		r.useful += work
		if !c.Quiet {
			r.result.Time[tenant] += work
		}
	}
	if began < r.skip {
		return
	}
	if !admitted {
		r.result.Refused++
	}
	if c.Quiet {
		r.sent++
	}
	if c.Quiet && served {
		r.latencies = append(r.latencies, ended-began)
	}
}

func (r *run) summarize(room time.Duration) Result {
	result := r.result
	result.Served, result.Useful = float64(len(r.latencies))/float64(r.sent), float64(r.useful)/float64(room)
	if len(r.latencies) > 0 {
		slices.Sort(r.latencies)
		result.P99 = r.latencies[len(r.latencies)*99/100]
	}
	var sum, squares float64
	for _, d := range result.Time {
		sum, squares = sum+d.Seconds(), squares+d.Seconds()*d.Seconds()
	}
	if squares > 0 {
		result.Jain = sum * sum / (squares * float64(len(result.Time)))
	}
	return result
}
