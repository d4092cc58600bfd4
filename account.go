package tenantlimit

import (
	"context"
	"slices"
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
type account struct {
	limiter *Limiter
	tenant  string

	mu       sync.Mutex
	reserves []*reserve // The list, and each one's rule and counter, never change.
}

// A reserve is a budget whose cost was taken in advance. Its result is the store's latest answer.
type reserve struct {
	rule    *compiled.Rule
	counter store.Counter
	result  store.Result
	receipt store.Receipt
	retryAt time.Time // If the latest answer was a refusal, it stands until then.
	left    int64     // So much of it is unused.
	drawnOn bool
}

// openAccount returns the account of an admitted call, or nil if none of its budgets has a
// unit. A reserve says little about what will be left, so it also sets d's numbers anew, from
// the budgets that count calls.
func (l *Limiter) openAccount(tenant string, bs *budgets, d *Decision) *account {
	if !slices.ContainsFunc(bs.rules, func(r *compiled.Rule) bool { return r.Unit != "" }) {
		return nil
	}
	d.Limit, d.Remaining, d.ResetAfter = 0, 0, 0
	if d.Outcome == OutcomeAllowed {
		d.Rule = ""
	}
	a := &account{limiter: l, tenant: tenant}
	for i, rule := range bs.rules {
		switch c, r := &bs.counters[i], &bs.results[i]; {
		case rule.Unit == "":
			if r.Allowed && d.Outcome != OutcomeFailedOpen {
				d.merge(answerOf(c, r), c.Shadow)
			}
		case r.Allowed:
			a.reserves = append(a.reserves, &reserve{rule: rule, counter: *c, result: *r, receipt: r.Receipt, left: c.Cost})
		case c.Shadow && (r.RetryAfter > 0 || !fits(failopen.Take, c)):
			// Had the rule been enforced, the call would have run up no charge.
		default:
			// The store failed, so there is nothing to draw on.
			a.reserves = append(a.reserves, &reserve{rule: rule, counter: *c, result: store.Result{Allowed: true}})
		}
	}
	return a
}

// charge draws n on each reserve in the unit, and charges the store for what they do not cover.
func (a *account) charge(ctx context.Context, unit string, n int64) (d Decision, found bool, err error) {
	reserves := slices.DeleteFunc(slices.Clone(a.reserves), func(r *reserve) bool { return r.rule.Unit != unit })
	// Usually the reserves cover n, so nothing is owed and the store is not called.
	owed, debtors := a.draw(reserves, n)
	if err := a.limiter.decide(ctx, failopen.Overdraw, a.tenant, &owed, &d); err != nil {
		return d, true, err
	}
	for i := range owed.results {
		if r := &owed.results[i]; !r.Allowed && !owed.counters[i].Shadow {
			r.RetryAfter = max(r.RetryAfter, a.nextCallsWait(ctx, reserves))
			break
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for i, r := range debtors {
		r.result, r.retryAt = owed.results[i], time.Now().Add(owed.results[i].RetryAfter)
	}
	d = Decision{Allowed: true, Outcome: OutcomeAllowed, Degraded: d.Degraded}
	for _, r := range reserves {
		result := r.result
		result.Remaining += r.left
		if !result.Allowed && !slices.Contains(debtors, r) {
			result.RetryAfter = max(time.Until(r.retryAt), 0)
			result.Allowed = result.RetryAfter == 0
		}
		d.merge(answerOf(&r.counter, &result), r.counter.Shadow)
	}
	return d, len(reserves) > 0, nil
}

// draw returns the reserves that n overruns, and a budget for each with the excess for its cost.
func (a *account) draw(reserves []*reserve, n int64) (owed budgets, debtors []*reserve) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range reserves {
		excess := r.counter
		excess.Cost = n - r.left
		r.left, r.drawnOn = max(r.left-n, 0), true
		if excess.Cost > 0 {
			owed, debtors = owed.with(r.rule, &excess, store.Result{}), append(debtors, r)
		}
	}
	return owed, debtors
}

// nextCallsWait returns how long it is until a call like this one has room for its
// reserves. An overdraft's own wait is for one unit of one budget.
func (a *account) nextCallsWait(ctx context.Context, reserves []*reserve) time.Duration {
	var bs budgets
	for _, r := range reserves {
		bs = bs.with(r.rule, &r.counter, store.Result{})
	}
	var d Decision
	_ = a.limiter.decide(ctx, failopen.Peek, a.tenant, &bs, &d) // After a fault there is no wait.
	return d.RetryAfter
}

// settle refunds what is left of each reserve that has had a charge, even one of
// zero. A reserve that has had none stays: nobody has said that the work was free.
func (a *account) settle() {
	unused := new(scratch).empty()
	a.mu.Lock()
	for _, r := range a.reserves {
		if r.drawnOn && r.left > 0 {
			c := r.counter
			c.Cost, r.left = r.left, 0
			unused = unused.with(r.rule, &c, store.Result{Receipt: r.receipt})
		}
	}
	a.mu.Unlock()
	a.limiter.refund(a.tenant, &unused)
}
