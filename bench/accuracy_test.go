package bench

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// Every limiter is set to 1,000 a minute, on synctest's clock.
const (
	accuracyLimit  = 1000
	accuracyWindow = time.Minute
)

// A run offers calls to one key.
type run struct {
	decide   allow
	offered  int
	admitted []time.Time
}

func (r *run) offer(calls int, gap time.Duration) {
	for range calls {
		if r.offered++; r.decide("key") {
			r.admitted = append(r.admitted, time.Now())
		}
		time.Sleep(gap)
	}
}

// most is the fullest rolling window, as a multiple of the limit.
func (r *run) most() float64 {
	most, first := 0, 0
	for i, at := range r.admitted {
		for at.Sub(r.admitted[first]) >= accuracyWindow {
			first++
		}
		most = max(most, i-first+1)
	}
	return float64(most) / accuracyLimit
}

func (r *run) refusedPercent() float64 { return 100 - 100*float64(len(r.admitted))/float64(r.offered) }

// TestAccuracy prints its figures as benchmark results, for benchstat.
func TestAccuracy(t *testing.T) {
	const flood = accuracyWindow / (10 * accuracyLimit)
	for _, c := range []struct {
		name, unit string
		play       func(*run) float64
		ours       float64
	}{
		{"edge-burst", "x-limit", func(r *run) float64 {
			r.offer(1, accuracyWindow-time.Second/10)
			r.offer(2*accuracyLimit, 0)
			r.offer(20*accuracyLimit, flood)
			return r.most()
		}, 1},
		{"10x-flood", "x-limit", func(r *run) float64 {
			r.offer(50*accuracyLimit, flood)
			return r.most()
		}, 1},
		{"900-every-61s", "%-refused", func(r *run) float64 {
			for range 60 {
				r.offer(900, 0)
				time.Sleep(61 * time.Second)
			}
			return r.refusedPercent()
		}, 0},
		{"steady-98%", "%-refused", func(r *run) float64 {
			r.offer(10*980, accuracyWindow/980)
			return r.refusedPercent()
		}, 0},
	} {
		for _, l := range contenders {
			synctest.Test(t, func(t *testing.T) {
				got := c.play(&run{decide: l.make(t, accuracyLimit, accuracyWindow)})
				fmt.Printf("BenchmarkAccuracy/case=%s/limiter=%s 1 %.4f %s\n", c.name, l.name, got, c.unit)
				if l.name == "tenantlimit" {
					assert.InDelta(t, c.ours, got, 0, c.name)
				}
			})
		}
	}
}
