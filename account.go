package tenantlimit

import (
	"context"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/leases"
	"github.com/tenantlimit/tenantlimit/store"
)

// An account is one call's reserves, under the rules whose cost is known only once
// the work is done. It is safe for concurrent use.
//
// Every unit of a reserve is drawn on, refunded or left in place, and only one of
// these, because each is taken off the reserve under the mutex before the store
// hears of it. For the same reason a charge is sent at most once.
//
// A call may outlive the policy that admitted it, so each charge resolves the call again.
type account struct {
	limiter *Limiter
	call    Call
	// refusedBy is the profile that governed the call, if it was refused.
	refusedBy *compiled.Profile

	mu       sync.Mutex
	reserves *reserve // This is a list, since a slice would keep a Permit from being comparable.
	released bool
}

// A reserve is what was taken in advance from one counter, which may be nothing. Its result is the store's latest answer.
type reserve struct {
	next    *reserve
	rule    *compiled.Rule
	counter store.Counter
	result  store.Result
	receipt store.Receipt
	retryAt time.Time // If the latest answer was a refusal, it stands until then.
	left    int64     // So much of it is unused.
	covered int64     // So much of the latest charge came out of it.
	drawnOn bool
	// A period's reserve is a lease, which keeps count of what is left.
	lease *leases.Lease
	// refused is set if a shadow rule had no room. Had it been enforced, the call would have run up no charge.
	refused bool
}

// countDespiteBlock gives a blocked period the least limit that a store takes, so that its quota goes on counting.
func countDespiteBlock(c *store.Counter) {
	if c.Period != 0 {
		c.Limit = max(c.Limit, 1)
	}
}

// open keeps the reserves of an admitted call. The account is nil if nobody can charge the call.
// A reserve says little about what will be left, so open also sets d's numbers anew, from the budgets that count calls.
func (a *account) open(bs *budgets, d *Decision, held *holdings) {
	d.Limit, d.Remaining, d.ResetAfter = 0, 0, 0
	if d.Outcome == OutcomeAllowed {
		d.Rule = ""
	}
	for i, rule := range bs.rules {
		switch c, r := &bs.counters[i], &bs.results[i]; {
		case rule.Unit == "" && !rule.Cap && r.Allowed && d.Outcome != OutcomeFailedOpen:
			d.merge(answerOf(c, r), c.Shadow)
		case rule.Unit == "" || a == nil || !rule.Limited():
		case r.Allowed:
			a.reserves = &reserve{next: a.reserves, rule: rule, counter: *c, result: *r, receipt: r.Receipt, left: c.Cost}
			if c.Kind == store.Periodic {
				a.reserves.lease, a.reserves.left = held.lease(c.Lease), 0
			}
		case c.Shadow && (r.RetryAfter > 0 || !fits(failopen.Take, c)):
			a.reserves = &reserve{next: a.reserves, rule: rule, counter: *c, result: store.Result{Span: r.Span}, refused: true}
		}
	}
}

// charge draws n on each reserve in the unit, and charges the store for what they do not cover.
// It reports whether the call meets any budget in the unit.
func (a *account) charge(ctx context.Context, unit string, n int64) (d Decision, found bool, err error) {
	var r resolution
	a.limiter.resolve(&a.call, &r)
	bound := a.limiter.ruleKeys(a.call.Tenant)
	bs := bound.apply(r.budgets(&a.call, forCall, new(scratch)))

	// Usually the reserves cover n, so nothing is owed and the store is not called.
	met, debtors, owed := a.draw(&bs, unit, n)
	defer a.settle(false)
	defer a.record(r.profile, &bs, unit, n)
	if err := a.limiter.decide(ctx, failopen.Overdraw, a.call.Tenant, &owed, &d); err != nil {
		return d, true, err
	}
	bound.record(owed.counters)
	bound.record(bs.where(new(scratch), func(i int) bool { return bs.rules[i].Unit == unit && !bs.rules[i].Limited() }).counters)
	var wait time.Duration
	if d.Reason == ReasonRate && !d.Allowed {
		wait = a.nextCallsWait(ctx, &bs, unit)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	for i, r := range debtors {
		r.result, r.retryAt = owed.results[i], now.Add(owed.results[i].RetryAfter)
		if !r.result.Allowed && !r.counter.Shadow {
			r.retryAt = now.Add(max(r.result.RetryAfter, wait))
		}
	}
	d = Decision{Allowed: true, Outcome: OutcomeAllowed, Degraded: d.Degraded}
	for _, r := range met {
		d.merge(r.answer(now), r.counter.Shadow)
	}
	return d, len(met) > 0, nil
}

// record adds a charge to the record, whatever the store made of it.
func (a *account) record(profile *compiled.Profile, bs *budgets, unit string, n int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, rule := range bs.rules {
		if rule.Unit == unit && unit != "" && bs.isRecorded(i) {
			r := a.reserveForLocked(rule, &bs.counters[i])
			a.limiter.record(a.call.Tenant, profile, rule, &bs.counters[i], r.result.Span, n)
		}
	}
}

func (r *reserve) isFor(rule *compiled.Rule, c *store.Counter) bool {
	return r.counter.Name == c.Name && r.counter.Part == c.Part && r.counter.Period == c.Period && r.rule.Unit == rule.Unit
}

// cover returns how much can be drawn on r now.
func (r *reserve) cover() int64 {
	if r.lease != nil {
		return r.lease.Left()
	}
	return r.left
}

// spend draws up to n on r, and returns how much it had.
func (r *reserve) spend(n int64) (covered int64) {
	r.drawnOn = true
	if r.lease != nil {
		return r.lease.Spend(n)
	}
	covered = min(n, r.left)
	r.left -= covered
	return covered
}

func (r *reserve) answer(now time.Time) answer {
	if r.counter.Limit == 0 {
		return neverFits(&r.counter)
	}
	result := r.result
	result.Remaining += r.cover()
	result.RetryAfter = max(r.retryAt.Sub(now), 0)
	result.Allowed = result.RetryAfter == 0
	return answerOf(&r.counter, &result)
}

// draw takes n off every reserve in the unit, even one whose rule has gone. It returns the reserves of
// the budgets that the call meets now, those that n overruns, and for each of these a budget with the excess for its cost.
func (a *account) draw(bs *budgets, unit string, n int64) (met, debtors []*reserve, owed budgets) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for r := a.reserves; r != nil; r = r.next {
		if r.rule.Unit == unit {
			r.covered = r.spend(n)
		}
	}
	for i, rule := range bs.rules {
		if rule.Unit != unit || unit == "" || !rule.Limited() {
			continue
		}
		r := a.reserveForLocked(rule, &bs.counters[i])
		if r.refused && r.counter.Shadow && !rule.Lifted {
			continue
		}
		met = append(met, r)
		if excess := r.counter; n > r.covered {
			excess.Cost = n - r.covered
			countDespiteBlock(&excess)
			owed, debtors = owed.with(rule, &excess, store.Result{}), append(debtors, r)
		}
	}
	return met, debtors, owed
}

// reserveForLocked returns the reserve in a counter, brought up to date with its rule. It is empty
// if the rule is newer than the call, or if the store failed when the call was admitted.
func (a *account) reserveForLocked(rule *compiled.Rule, c *store.Counter) *reserve {
	r := a.reserves
	for r != nil && !r.isFor(rule, c) {
		r = r.next
	}
	if r == nil {
		r = &reserve{next: a.reserves, counter: *c}
		a.reserves = r
	}
	if c.Limit != r.counter.Limit {
		r.result.Remaining, r.retryAt = max(r.result.Remaining+c.Limit-r.counter.Limit, 0), time.Time{}
	}
	r.rule, r.counter = rule, *c
	return r
}

// nextCallsWait returns how long it is until a call like this one has room for its
// reserves in the unit. An overdraft's own wait is for one unit of one budget.
func (a *account) nextCallsWait(ctx context.Context, bs *budgets, unit string) time.Duration {
	next := bs.where(new(scratch), func(i int) bool { return bs.rules[i].Unit == unit && fits(failopen.Peek, &bs.counters[i]) })
	var d Decision
	_ = a.limiter.decide(ctx, failopen.Peek, a.call.Tenant, &next, &d) // After a fault there is no wait.
	return d.RetryAfter
}

// settle refunds, once the call is released, what is left of each window's reserve that has had a charge, even
// one of zero. A reserve that has had none stays until it has: nobody has said that the work was free.
func (a *account) settle(release bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.released = a.released || release
	if !a.released || a.reserves == nil {
		return
	}
	unused := new(scratch).empty()
	for r := a.reserves; r != nil; r = r.next {
		if !r.drawnOn || r.left == 0 {
			continue
		}
		c := r.counter
		c.Cost, r.left = r.left, 0
		c.Limit = max(c.Limit, c.Cost)
		unused = unused.with(r.rule, &c, store.Result{Receipt: r.receipt})
	}
	a.limiter.refund(a.call.Tenant, &unused)
}
