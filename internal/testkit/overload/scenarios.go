package overload

import (
	"slices"
	"time"
)

const (
	ms = time.Millisecond
	// Onset is when the loud tenants start.
	Onset = 10 * time.Second
)

// A Crowd is some tenants that each send calls at random times, whatever the answers.
type Crowd struct {
	Name    string
	Tenants int
	Rate    float64       // Each tenant sends so many calls a second.
	Work    time.Duration // This is the median time of a call on an idle server.
	From    time.Duration
	Quiet   bool
}

// A Scenario is a server and its traffic. A call's deadline is a second, or ten times its crowd's Work.
type Scenario struct {
	Name    string
	Workers int
	Shared  bool // The server runs all calls at once, and not in order.
	Crowds  []Crowd
	Length  time.Duration

	Seed   uint64
	Spread float64 // This is the deviation of the logarithm of a call's work. The default is 0.3.

	// From ResizeAt, the server has ResizeTo workers.
	ResizeAt time.Duration
	ResizeTo int
	// From LagAt, calls take three times as long.
	LagAt time.Duration
}

// Idle has 32 workers, which do about 1,530 calls a second. Ten quiet tenants use a fifth of that.
func Idle() Scenario {
	quiet := Crowd{Name: "quiet", Tenants: 10, Rate: 30, Work: 20 * ms, Quiet: true}
	return Scenario{Name: "idle", Workers: 32, Length: 30 * time.Second, Crowds: []Crowd{quiet}}
}

// With is Idle, with loud tenants from the Onset.
func With(name string, loud ...Crowd) Scenario {
	sc := Idle()
	sc.Name = name
	for _, c := range loud {
		c.From = Onset
		sc.Crowds = append(sc.Crowds, c)
	}
	return sc
}

// Flood has one tenant send three times what the server can do.
func Flood() Scenario {
	return With("flood", Crowd{Name: "loud", Tenants: 1, Rate: 5000, Work: 20 * ms})
}

// Backfill has one tenant send a few calls that are very slow.
func Backfill() Scenario {
	return With("backfill", Crowd{Name: "loud", Tenants: 1, Rate: 100, Work: time.Second})
}

// Oversold has eight tenants each use a fair budget, which together is twice the server.
func Oversold() Scenario {
	return With("oversold", Crowd{Name: "loud", Tenants: 8, Rate: 400, Work: 20 * ms})
}

// Mixed has loud tenants with quick calls, and loud tenants with slow ones.
func Mixed() Scenario {
	return With("mixed", Crowd{Name: "fast", Tenants: 2, Rate: 450, Work: 40 * ms}, Crowd{Name: "slow", Tenants: 2, Rate: 50, Work: 400 * ms})
}

// Overloads returns the four above.
func Overloads() []Scenario { return []Scenario{Flood(), Backfill(), Oversold(), Mixed()} }

// Many has more tenants waiting than the server has workers.
func Many() Scenario {
	sc := With("many", Crowd{Name: "loud", Tenants: 100, Rate: 4, Work: 200 * ms})
	sc.Crowds[0].Tenants, sc.Crowds[0].Rate = 100, 3
	return sc
}

// Halved loses half its workers in the middle of an overload.
func Halved() Scenario {
	sc := Oversold()
	sc.Name, sc.ResizeAt, sc.ResizeTo = "halved", 20*time.Second, sc.Workers/2
	return sc
}

// Harmless returns scenarios that never overload the server, so nothing should be refused.
func Harmless() []Scenario {
	lag, surge := Idle(), With("surge", Crowd{Name: "loud", Tenants: 4, Rate: 400, Work: 20 * ms})
	lag.Name, lag.LagAt = "lag", 15*time.Second
	lag.Workers, surge.Workers = 1000, 1000
	return []Scenario{lag, surge}
}

// Scaled returns sc for a server with size times the workers, whose calls take
// slowness times as long. The load stays the same share of the server.
func (sc Scenario) Scaled(size, slowness float64) Scenario {
	sc.Workers, sc.ResizeTo = int(float64(sc.Workers)*size), int(float64(sc.ResizeTo)*size)
	sc.Crowds = slices.Clone(sc.Crowds)
	for i := range sc.Crowds {
		c := &sc.Crowds[i]
		c.Rate, c.Work = c.Rate*size/slowness, time.Duration(float64(c.Work)*slowness)
	}
	return sc
}
