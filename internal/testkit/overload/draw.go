package overload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// maxRate is the most calls a second that a drawn server can do. It keeps a run to a few seconds.
const maxRate = 40_000

// A shape is a distribution of call times.
type shape struct {
	name string
	work func(mean time.Duration) Work
	// slow is the time of the calls that take most of the server, and deadline a
	// caller's patience, both as multiples of the mean.
	slow, deadline float64
}

var shapes = []shape{
	{"narrow", func(mean time.Duration) Work { return About(scale(mean, 0.956)) }, 1, 10},
	{"heavy-tailed", func(mean time.Duration) Work { return lognormal(scale(mean, 0.325), 1.5) }, 5, 100},
	{"two-humped", func(mean time.Duration) Work { return cached(scale(mean, 0.046)) }, 5, 50},
}

// A draw is a scenario in the making.
type draw struct {
	*rand.Rand
	Scenario
	shape shape
	// These are the mean times of the quiet calls and of the loud ones.
	quietTime, loudTime time.Duration
}

func (d *draw) uniform(least, most float64) float64 { return least + (most-least)*d.Float64() }

func (d *draw) logUniform(least, most float64) float64 {
	return math.Exp(d.uniform(math.Log(least), math.Log(most)))
}

// sometimes reports true once in n times, and then adds the feature to the name.
func (d *draw) sometimes(n int, feature string) bool {
	if d.IntN(n) > 0 {
		return false
	}
	d.Name += ", " + feature
	return true
}

// crowd returns tenants whose calls would keep so many workers busy.
func (d *draw) crowd(name string, tenants int, workers float64, mean time.Duration) Crowd {
	return Crowd{Name: name, Tenants: tenants, Rate: workers / mean.Seconds(), Work: d.shape.work(mean), Deadline: scale(mean, d.shape.deadline)}
}

// newDraw draws a server, and quiet tenants that use between two shares of it.
func newDraw(random *rand.Rand, least, most float64) *draw {
	d := &draw{Rand: random}
	d.Workers, d.Shared, d.shape = int(d.logUniform(4, 1001)), d.IntN(2) == 0, shapes[d.IntN(len(shapes))]
	d.loudTime = scale(sec, d.logUniform(float64(d.Workers)/maxRate, 60))
	d.quietTime = d.loudTime
	if d.IntN(2) == 0 {
		// A few workers cannot both be four fifths busy with long calls and leave one free for a quick one.
		longer := d.logUniform(1, min(float64(d.Workers*d.Workers)/16, 50))
		d.quietTime = max(scale(d.loudTime, 1/longer), time.Duration(d.Workers)*sec/maxRate)
	}
	quiet := d.crowd("quiet", int(d.logUniform(1, 10_001)), float64(d.Workers)*d.uniform(least, most), d.quietTime)
	quiet.Quiet = true
	d.Crowds = []Crowd{quiet}

	// A run is laid out in spans of a dozen slow calls, or 300 quiet calls, or half a second. A limiter has one to settle.
	d.Settle = max(scale(d.loudTime, 12*d.shape.slow), scale(sec, 300/quiet.Rate), sec/2)
	d.Onset, d.Length = 2*d.Settle, 11*d.Settle
	d.Name = fmt.Sprintf("%d workers, %s, %d quiet of %.3gs, loud of %.3gs", d.Workers, d.shape.name, quiet.Tenants, d.quietTime.Seconds(), d.loudTime.Seconds())
	if d.Shared {
		d.Name += ", shared"
	}
	d.IDs = d.sometimes(4, "ids")
	if d.sometimes(4, "mid-traffic") {
		d.GateFrom = d.Settle
	}
	return d
}

// DrawOverload draws a scenario in which loud tenants ask for more than the server
// can do. Each quiet tenant asks for at most half of a fair share, and each
// loud one for at least a quarter of a worker, or there would be no telling them apart.
func DrawOverload(seed uint64) Scenario {
	d := newDraw(rand.New(rand.NewPCG(seed, 1)), 0.1, 0.3)
	demand := float64(d.Workers) * d.logUniform(1.2, 4)
	loud := d.crowd("loud", int(d.logUniform(1, float64(min(d.Crowds[0].Tenants, 4*d.Workers, 300)+1))), demand, d.loudTime)
	loud.From = d.Onset
	d.Name += fmt.Sprintf(", %d loud at %.1fx", loud.Tenants, demand/float64(d.Workers))
	switch {
	case d.sometimes(8, "closed loop"):
		loud.Clients, loud.Ramp = int(demand), scale(d.Length-d.Onset, d.uniform(0, 0.2))
	case d.sometimes(7, "bursts"):
		loud.Burst, loud.Every = int(demand/4)+1, d.loudTime/4
	case d.sometimes(6, "slower"):
		loud.From, loud.Work = 0, d.shape.work(d.loudTime/10).slowing(10, d.Onset, d.Onset)
	case d.sometimes(5, "cold"):
		// No limiter can help until the calls that it never saw have gone, which takes up to a deadline.
		unseen := min(d.GateFrom, max(loud.Deadline, sec))
		loud.From, d.Length, d.Onset = 0, d.Length-d.Onset+d.GateFrom+unseen, d.GateFrom+unseen
	case d.sometimes(4, "shrinking"):
		d.ResizeAt, d.ResizeTo = d.Onset+4*d.Settle, d.Workers*3/4
	}
	if d.sometimes(8, "stalls") {
		// Any limit refuses calls while the server idles in a stall, so these stay within what the judge allows.
		d.StallEvery = scale(d.Settle, d.uniform(2, 6))
		d.Stall = min(scale(d.quietTime, d.uniform(1, 5)), d.StallEvery/100)
	}
	if d.sometimes(8, "slow readers") {
		loud.Read = scale(d.loudTime, d.uniform(0.1, 1))
	}
	d.Crowds = append(d.Crowds, loud)
	// It has at least as long as in the named scenarios.
	d.Length, d.Settle = d.Length+max(usualSettle-d.Settle, 0), max(d.Settle, usualSettle)
	return d.Scenario
}

// DrawRoom draws a scenario whose server, with that seed and no limiter, is never full.
// A stall or a slow dependency never begins together with a surge. With calls that take
// longer than they may wait, only refusing some could tell that from an overload.
func DrawRoom(seed uint64) Scenario {
	random := rand.New(rand.NewPCG(seed, 2))
	for {
		if sc := drawCalm(random); !Play(sc, seed, NoLimiter).full {
			return sc
		}
	}
}

func drawCalm(random *rand.Rand) Scenario {
	d := newDraw(random, 0.01, 0.1)
	d.Room = true
	busy := d.crowd("loud", int(d.logUniform(1, 301)), float64(d.Workers)*d.logUniform(0.02, 0.4), d.loudTime)
	d.Name += fmt.Sprintf(", %d loud", busy.Tenants)
	if d.sometimes(2, "surge") {
		busy.From = d.Onset
	}
	if d.sometimes(3, "bursts") {
		busy.Burst, busy.Every = int(busy.Rate*d.loudTime.Seconds())+1, scale(d.loudTime, d.logUniform(2, 20))
	}
	if d.sometimes(4, "slow readers") {
		busy.Read = scale(d.loudTime, d.logUniform(0.2, 4))
	}
	if d.sometimes(3, "stalls") {
		d.StallEvery, d.Stall = scale(d.Settle, d.uniform(3, 6)), scale(d.quietTime, d.logUniform(1, 20))
	}
	d.Crowds = append(d.Crowds, busy)
	if d.sometimes(2, "slow dependency") {
		k, from := d.uniform(1.5, 4), scale(d.Settle, d.uniform(3, 9))
		to := from
		if d.sometimes(2, "creeping") {
			to = d.Length
		}
		for i := range d.Crowds {
			d.Crowds[i].Work = d.Crowds[i].Work.slowing(k, from, to)
		}
	}
	return d.Scenario
}
