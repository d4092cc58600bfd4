package policy

import (
	"slices"
	"strconv"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// Auto is the [Capacity.Concurrency] that has each node find its own number of places, from how long its
// calls take.
const Auto = -1

const (
	maxCapacity = 1_000_000
	maxWeight   = 1000

	defaultWait, maxWait = 250 * time.Millisecond, time.Minute

	missingConcurrency = "is missing: give a number of calls in flight, or auto"
	maxWithoutAuto     = "is only for a concurrency of auto"
)

// Capacity is what each node can do for all tenants together. It is a number of places, and each running call
// takes one. When all are taken, calls wait, and tenants share the places by their [Policy.Weight]. So a
// tenant that asks for less than its share barely notices the rest. The zero value sets no capacity.
type Capacity struct {
	_ struct{}

	// Concurrency is the number of places for calls in flight, up to a million, or [Auto].
	// With Pools, these places are for the calls that match none of them. It may then be
	// zero, and such calls take no place.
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
	// Shadow reports the calls that would get no place, and delays or refuses none.
	Shadow bool
	// Pools gives some methods places of their own. There may be up to 100.
	Pools []Pool
}

func (c *Capacity) isSet() bool {
	return c.Concurrency != 0 || c.Max != 0 || c.Wait != nil || len(c.Streams)+len(c.Except) > 0 || c.Shadow
}

// defaultPool returns c's own keys as a pool, from which the others inherit.
func (c *Capacity) defaultPool() *Pool {
	return &Pool{Concurrency: c.Concurrency, Max: c.Max, Wait: c.Wait, Streams: c.Streams, Except: c.Except, Shadow: &c.Shadow}
}

// compile checks c, and tells methods which pool each belongs to.
func (c *Capacity) compile(ps *problems, methods *methodIndex, at *path) *compiled.Pools {
	pc := poolCompiler{problems: ps, methods: methods, names: map[string]bool{}, owners: map[string]*compiled.Pool{}}
	builtIn := &compiled.Pool{Capacity: compiled.Capacity{Wait: defaultWait}}
	defaultPool := pc.resolve(c.defaultPool(), builtIn, at)

	var all []*compiled.Pool
	if c.Concurrency != 0 {
		all = append(all, defaultPool)
		methods.setUnlisted(compiled.Method{Pools: []*compiled.Pool{defaultPool}})
	}
	for i := range c.Pools {
		at := at.to("pools").to(strconv.Itoa(i))
		if i == maxPools {
			ps.add(at, "is one too many: a capacity can have %d pools", maxPools)
			break
		}
		all = append(all, pc.named(&c.Pools[i], defaultPool, at))
	}

	// A concurrency that is missing or out of range has its own error, and may have been meant as auto.
	mayBeAuto := func(p *compiled.Pool) bool { return p.Auto || p.Places <= 0 }
	switch {
	case len(all) == 0 && c.isSet():
		ps.add(at.to("concurrency"), missingConcurrency)
	case c.Max > 0 && !slices.ContainsFunc(all, mayBeAuto):
		ps.add(at.to("max"), maxWithoutAuto)
	}
	for i, pool := range all {
		pool.Index = i
	}
	return &compiled.Pools{All: all}
}
