package overload

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// forever is the time of a call that is blocked. It ends at its deadline.
const forever = 24 * time.Hour

// blocking makes a share of w's calls, from a time on, take as long as slow says.
func (w Work) blocking(share float64, from time.Duration, slow Work) Work {
	return func(r *rand.Rand, now time.Duration) time.Duration {
		if now >= from && r.Float64() < share {
			return slow(r, now)
		}
		return w(r, now)
	}
}

func blocked(*rand.Rand, time.Duration) time.Duration { return forever }

// Locked returns a scenario in which a tenant's rows are locked at the onset. Its 150 calls a second, which
// were quick until then, keep their workers until their deadlines. There are 16, as in a database's pool.
func Locked() Scenario {
	const onset = 10 * sec
	usual := About(10 * ms)
	return Scenario{Name: "locked", Workers: 16, Onset: onset, Length: 40 * sec, Crowds: []Crowd{
		{Name: "quiet", Tenants: 10, Quiet: true, Rate: 100, Work: usual},
		{Name: "locked", Tenants: 1, Rate: 150, Work: usual.blocking(1, onset, blocked), Deadline: 10 * sec},
	}}
}

// LongCalls returns a scenario in which one tenant has 150 clients that make 5 s calls. The others make two 10 ms calls a second.
func LongCalls(workers int) Scenario {
	const onset = 10 * sec
	return Scenario{Name: fmt.Sprint("long-calls-", workers), Workers: workers, Onset: onset, Length: 300 * sec, Crowds: []Crowd{
		{Name: "quiet", Tenants: 5, Quiet: true, Rate: 2, Work: About(10 * ms)},
		{Name: "long", Tenants: 1, Clients: 150, Work: About(5 * sec), From: onset, Deadline: 30 * sec},
	}}
}

// Stampede returns a scenario in which so many tenants start four 5 s calls each, on average, at the same moment, and
// do so again every ten seconds. Quiet tenants use a tenth of the 64 workers.
func Stampede(tenants int) Scenario {
	const onset = 10 * sec
	return Scenario{Name: fmt.Sprint("stampede-", tenants), Workers: 64, Onset: onset, Length: 70 * sec, Crowds: []Crowd{
		{Name: "quiet", Tenants: 10, Quiet: true, Rate: 300, Work: About(20 * ms)},
		{Name: "loud", Tenants: tenants, Burst: 4 * tenants, Every: 10 * sec, Work: About(5 * sec), From: onset, Deadline: 30 * sec},
	}}
}

// DrawBlocked draws a scenario in which one or two tenants keep the places that they get: their calls
// block, wholly or in part, or last from seconds to minutes. The server has 16 to 1,000 workers.
// Quiet tenants use up to a tenth of them, with calls whose mean time is between the two that are given.
func DrawBlocked(seed uint64, quickest, slowest time.Duration) Scenario {
	d := &draw{Rand: rand.New(rand.NewPCG(seed, 3))}
	d.Workers = int(d.logUniform(16, 1001))
	if d.IntN(4) == 0 {
		d.Workers = 16 // The fewest places are the hardest case.
	}
	d.shape = shapes[d.IntN(len(shapes))]
	d.quietTime = time.Duration(d.logUniform(float64(quickest), float64(slowest)))
	d.Name = fmt.Sprintf("%d workers, %s", d.Workers, d.shape.name)

	// Half of the draws are at the edge of the range. In the rest, quiet calls may be as much as a minute apart.
	busy := float64(d.Workers) / 10
	if d.IntN(2) == 0 {
		busy = d.logUniform(d.quietTime.Seconds()/60, busy)
	}
	quiet := d.crowd("quiet", int(d.logUniform(1, 1001)), busy, d.quietTime)
	quiet.Quiet = true
	quiet.Deadline += sec // A call that has waited for its place has time left to run.
	d.Name += fmt.Sprintf(", %d quiet of %.3gs on %.2g workers", quiet.Tenants, d.quietTime.Seconds(), busy)

	// The trouble lasts for 2,000 quiet calls, so that 1% of them is more than bad luck. Where they
	// are rare, and so never meet each other, five minutes will do. It is never less than 20 s.
	trouble := scale(sec, 2000/quiet.Rate)
	trouble = min(trouble, max(300*sec, 2000*d.quietTime))
	trouble = max(trouble, 20*sec)
	d.Onset = max(3*sec, 10*d.quietTime)
	d.Length = d.Onset + trouble
	if d.sometimes(3, "first seen after the onset") {
		quiet.From = d.Onset + scale(trouble, d.uniform(0, 0.2))
	}

	d.Crowds = []Crowd{quiet, d.keeper("first", d.Onset)}
	if d.IntN(2) == 0 {
		from := d.Onset
		if d.sometimes(2, "and later") {
			from += scale(trouble, d.uniform(0, 0.3))
		}
		d.Crowds = append(d.Crowds, d.keeper("second", from))
	}
	return d.Scenario
}

// keeper draws a tenant that, from a time on, would keep more places than there are.
func (d *draw) keeper(name string, from time.Duration) Crowd {
	d.Name += "; " + name
	c := Crowd{Name: name, Tenants: 1, From: from}

	slowTime := scale(sec, d.logUniform(2, 300))
	slow := About(slowTime)
	c.Deadline = 4 * slowTime
	d.Name += fmt.Sprintf(" of %.3gs", slowTime.Seconds())
	if d.sometimes(2, "blocked") {
		slow = blocked
		c.Deadline = slowTime
		if d.sometimes(2, "for good") {
			c.Deadline = max(d.Length, slowTime)
		}
	}
	share := 1.0
	if d.sometimes(3, "in part") {
		share = d.logUniform(0.02, 0.8)
	}
	if d.sometimes(2, "quick before") {
		// It has been calling for a while, with no trouble.
		c.From = max(from-3*sec, 0)
	}
	quickTime := scale(ms, d.logUniform(5, 150))
	c.Work = About(quickTime).blocking(share, from, slow)

	workers := float64(d.Workers)
	switch {
	case d.sometimes(3, "closed loop"):
		c.Clients = int(workers * d.logUniform(1, 8))
	case d.sometimes(2, "bursts"):
		c.Burst = int(workers * d.logUniform(1, 8))
		// One burst comes just as the trouble begins.
		c.Every = max(scale(slowTime, d.uniform(0.5, 2)), 3*sec)
		if c.From < from {
			c.Every = from - c.From
		}
	default:
		// Its calls would fill the server from just over once to a hundred times. Beyond a thousand a second, more tell nothing.
		fills := workers / (share * slowTime.Seconds())
		c.Rate = max(min(fills*d.logUniform(1.2, 100), 1000), 1.2*fills)
	}
	return c
}
