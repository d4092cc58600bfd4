package bench

import (
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const accuracyLimit = 1000

var realClock = flag.Bool("real-clock", false, "also measure the accuracy of go-limiter, which takes seconds")

// A run offers calls to one key, which may make accuracyLimit in a window.
type run struct {
	decide   allow
	window   time.Duration
	sleep    func(time.Duration)
	offered  int
	admitted []time.Time
}

func (r *run) offer(calls int, gap time.Duration) {
	for range calls {
		r.offered++
		if r.decide("key") {
			r.admitted = append(r.admitted, time.Now())
		}
		r.sleep(gap)
	}
}

func (r *run) flood(windows int) { r.offer(windows*10*accuracyLimit, r.window/(10*accuracyLimit)) }

// most is the fullest rolling window, as a multiple of the limit.
func (r *run) most() float64 {
	most, first := 0, 0
	for i, at := range r.admitted {
		for at.Sub(r.admitted[first]) >= r.window {
			first++
		}
		most = max(most, i-first+1)
	}
	return float64(most) / accuracyLimit
}

func (r *run) refusedPercent() float64 { return 100 - 100*float64(len(r.admitted))/float64(r.offered) }

func spin(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
		continue
	}
}

// TestAccuracy prints its figures as benchmark results, for benchstat. The
// window is a minute on synctest's clock. go-limiter reads the runtime's clock
// directly, so it runs in real time, with a minute shrunk to 300 ms.
func TestAccuracy(t *testing.T) {
	for _, c := range []struct {
		name, unit string
		play       func(*run) float64
		ours       float64
	}{
		{"edge-burst", "x-limit", func(r *run) float64 {
			r.offer(1, r.window*59/60)
			r.offer(2*accuracyLimit, 0)
			r.flood(2)
			return r.most()
		}, 1},
		{"10x-flood", "x-limit", func(r *run) float64 {
			r.flood(5)
			return r.most()
		}, 1},
		{"900-every-61s", "%-refused", func(r *run) float64 {
			for range 60 {
				r.offer(900, 0)
				r.sleep(r.window * 61 / 60)
			}
			return r.refusedPercent()
		}, 0},
		{"steady-98%", "%-refused", func(r *run) float64 {
			r.offer(10*980, r.window/980)
			return r.refusedPercent()
		}, 0},
	} {
		for _, l := range contenders {
			measure := func(t *testing.T, window time.Duration, sleep func(time.Duration)) {
				got := c.play(&run{decide: l.make(t, accuracyLimit, window), window: window, sleep: sleep})
				fmt.Printf("BenchmarkAccuracy/case=%s/limiter=%s 1 %.4f %s\n", c.name, l.name, got, c.unit)
				if l.name == "tenantlimit" {
					assert.InDelta(t, c.ours, got, 0, c.name)
				}
			}
			if l.name != "go-limiter" {
				synctest.Test(t, func(t *testing.T) { measure(t, time.Minute, time.Sleep) })
			} else if *realClock {
				measure(t, 300*time.Millisecond, spin)
			}
		}
	}
}
