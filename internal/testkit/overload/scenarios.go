package overload

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// A Scenario is a server and its traffic.
type Scenario struct {
	Name    string
	Workers int
	Shared  bool // The server runs all calls at once, and not in order.
	Room    bool // The server is never full.
	IDs     bool // Each call's method has an id in it.
	Crowds  []Crowd

	// Calls are measured from Onset until Length, and count as settled from Onset+Settle.
	Onset, Settle, Length time.Duration
	// Until GateFrom, calls bypass the limiter.
	GateFrom time.Duration
	// From ResizeAt, the server has ResizeTo workers.
	ResizeAt time.Duration
	ResizeTo int
	// Once in each StallEvery, no call ends for as long as Stall.
	StallEvery, Stall time.Duration
}

// A Crowd is tenants that behave alike. It has a Rate, Clients or a Burst.
type Crowd struct {
	Name    string
	Tenants int
	Quiet   bool
	From    time.Duration

	// Rate is the calls a second that they send together, at random times, whatever the answers.
	Rate float64
	// Clients each send a call when the last one has ended, or a tenth of a deadline
	// after it has failed. They join evenly over Ramp.
	Clients int
	Ramp    time.Duration
	// Burst calls are sent at once, this often.
	Burst int
	Every time.Duration

	Work     Work
	Read     time.Duration // A caller takes so long to read a reply.
	Deadline time.Duration // It is at least a second.
}

// Work draws the time that a call would take on an idle server.
type Work func(random *rand.Rand, now time.Duration) time.Duration

func scale(d time.Duration, k float64) time.Duration { return time.Duration(float64(d) * k) }

func lognormal(median time.Duration, sigma float64) Work {
	return func(r *rand.Rand, _ time.Duration) time.Duration {
		return scale(median, math.Exp(r.NormFloat64()*sigma))
	}
}

// About returns times that are spread narrowly around a median.
func About(median time.Duration) Work { return lognormal(median, 0.3) }

func between(least, most time.Duration) Work {
	return func(r *rand.Rand, _ time.Duration) time.Duration { return least + scale(most-least, r.Float64()) }
}

// cached hits four times in five. A miss takes a hundred times as long.
func cached(hit time.Duration) Work {
	quick, slow := About(hit), About(100*hit)
	return func(r *rand.Rand, now time.Duration) time.Duration {
		if r.IntN(5) == 0 {
			return slow(r, now)
		}
		return quick(r, now)
	}
}

// slowing makes w take k times as long, little by little between two times.
func (w Work) slowing(k float64, from, to time.Duration) Work {
	return func(r *rand.Rand, now time.Duration) time.Duration {
		progress := min(max(float64(now-from)/float64(to-from+1), 0), 1)
		return scale(w(r, now), 1+(k-1)*progress)
	}
}

// usualSettle is how long a limiter has to settle, unless calls are long.
const usualSettle = 3 * sec

// Scenarios returns the named scenarios. Unless one says otherwise, ten quiet
// tenants use a fifth of 32 workers, and trouble lasts from 10 s to 40 s.
func Scenarios() []Scenario {
	const onset = 10 * sec
	usual, tailed, twoHumped := About(20*ms), lognormal(7*ms, 1.5), cached(ms)
	lagging, creeping, minutes := usual.slowing(3, 20*sec, 20*sec), usual.slowing(3.7, 0, 40*sec), between(5*sec, 60*sec)
	quiet := func(w Work) Crowd { return Crowd{Name: "quiet", Tenants: 10, Quiet: true, Rate: 300, Work: w} }
	loud := func(tenants int, rate float64, w Work, from, deadline time.Duration) Crowd {
		return Crowd{Name: "loud", Tenants: tenants, Rate: rate, Work: w, From: from, Deadline: deadline}
	}
	all := []Scenario{
		{Name: "flood", Crowds: []Crowd{quiet(usual), loud(1, 4000, usual, onset, sec)}},
		{Name: "backfill", Crowds: []Crowd{quiet(usual), loud(1, 100, About(sec), onset, 10*sec)}},
		{Name: "many", Crowds: []Crowd{
			{Name: "quiet", Tenants: 100, Quiet: true, Rate: 300, Work: usual},
			loud(100, 400, About(200*ms), onset, 2*sec),
		}},
		{Name: "lognormal", Shared: true, Crowds: []Crowd{quiet(tailed), loud(2, 3000, tailed, onset, sec)}},
		{Name: "bimodal", Crowds: []Crowd{quiet(twoHumped), loud(2, 3000, twoHumped, onset, sec)}},
		{Name: "slower", Crowds: []Crowd{quiet(usual), loud(1, 500, usual.slowing(10, onset, onset), 0, 2*sec)}},
		{Name: "masking", Shared: true, Crowds: []Crowd{
			{Name: "quiet", Tenants: 5, Quiet: true, Rate: 20, Work: usual},
			loud(1, 2500, usual, onset, sec),
		}},
		{Name: "cold", Onset: 1, Crowds: []Crowd{quiet(usual), loud(2, 3000, usual, 0, sec)}},
		{Name: "ramp", Shared: true, Length: 70 * sec, Crowds: []Crowd{
			quiet(usual),
			{Name: "loud", Tenants: 1, Clients: 150, Ramp: 60 * sec, Work: usual, From: onset},
		}},
		{Name: "long", Workers: 64, Onset: 600 * sec, Settle: 180 * sec, Length: 2400 * sec, Crowds: []Crowd{
			{Name: "quiet", Tenants: 10, Quiet: true, Rate: 0.4, Work: minutes, Deadline: 120 * sec},
			loud(1, 5, minutes, 600*sec, 120*sec),
		}},
		{Name: "tiny", Workers: 8, Onset: sec, Settle: sec, Length: 6 * sec, Crowds: []Crowd{
			{Name: "quiet", Tenants: 10, Quiet: true, Rate: 4000, Work: About(3 * ms / 10)},
			loud(1, 40000, About(3*ms/10), sec, sec),
		}},
		{Name: "squat", Workers: 64, Settle: 20 * sec, Length: 100 * sec, Crowds: []Crowd{quiet(usual), loud(8, 24, between(2*sec, 20*sec), onset, 60*sec)}},
		{Name: "halved", ResizeAt: 20 * sec, ResizeTo: 16, Crowds: []Crowd{quiet(usual), loud(8, 3000, usual, onset, sec)}},
		{Name: "lone", Crowds: []Crowd{loud(1, 300, usual, 0, sec), loud(1, 2700, usual, onset, sec)}},

		{Name: "room-tail", Room: true, Crowds: []Crowd{quiet(tailed), loud(2, 3000, tailed, onset, sec)}},
		{Name: "room-bimodal", Room: true, Crowds: []Crowd{quiet(twoHumped), loud(2, 3000, twoHumped, onset, sec)}},
		{Name: "room-lag", Room: true, Crowds: []Crowd{quiet(lagging), loud(2, 1500, lagging, 0, sec)}},
		{Name: "room-creep", Room: true, Crowds: []Crowd{quiet(creeping), loud(2, 1500, creeping, 0, sec)}},
		{Name: "room-bursts", Room: true, Crowds: []Crowd{
			quiet(usual),
			{Name: "loud", Tenants: 1, Burst: 400, Every: 2 * sec, Work: usual, From: onset},
			{Name: "fan", Tenants: 40, Burst: 200, Every: 10 * sec, Work: About(5 * sec), From: onset + sec, Deadline: 30 * sec},
		}},
	}
	for i := range all {
		sc := &all[i]
		if sc.Room {
			sc.Workers = 1000
		}
		sc.Workers, sc.Onset, sc.Settle, sc.Length = cmp.Or(sc.Workers, 32), cmp.Or(sc.Onset, onset), cmp.Or(sc.Settle, usualSettle), cmp.Or(sc.Length, 40*sec)
	}
	return all
}

// Named returns the one of [Scenarios] that has the name.
func Named(name string) Scenario {
	all := Scenarios()
	return all[slices.IndexFunc(all, func(sc Scenario) bool { return sc.Name == name })]
}
