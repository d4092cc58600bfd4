package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
	"github.com/tenantlimit/tenantlimit/internal/leases"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/store"
)

// claims holds all that one call has asked for and taken: a claim for each step of its route, and its places
// in pools. One goroutine uses it at a time. It is pooled, so a call allocates nothing however many rules it meets.
type claims struct {
	engine *Engine
	group  string     // This is the tenant, or the key of a quota.
	record memory.Ref // This is the group's record.
	now    int64      // This is the one reading of the clock that the present operation goes by.

	// canCharge is for admission. It says that the call has a Permit, and so a handler that reports what it uses.
	canCharge bool
	// version is that of the policy under which the call's units were last bound.
	version compiled.Version

	list []claim
	// firstCap is where the claims on caps begin in the list.
	firstCap int
	places   []place
	// flight is that of a call with no Permit, while its release function has the claims.
	flight flight
	// hasNewKeys says that some key is new to its rule or past its bound. holds says that there is a cap or a lease to leave.
	hasNewKeys, holds bool
	// toAsk points to the claims that the store is being asked about.
	toAsk []*memory.Claim

	// These are the same claims as another store takes them.
	counters []store.Counter
	results  []store.Result

	// releases tells one use of these claims from the next, so that a second release does nothing.
	releases atomic.Uint64
}

// A claim is one step with the call's key and cost filled in, the store's answer, and what the call has taken there.
// During a Charge, its Cost is the part of that charge which its reserve does not cover.
type claim struct {
	memory.Claim
	step *compiled.Step
	claimState

	// These are what the call holds, and release clears them.
	inFlight *inFlight     // This is the count of a cap that the call has entered.
	lease    *leases.Lease // This is its place under a fleet's cap, or its reserve in a period.
}

// claimState is the part of a claim that starts empty.
type claimState struct {
	asked bool // The claim was chosen to be put to the store. Until then, its Result is an earlier call's.
	key   keyState

	reserve reserve // This is for a rule with a unit.
}

// A place is one in a pool.
type place struct {
	queue *fairqueue.Queue
	place fairqueue.Place
}

var claimsPool = sync.Pool{New: func() any { return new(claims) }}

// newClaims returns empty claims for a group. Call recycle when nothing refers to them.
func (e *Engine) newClaims(group string) *claims {
	cs := claimsPool.Get().(*claims)
	update(&cs.engine, e)
	cs.group = group
	cs.record = e.records.Open(group)
	cs.list = cs.list[:0]
	cs.canCharge, cs.hasNewKeys, cs.holds = false, false, false
	return cs
}

func (cs *claims) recycle() { claimsPool.Put(cs) }

// update sets a pointer that is often right already, from the last call that used the claims. While the
// garbage collector is marking, writing a pointer costs many times as much as comparing it.
func update[T any](field **T, value *T) {
	if *field != value {
		*field = value
	}
}

// add appends a claim on a step, with no part. It is good until the next add.
func (cs *claims) add(step *compiled.Step, cost int64) *claim {
	c := &cs.extend(1)[0]
	c.start(step, cost)
	return c
}

// extend lengthens the list by n claims, and returns them. They are as an earlier call left them.
func (cs *claims) extend(n int) []claim {
	before := len(cs.list)
	if before+n > cap(cs.list) {
		cs.list = slices.Grow(cs.list, n)
	}
	cs.list = cs.list[:before+n]
	return cs.list[before:]
}

func (c *claim) start(step *compiled.Step, cost int64) {
	update(&c.step, step)
	update(&c.Spec, &step.Counter)
	c.Part, c.Hash = c.Part[:0], step.Counter.Hash
	c.Cost, c.Lease = cost, 0
	c.claimState = claimState{}
}

// addCopy appends a claim on the same counter as c, which is one of other claims.
func (cs *claims) addCopy(c *claim, cost int64) *claim {
	copied := cs.add(c.step, cost)
	copied.Spec = c.Spec
	copied.setPart(append(copied.Part, c.Part...))
	return copied
}

// setPart says which of a split rule's counters c is for.
func (c *claim) setPart(part []byte) {
	c.Part = part
	c.Hash = memory.CounterHash(c.Spec, part)
}

// bind appends a claim for each step, with the call's costs and keys.
func (cs *claims) bind(call *Call, profile *compiled.Profile, steps []compiled.Step, callCost int64) {
	first := len(cs.list)
	added := cs.extend(len(steps))
	for i := range steps {
		step, c := &steps[i], &added[i]
		c.start(step, callCost)
		if step.HasUnit {
			c.Cost = call.reserve(step.Rule)
		}
		if !step.IsSplit {
			continue
		}
		c.setPart(call.appendPart(c.Part, step))
		if overridden := c.overriddenRule(); overridden != nil {
			// The override's steps take the place of the rule's.
			cs.list = cs.list[:first+i]
			if step.IsOwn() {
				cs.bind(call, profile, profile.AppendSteps(nil, overridden), callCost)
			}
			cs.bind(call, profile, steps[i+1:], callCost)
			return
		}
	}
}

// overriddenRule returns c's rule as an override of c's key has it, or nil if there is no such override.
func (c *claim) overriddenRule() *compiled.Rule {
	if find := c.step.Rule.ForPart; find != nil {
		return find(c.Part)
	}
	return nil
}

// holdsAnything reports whether release has anything to give back.
func (cs *claims) holdsAnything() bool { return cs.holds || len(cs.places) > 0 }

// release gives back the call's places and ends its leases. Calling it again does nothing.
func (cs *claims) release() {
	cs.releasePlaces()
	if !cs.holds {
		return
	}
	cs.holds = false
	for i := range cs.list {
		c := &cs.list[i]
		if c.lease != nil {
			c.lease.End()
			c.lease = nil
		}
		if c.inFlight != nil {
			c.inFlight.leave()
			c.inFlight = nil
		}
	}
}

func (cs *claims) releasePlaces() {
	for i := range cs.places {
		p := &cs.places[i]
		p.queue.Release(&p.place)
	}
	cs.places = cs.places[:0]
}

// releaser returns a function that releases and recycles cs. Any number of goroutines may call it, any number of times.
func (cs *claims) releaser() func() {
	use := cs.releases.Load()
	return func() { cs.releaseOnce(use) }
}

func (cs *claims) releaseOnce(use uint64) {
	if cs.releases.CompareAndSwap(use, use+1) {
		cs.flight.end(cs.engine)
		cs.release()
		cs.recycle()
	}
}
