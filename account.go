package tenantlimit

import (
	"context"
	"slices"
	"sync"
	"time"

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
	budget
	receipt store.Receipt
	retryAt time.Time // If the latest answer was a refusal, it stands until then.
	left    int64     // So much of it is unused.
	charged bool
}

// openAccount returns the account of an admitted call, or nil if none of its budgets has a
// unit. It takes d's numbers from the others, since a reserve says little about what will be left.
func (l *Limiter) openAccount(tenant string, budgets []budget, d *Decision) *account {
	if !slices.ContainsFunc(budgets, func(b budget) bool { return b.rule.Unit != "" }) {
		return nil
	}
	d.Limit, d.Remaining, d.ResetAfter = 0, 0, 0
	if d.Outcome == OutcomeAllowed {
		d.Rule = ""
	}
	a := &account{limiter: l, tenant: tenant}
	for _, b := range budgets {
		switch {
		case b.rule.Unit == "":
			if b.result.Allowed {
				d.meet(b.decision(), b.counter.Shadow)
			}
		case b.result.Allowed:
			a.reserves = append(a.reserves, &reserve{budget: b, receipt: b.result.Receipt, left: b.counter.Cost})
		case b.counter.Shadow && (b.result.RetryAfter > 0 || b.impossible(failopen.Take)):
			// Had the rule been enforced, the call would have run up no charge.
		default:
			// The store failed, so there is nothing to draw on.
			b.result.Allowed = true
			a.reserves = append(a.reserves, &reserve{budget: b})
		}
	}
	return a
}

// charge draws n on each reserve in the unit, and charges the store for what they do not cover.
func (a *account) charge(ctx context.Context, unit string, n int64) (d Decision, found bool, err error) {
	reserves := slices.DeleteFunc(slices.Clone(a.reserves), func(r *reserve) bool { return r.rule.Unit != unit })
	owed, debtors := a.draw(reserves, n)
	overdraft, err := a.limiter.decide(ctx, failopen.Overdraw, a.tenant, owed)
	if err != nil {
		return overdraft, true, err
	}
	if i := slices.IndexFunc(owed, func(b budget) bool { return !b.result.Allowed && !b.counter.Shadow }); i >= 0 {
		owed[i].result.RetryAfter = max(owed[i].result.RetryAfter, a.nextCallsWait(ctx, reserves))
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for i, r := range debtors {
		r.result, r.retryAt = owed[i].result, time.Now().Add(owed[i].result.RetryAfter)
	}
	d = Decision{Allowed: true, Outcome: OutcomeAllowed, Degraded: overdraft.Degraded}
	for _, r := range reserves {
		b := r.budget
		b.result.Remaining += r.left
		if !b.result.Allowed && !slices.Contains(debtors, r) {
			b.result.RetryAfter = max(time.Until(r.retryAt), 0)
			b.result.Allowed = b.result.RetryAfter == 0
		}
		d.meet(b.decision(), b.counter.Shadow)
	}
	return d, len(reserves) > 0, nil
}

// draw returns the reserves that n overruns, and a budget for each with the excess for its cost.
func (a *account) draw(reserves []*reserve, n int64) (owed []budget, debtors []*reserve) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range reserves {
		excess := budget{rule: r.rule, counter: r.counter}
		excess.counter.Cost = n - r.left
		r.left, r.charged = max(r.left-n, 0), true
		if excess.counter.Cost > 0 {
			owed, debtors = append(owed, excess), append(debtors, r)
		}
	}
	return owed, debtors
}

// nextCallsWait returns how long it is until a call like this one has room for its
// reserves. An overdraft's own wait is for one unit of one budget.
func (a *account) nextCallsWait(ctx context.Context, reserves []*reserve) time.Duration {
	var budgets []budget
	for _, r := range reserves {
		budgets = append(budgets, budget{rule: r.rule, counter: r.counter})
	}
	d, _ := a.limiter.decide(ctx, failopen.Peek, a.tenant, budgets) // After a fault there is no wait.
	return d.RetryAfter
}

// settle refunds what is left of each reserve that has had a charge, even one of
// zero. A reserve that has had none stays: nobody has said that the work was free.
func (a *account) settle() {
	var unused []budget
	a.mu.Lock()
	for _, r := range a.reserves {
		if r.charged && r.left > 0 {
			b := r.budget
			b.counter.Cost, b.result.Receipt, r.left = r.left, r.receipt, 0
			unused = append(unused, b)
		}
	}
	a.mu.Unlock()
	a.limiter.refund(a.tenant, unused)
}
