package policy

import (
	"cmp"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/duration"
)

// Auto is the [Capacity.Concurrency] that has each node find its own, from how
// long its calls take.
const Auto = -1

const (
	maxCapacity = 1_000_000
	maxWeight   = 1000

	defaultWait, maxWait = 250 * time.Millisecond, time.Minute
)

// Capacity is what each node can do for all tenants together. When it is in use,
// calls wait, and tenants share the places by their [Policy.Weight]. So a tenant
// that asks for less than its share barely notices the rest. The zero value sets
// no capacity.
type Capacity struct {
	_ struct{}

	// Concurrency is the number of places for calls in flight, up to a million, or [Auto].
	Concurrency int64
	// Max is a ceiling for [Auto]. It is optional.
	Max int64
	// Wait is the longest that a call waits for a place, up to a minute. The
	// default is 250 ms, and with zero no call waits.
	Wait *time.Duration
	// Streams lists the streaming methods that take a place. By default none does.
	Streams []string
	// Except lists the unary methods that take no place, such as long polls.
	Except []string
	// Shadow reports the calls that would lose out, and delays or refuses none.
	Shadow bool
}

func (c *Capacity) isSet() bool {
	return c.Concurrency != 0 || c.Max != 0 || c.Wait != nil || len(c.Streams)+len(c.Except) > 0 || c.Shadow
}

// compile checks all but c's patterns. It returns nil if c sets no capacity.
func (c *Capacity) compile(ps *problems, at *path) *compiled.Capacity {
	if !c.isSet() {
		return nil
	}
	wait := *cmp.Or(c.Wait, new(defaultWait))
	switch {
	case c.Concurrency == 0:
		ps.add(at.to("concurrency"), "is missing: give a number of calls in flight, or auto")
	case c.Concurrency < Auto || c.Concurrency > maxCapacity:
		ps.add(at.to("concurrency"), "%d is out of range: a capacity runs from 1 to 1,000,000", c.Concurrency)
	case c.Max != 0 && c.Concurrency != Auto:
		ps.add(at.to("max"), "is only for a concurrency of auto")
	}
	if c.Max < 0 || c.Max > maxCapacity {
		ps.add(at.to("max"), "%d is out of range: a capacity runs from 1 to 1,000,000", c.Max)
	}
	if wait < 0 || wait > maxWait {
		ps.add(at.to("wait"), "%s is out of range: a wait runs from 0s to 1m", duration.Format(wait))
	}
	if c.Concurrency == Auto {
		return &compiled.Capacity{Places: int(cmp.Or(c.Max, maxCapacity)), Auto: true, Wait: wait, Shadow: c.Shadow}
	}
	return &compiled.Capacity{Places: int(c.Concurrency), Wait: wait, Shadow: c.Shadow}
}
