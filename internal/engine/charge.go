package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// A reserve is what a call took in advance under a rule with a unit, whose cost is known only once the work is done.
// Each unit of it is drawn on, refunded or left in place, and only one of these, since the Permit's mutex guards it.
type reserve struct {
	// left is what is unused of a window's reserve. A period's is a lease, which keeps
	// its own count, and leased is what was unused of that after the latest charge.
	left, leased int64
	drawnOn      bool
	// If the store's latest answer was a refusal, it stands until retryAt.
	retryAt int64
	// uncounted is set if a shadow rule had no room. Had it been enforced, the call would have run up no charge.
	uncounted bool
	// ruleGone is set once the policy has dropped the rule. The reserve is still drawn on and refunded.
	ruleGone bool
}

// openReserves notes what an admitted call has reserved, for its handler to draw on.
func (cs *claims) openReserves() {
	for i := range cs.list {
		c := &cs.list[i]
		switch {
		case !c.step.HasUnit:
		case !c.asked:
			c.Result = memory.Result{}
			c.reserve.uncounted = c.step.Kind != compiled.NoLimit
		case c.Allowed && c.step.Kind == compiled.Window:
			c.reserve.left = c.Cost
		case !c.Allowed:
			c.reserve.uncounted = c.RetryAfter > 0 // After a fault there is no wait.
		}
	}
}

var errNoPermit = errors.New("tenantlimit: nothing was charged, because the context is not that of a call that a limiter admitted")

// Charge charges each Permit that ctx has. The tightest answer stands.
func Charge(ctx context.Context, unit string, n int64) (d decision.Decision, err error) {
	if err := checkCharge(unit, n); err != nil {
		return d, err
	}
	innermost := PermitOf(ctx)
	if innermost == nil {
		return decision.Decision{Allowed: true, Outcome: decision.FailedOpen}, errNoPermit
	}
	d = decision.Decision{Allowed: true, Outcome: decision.Allowed}
	known := false
	for p := range Permits(ctx) {
		var next decision.Decision
		met, fault := p.charge(ctx, unit, n, &next)
		d.Join(&next)
		known = known || met || p.engine.Policy().HasUnit(unit)
		if fault != nil {
			err = errors.Join(err, fault)
		}
	}
	if !known {
		innermost.engine.reportUnknownUnit(unit)
	}
	return d, err
}

// Charge charges p alone. It fills in d, which starts empty.
func (p *Permit) Charge(ctx context.Context, unit string, n int64, d *decision.Decision) error {
	if err := checkCharge(unit, n); err != nil {
		return err
	}
	met, err := p.charge(ctx, unit, n, d)
	if !met && !p.engine.Policy().HasUnit(unit) {
		p.engine.reportUnknownUnit(unit)
	}
	return err
}

func checkCharge(unit string, n int64) error {
	if n < 0 || n > store.MaxLimit {
		return fmt.Errorf("tenantlimit: a charge runs from 0 to 10^12, and this one is %d of %.80q", n, unit)
	}
	return nil
}

// charge is the order of a charge's stages. It fills in d, which starts empty, and reports whether the call meets any rule in the unit.
func (p *Permit) charge(ctx context.Context, unit string, n int64, d *decision.Decision) (met bool, err error) {
	if !p.Decision.Allowed {
		*d = p.Decision
		return true, nil
	}
	d.Allowed, d.Outcome = true, decision.Allowed
	if unit == "" {
		return false, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.released {
		defer p.settleLocked()
	}
	isFresh := p.claims == nil
	if isFresh {
		p.claims = p.engine.newClaims(p.Call.Tenant)
	}
	cs := p.claims
	cs.toAsk = cs.toAsk[:0]
	defer cs.failOpenOnPanic(d, &err)

	// A charge meets the policy as it is now.
	if table := p.engine.Policy(); isFresh || table.Version() != cs.version {
		p.followPolicyLocked(table)
	}

	// The reserves cover what they can. Usually that is all of it, and the store is not called.
	met = cs.draw(unit, n)
	if len(cs.toAsk) > 0 {
		err = cs.overdraw(context.WithoutCancel(ctx), &p.Call, unit, d)
	}

	for i := range cs.list {
		c := &cs.list[i]
		if c.step.Rule.Unit != unit || c.reserve.ruleGone {
			continue
		}
		cs.recordUsage(c, n)
		if hasAnswer := c.asked || c.step.Kind == compiled.Block; hasAnswer && err == nil && c.takesCharges() {
			d.Merge(new(cs.reserveAnswer(c)))
			if to, ok := p.flight.counts(); ok {
				cs.countChargedPeak(to, c)
			}
		}
	}
	if d.Outcome == decision.Denied {
		p.engine.Events.Overdrawn.Add(1)
	}
	if d.Outcome == decision.ShadowDenied {
		p.engine.listShadowDenial(p.Call.Tenant, d)
	}
	return met, err
}

// followPolicyLocked makes the claims that have a unit as table has them.
func (p *Permit) followPolicyLocked(table *compiled.Table) {
	e := p.engine
	p.claims.version = table.Version()
	route, _ := p.Call.route(table)
	latest := e.newClaims(p.Call.Tenant)
	defer latest.recycle()
	latest.now = e.Now()
	latest.bind(&p.Call, route.Profile, route.Budgets, 1)
	latest.boundKeys()
	p.claims.adopt(latest)
}

// adopt brings the claims that have a unit into line with those of a later policy. Reserves stay with their counters.
func (cs *claims) adopt(latest *claims) {
	for i := range cs.list {
		cs.list[i].reserve.ruleGone = true
	}
	for i := range latest.list {
		wanted := &latest.list[i]
		if !wanted.step.HasUnit {
			continue
		}
		c := cs.find(wanted)
		if c == nil {
			c = cs.addCopy(wanted, 0)
			c.Result = memory.Result{}
		}
		if raised := wanted.step.Limit - c.step.Limit; raised != 0 {
			c.Remaining = max(c.Remaining+raised, 0)
			c.reserve.retryAt = 0
		}
		c.step, c.key = wanted.step, wanted.key
		c.reserve.ruleGone = false
		if wanted.Spec.Window > 0 {
			c.Spec = wanted.Spec // A block may have no window, and a refund needs one.
		}
	}
}

// find returns the claim on the same counter and unit as other, or nil.
func (cs *claims) find(other *claim) *claim {
	for i := range cs.list {
		if c := &cs.list[i]; c.Hash == other.Hash && c.step.Rule.Unit == other.step.Rule.Unit {
			return c
		}
	}
	return nil
}

// takesCharges reports whether c's budget has a say in a charge.
func (c *claim) takesCharges() bool {
	skippedInShadow := c.reserve.uncounted && c.step.Counter.Shadow && !c.step.Rule.Lifted
	return c.step.Kind != compiled.NoLimit && !c.reserve.ruleGone && !skippedInShadow
}

// draw takes n off each reserve in the unit. The claims that it overruns go in toAsk, with the excess for
// their cost. It reports whether the call meets any rule in the unit.
func (cs *claims) draw(unit string, n int64) (met bool) {
	for i := range cs.list {
		c := &cs.list[i]
		if c.step.Rule.Unit != unit {
			continue
		}
		met = met || !c.reserve.ruleGone
		c.Cost = n - c.spend(n)
		// A blocked window has nothing to count in, but a blocked period goes on.
		hasCounter := c.step.Kind != compiled.Block || c.Spec.Kind == memory.Periodic
		if c.Cost > 0 && c.takesCharges() && hasCounter {
			cs.willAsk(c)
		}
	}
	return met
}

// spend draws up to n on c's reserve, and returns how much it had.
func (c *claim) spend(n int64) (covered int64) {
	c.reserve.drawnOn, c.reserve.leased = true, 0
	if c.lease != nil {
		covered, c.reserve.leased = c.lease.Spend(n)
		return covered
	}
	covered = min(n, c.reserve.left)
	c.reserve.left -= covered
	return covered
}

// overdraw charges the claims in toAsk whether or not they have room, and notes how long each is then in debt.
// Their reserves are spent, so the receipts that this overwrites are of no more use.
func (cs *claims) overdraw(ctx context.Context, call *Call, unit string, d *decision.Decision) error {
	cs.now = cs.engine.Now()
	if err := cs.ask(ctx, failopen.Overdraw); err != nil {
		if err := afterFault(ctx, err, d); err != nil {
			return err
		}
	}
	var nextCall time.Duration
	for i := range cs.list {
		c := &cs.list[i]
		if c.step.Rule.Unit != unit || c.Cost == 0 || !c.asked || !c.takesCharges() {
			continue
		}
		cs.addKey(c, cs.group, &cs.record)
		c.reserve.retryAt = 0
		if c.Allowed {
			continue
		}
		if nextCall == 0 && !c.Spec.Shadow {
			nextCall = cs.nextCallsWait(ctx, call, unit)
		}
		c.reserve.retryAt = cs.now + int64(max(c.RetryAfter, nextCall))
	}
	return nil
}

// nextCallsWait returns how long it is until a call like this one has room for its
// reserves in the unit. An overdraft's own wait is only for one unit of one budget.
func (cs *claims) nextCallsWait(ctx context.Context, call *Call, unit string) time.Duration {
	next := cs.engine.newClaims(cs.group)
	defer next.recycle()
	next.now = cs.now
	for i := range cs.list {
		c := &cs.list[i]
		if c.step.Rule.Unit != unit || c.reserve.ruleGone {
			continue
		}
		if reserve := call.reserve(c.step.Rule); reserve <= c.step.Limit {
			next.addCopy(c, reserve)
		}
	}
	var d decision.Decision
	_ = next.decide(ctx, failopen.Peek, &d) // After a fault there is no wait.
	return d.RetryAfter
}

// reserveAnswer is what c's budget says after a charge: the store's latest answer, and what is left of the reserve.
func (cs *claims) reserveAnswer(c *claim) decision.Answer {
	if c.step.Kind == compiled.Block {
		return c.neverFits()
	}
	a := decision.Answer{Rule: c.Spec.Name, Shadow: c.Spec.Shadow, ResetAfter: c.ResetAfter}
	a.Limit = c.step.Limit + c.Granted
	a.Remaining = c.Remaining + c.unusedReserve()
	if c.reserve.retryAt == 0 {
		return a
	}
	if wait := c.reserve.retryAt - cs.engine.Now(); wait > 0 {
		a.Reason = decision.Rate
		a.Window = c.window()
		a.RetryAfter = time.Duration(wait)
	}
	return a
}

// unusedReserve returns what c has taken in advance and not drawn on. It is for a claim that has just been charged.
func (c *claim) unusedReserve() int64 { return c.reserve.left + c.reserve.leased }

// refundReserves gives back what is left of each window's reserve that has had a charge, even one of zero. One that has had
// none stays, since nobody has said that the work was free. A period's reserve is a lease, and goes back whole as that ends.
func (cs *claims) refundReserves() {
	cs.refund(func(c *claim) (units int64) {
		if c.reserve.drawnOn {
			units, c.reserve.left = c.reserve.left, 0
		}
		return units
	})
}

// matterToLateCharge reports whether a charge after the call's end would fare differently with new claims.
func (cs *claims) matterToLateCharge() bool {
	for i := range cs.list {
		if r := &cs.list[i].reserve; r.left > 0 || r.uncounted || r.retryAt != 0 {
			return true
		}
	}
	return false
}

// maxUnknownUnits bounds the units that are logged, since a caller may choose them.
const maxUnknownUnits = 100

func (e *Engine) reportUnknownUnit(unit string) {
	unit = text.Label(unit)
	if e.unknownUnits.Size() >= maxUnknownUnits {
		return
	}
	if _, logged := e.unknownUnits.LoadOrStore(unit, struct{}{}); !logged {
		e.Logger().Warn("tenantlimit: a charge is in a unit that no rule has, so it does nothing", "unit", unit)
	}
}
