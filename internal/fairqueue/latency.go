package fairqueue

import (
	"math"
	"time"
)

// Latencies are compared as logarithms, so a difference is a ratio: an inflation
// of 0.22 means that calls take 1.25 times as long as usual.

const (
	// latencyFloor is added to every latency, so that a delay which nobody would
	// notice does not look like a large share of a very quick call.
	latencyFloor = time.Millisecond
	// jitter is the latency up to which calls count as equally quick. On a busy
	// machine, timers and the scheduler alone can delay a call that long.
	jitter = 4 * time.Millisecond
	// maxInflation bounds what one call can say, either way.
	maxInflation = 2.5
	// maturity is how many times its usual latency ago a call must have begun to be
	// judged. Judging only those that have ended would favour the quick.
	maturity = 1.5
	// minVariance keeps a class of very regular calls from seeming certain.
	minVariance = 0.2 * 0.2
	// driftTime is how slowly a usual latency follows the calls of a calm server.
	driftTime = 10 * time.Second
)

func logLatency(d time.Duration) float64 { return math.Log(float64(max(d, jitter) + latencyFloor)) }

// A class is one tenant's calls to one method. Each is compared with its own
// usual latency, so that slow work does not look like congestion.
type class struct {
	usual, variance float64
	count           int
	first, last     time.Duration // These are when the calls that it learned from ended.
	// known says that the class has been seen for long enough to judge by. The
	// first calls to end are the quickest, so a count alone would not do.
	known bool
}

// learn takes in a latency from which shift has been taken away.
func (c *class) learn(latency, shift float64, now time.Duration) {
	if c.count == 0 {
		c.first, c.usual = now, latency
	}
	c.count++
	c.update(latency, now, 1/float64(c.count))
	c.known = c.known || c.count >= 8 && float64(now-c.first) >= 5*math.Exp(c.usual+shift)
}

// drift is learn at its slowest, however little the class has learned so far.
func (c *class) drift(latency float64, now time.Duration) { c.update(latency, now, 0) }

func (c *class) update(latency float64, now time.Duration, minRate float64) {
	rate := max(minRate, min(float64(now-c.last)/float64(driftTime), 1.0/16))
	deviation := latency - c.usual
	c.usual += rate * deviation
	c.variance += rate * (deviation*deviation - c.variance)
	c.last = now
}

// A sample is one call that is being timed.
type sample struct {
	class      *class
	began      time.Duration
	concurrent int // So many calls were in flight when it began.
	// If cold is set, timeLeft is how far off its deadline was, or zero for none.
	cold     bool
	timeLeft time.Duration

	ended   bool
	latency float64
}

// A round is the calls by which one state of the server is judged.
type round struct {
	began   time.Duration
	samples []*sample
}

// A reading is what a round's mature calls say.
type reading struct {
	count, ended int
	// inflation is their mean latency over the usual. A call in flight counts for
	// its age, so calls that are stuck are noticed before they end.
	inflation  float64
	margin     float64 // This is the standard error of the inflation.
	concurrent float64
}

// read judges the round against the usual latencies, each moved by shift.
func (r *round) read(now time.Duration, shift float64) (total reading) {
	var variance float64
	for _, s := range r.samples {
		usual, age := s.class.usual+shift, logLatency(now-s.began)
		if age < usual+math.Log(maturity) {
			continue
		}
		latency := age
		if s.ended {
			latency = s.latency
			total.ended++
		}
		total.count++
		total.inflation += min(max(latency-usual, -maxInflation), maxInflation)
		total.concurrent += float64(s.concurrent)
		variance += max(s.class.variance, minVariance)
	}
	if n := float64(total.count); n > 0 {
		total.inflation, total.concurrent, total.margin = total.inflation/n, total.concurrent/n, math.Sqrt(variance)/n
	}
	return total
}
