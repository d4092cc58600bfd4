package engine

import (
	"context"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
	"github.com/tenantlimit/tenantlimit/internal/leases"
)

// An Admission is one call on its way through the stages. The caller fills in Call, and the engine Decision.
type Admission struct {
	Call     Call
	Decision decision.Decision

	// These are what the call was decided by, and when.
	route *compiled.Route
	now   int64

	flight flight
}

// Admit decides a call that has no handler to charge it. release is never nil.
func (e *Engine) Admit(ctx context.Context, a *Admission) (release func(), err error) {
	cs, err := e.admit(ctx, a, false, nil)
	if cs == nil {
		return func() {}, err
	}
	cs.flight = a.flight
	return cs.releaser(), err
}

// admit is the order of the stages, for every call. It returns the call's claims if it needs them later.
// canCharge says that the call has a Permit.
func (e *Engine) admit(ctx context.Context, a *Admission, canCharge bool, onWait fairqueue.Waiter) (kept *claims, err error) {
	call, d := &a.Call, &a.Decision
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := call.Extras.check(); err != nil {
		return nil, err
	}

	// The policy says what applies to the call.
	table := e.Policy()
	version := table.Version()
	route, knownPlan := call.route(table)
	a.route = route
	if route.Method.Exempt {
		d.Allowed, d.Outcome = true, decision.Allowed
		return nil, nil
	}
	if !knownPlan {
		e.reportUnknownPlan(call.Plan)
	}

	// The store charges the budgets, and the call enters its caps.
	cs := e.newClaims(call.Tenant)
	cs.canCharge = canCharge
	pastStore, err := cs.take(ctx, a)

	// The call waits its turn for a place in its pool. A cap would count it as in flight meanwhile, so its activity does too.
	if d.Allowed && len(route.Method.Pools) > 0 {
		if log := e.listeners.activity.Load(); log != nil {
			a.flight.enter(e.track(log, &cs.record, a.now, call.Tenant, d))
		}
		if fault := cs.takePlaces(ctx, a, onWait); fault != nil {
			err = fault
		}
	}

	// A call that is served goes into the usage record. One that a later stage has refused gives back what it took.
	switch {
	case d.Allowed && route.IsRecorded && e.Store.Records():
		cs.recordCall(a)
	case !d.Allowed && pastStore:
		cs.giveBack()
	case !d.Allowed:
		cs.releasePlaces()
	}
	if d.Outcome == decision.Denied {
		err = nil // A refusal is never an error, even if the store failed on the way to it.
	}

	// Metrics, traces and observers hear of the decision.
	var to counts
	if d.Made() {
		to = e.reportCall(ctx, &cs.record, a.now, call, route.Profile, d)
		cs.countPeaks(to, d)
	}

	// The handler's time begins.
	if d.Allowed && cs.hasEnd() {
		e.startHandler(a, to)
	} else if a.flight.countedByActivity {
		a.flight.end(e)
	}

	if d.Allowed && (canCharge && route.HasUnits || cs.holdsAnything()) {
		cs.version = version
		return cs, err
	}
	cs.recycle()
	return nil, err
}

// take is the stage that charges the store and enters the caps. It reports whether the call got past
// the store, which it does if it was charged or if the store failed.
func (cs *claims) take(ctx context.Context, a *Admission) (pastStore bool, err error) {
	route, d := a.route, &a.Decision
	defer cs.failOpenOnPanic(d, &err)
	cs.now = cs.engine.Now()
	a.now = cs.now
	cs.bind(&a.Call, route.Profile, route.Budgets, a.Call.cost(route.Method))
	cs.firstCap = len(cs.list)
	hasCaps := len(route.Caps) > 0
	if hasCaps {
		cs.bind(&a.Call, route.Profile, route.Caps, 1)
	}
	if route.HasKeys {
		cs.engine.checkKeyNames(&a.Call, route)
		cs.boundKeys()
	}
	if route.HasLeases {
		cs.nameLeases(a)
	}

	if hasCaps {
		if full := cs.fullCap(); full != nil {
			// The call is refused in any case. The store is asked only whether a budget has a longer wait.
			err = cs.decide(ctx, failopen.Estimate, d)
			if over := full.overCap(); d.Made() && over.TighterThan(d.Standing()) {
				d.Merge(&over)
			}
			return false, err
		}
	}
	err = cs.decide(ctx, failopen.Take, d)
	if !d.Allowed {
		return false, err
	}

	if cs.hasNewKeys {
		cs.addKeys()
	}
	if route.HasLeases {
		cs.keepLeases(d.Outcome == decision.FailedOpen)
	}
	if hasCaps {
		cs.enterCaps(d)
	}
	return true, err
}

// nameLeases gives a lease to each claim on a fleet's cap, and to each reserve in a period.
func (cs *claims) nameLeases(a *Admission) {
	for i := range cs.list {
		c := &cs.list[i]
		isReserve := c.step.Kind == compiled.Quota && c.step.HasUnit && cs.finalCost(&a.Call, c) == nil
		if isReserve || c.step.Kind == compiled.FleetCap {
			c.Lease = leases.NewID()
		}
	}
}

// finalCost returns the reserve that the caller gave for c's unit, if nobody can charge the
// call. Such a reserve is all that the call will ever cost, so it is used and recorded at once.
func (cs *claims) finalCost(call *Call, c *claim) *extra {
	if cs.canCharge {
		return nil
	}
	return call.Extras.find(reserveExtra, c.step.Rule.Unit)
}

// keepLeases takes over the leases of a call that got past the store. If the store gave no answer, it keeps
// those of fleet caps, which their renewals open. A reserve that the store may have taken then lapses.
func (cs *claims) keepLeases(failed bool) {
	for i := range cs.list {
		c := &cs.list[i]
		taken := c.asked && c.Allowed || failed && c.step.Kind == compiled.FleetCap
		if c.Lease != 0 && taken {
			c.lease = leases.Keep(cs.engine.Store, cs.group, c.counter(), c.span())
			cs.holds = true
		}
	}
}

// giveBack undoes all that a call has taken, since it goes no further.
func (cs *claims) giveBack() {
	cs.release()
	cs.refund(func(c *claim) int64 { return c.Cost })
}

// recordCall adds an admitted call to the record of usage.
func (cs *claims) recordCall(a *Admission) {
	for i := range cs.list {
		c := &cs.list[i]
		if !c.step.HasUnit {
			cs.recordUsage(c, c.Cost)
		} else if final := cs.finalCost(&a.Call, c); final != nil {
			cs.recordUsage(c, final.reserve)
		}
	}
}
