package tenantlimit

import (
	"context"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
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
	// A period's reserve covers charges only until the period ends. The store keeps
	// so much of it apart from use, until it hears what was spent.
	endsAt time.Time
	apart  int64
	// refused is set if a shadow rule had no room. Had it been enforced, the call would have run up no charge.
	refused bool
}

// chargeOutright makes a period's reserves count as used at once, for a call that nobody can charge or settle.
func chargeOutright(bs *budgets) {
	for i := range bs.counters {
		bs.counters[i].Reserve = bs.counters[i].Reserve && bs.counters[i].Period == 0
	}
}

// countDespiteBlock gives a blocked period the least limit that a store takes, since its total may be billed by.
func countDespiteBlock(c *store.Counter) {
	if c.Period != 0 {
		c.Limit = max(c.Limit, 1)
	}
}

// open keeps the reserves of an admitted call. The account is nil if nobody can charge the call.
// A reserve says little about what will be left, so open also sets d's numbers anew, from the budgets that count calls.
func (a *account) open(bs *budgets, d *Decision) {
	d.Limit, d.Remaining, d.ResetAfter = 0, 0, 0
	if d.Outcome == OutcomeAllowed {
		d.Rule = ""
	}
	for i, rule := range bs.rules {
		switch c, r := &bs.counters[i], &bs.results[i]; {
		case rule.Unit == "" && !rule.Cap && r.Allowed && d.Outcome != OutcomeFailedOpen:
			d.merge(answerOf(c, r), c.Shadow)
		case rule.Unit == "" || a == nil:
		case r.Allowed:
			a.reserves = &reserve{next: a.reserves, rule: rule, counter: *c, result: *r, receipt: r.Receipt, left: c.Cost}
			if c.Period != 0 {
				a.reserves.endsAt, a.reserves.apart = time.Now().Add(r.ResetAfter), c.Cost
			}
		case c.Shadow && (r.RetryAfter > 0 || !fits(failopen.Take, c)):
			a.reserves = &reserve{next: a.reserves, rule: rule, counter: *c, refused: true}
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
	if err := a.limiter.decide(ctx, failopen.Overdraw, a.call.Tenant, &owed, &d); err != nil {
		return d, true, err
	}
	bound.record(owed.counters)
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

func (r *reserve) isFor(rule *compiled.Rule, c *store.Counter) bool {
	return r.counter.Name == c.Name && r.counter.Part == c.Part && (r.counter.Period == 0) == (c.Period == 0) && r.rule.Unit == rule.Unit
}

// cover returns how much can be drawn on r now.
func (r *reserve) cover() int64 {
	if !r.endsAt.IsZero() && time.Until(r.endsAt) <= 0 {
		return 0
	}
	return r.left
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
			r.covered = min(n, r.cover())
			r.left, r.drawnOn = r.left-r.covered, true
		}
	}
	for i, rule := range bs.rules {
		if rule.Unit != unit || unit == "" {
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

// settle refunds, once the call is released, what is left of each reserve that has had a charge, even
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
		c := r.counter
		c.Cost, c.Reserve = 0, c.Period == 0 || r.apart > 0
		if r.drawnOn {
			c.Cost, r.left = r.left, 0
		}
		c.Spent, c.Limit, r.apart = max(r.apart-c.Cost, 0), max(c.Limit, c.Cost, 1), 0
		if c.Cost > 0 || c.Spent > 0 {
			unused = unused.with(r.rule, &c, store.Result{Receipt: r.receipt})
		}
	}
	if len(unused.counters) == 0 {
		return
	}
	if !release {
		// This takes back use that the release counted, so it must not overtake that.
		a.limiter.store.AwaitRefunds(context.Background(), a.call.Tenant)
	}
	a.limiter.refund(a.call.Tenant, &unused)
}
