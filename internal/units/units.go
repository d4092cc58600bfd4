// Package units settles the budgets whose cost is known only once the work is done.
package units

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

// An Account is one call's reserves. It is safe for concurrent use.
//
// Every unit of a reserve is drawn on, refunded or left in place, and only one of
// these, because each is taken off the entry under the mutex before the store
// hears of it. For the same reason a charge is sent at most once.
type Account struct {
	store *failopen.Store
	group string

	mu      sync.Mutex
	entries []*entry // The list, and each one's unit and counter, do not change after Add.
}

type entry struct {
	unit    string
	counter store.Counter // Its Cost is the reserve.
	receipt store.Receipt
	result  store.Result // This is the store's latest answer.
	retryAt time.Time    // If that was a refusal, it stands until then.
	left    int64        // So much of the reserve is unused.
	charged bool
}

// Open returns an Account with no reserves yet.
func Open(s *failopen.Store, group string) *Account { return &Account{store: s, group: group} }

// Add records a counter that the call was admitted under, and the store's answer.
// That is zero if the store failed, in which case there is no reserve to draw on.
func (a *Account) Add(unit string, c store.Counter, r store.Result) {
	e := &entry{unit: unit, counter: c, receipt: r.Receipt, result: r}
	switch {
	case r.Allowed:
		e.left = c.Cost
	case c.Shadow && (r.RetryAfter > 0 || c.Cost > c.Limit):
		return // Had the rule been enforced, the call would have run up no charge.
	default:
		e.result.Allowed = true
	}
	a.entries = append(a.entries, e)
}

// Charge draws n on each reserve in the unit, and charges the store for what they
// do not cover. It returns the unit's counters and how they stand, which is none
// if the call has no budget in that unit.
func (a *Account) Charge(ctx context.Context, unit string, n int64) (counters []store.Counter, results []store.Result, err error) {
	owed, debtors := a.draw(unit, n)
	var answers []store.Result
	if len(owed) > 0 {
		answers, err = a.overdraw(context.WithoutCancel(ctx), unit, owed)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for i, r := range answers {
		debtors[i].result, debtors[i].retryAt = r, time.Now().Add(r.RetryAfter)
	}
	for _, e := range a.entries {
		if e.unit != unit {
			continue
		}
		r := e.result
		r.Remaining += e.left
		if !r.Allowed && !slices.Contains(debtors, e) {
			r.RetryAfter = max(time.Until(e.retryAt), 0)
			r.Allowed = r.RetryAfter == 0
		}
		counters, results = append(counters, e.counter), append(results, r)
	}
	return counters, results, err
}

// draw returns the counters that n overruns the reserve of, with the excess for their cost.
func (a *Account) draw(unit string, n int64) (owed []store.Counter, debtors []*entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, e := range a.entries {
		if e.unit != unit {
			continue
		}
		excess := e.counter
		excess.Cost = n - e.left
		e.left, e.charged = max(e.left-n, 0), true
		if excess.Cost > 0 {
			owed, debtors = append(owed, excess), append(debtors, e)
		}
	}
	return owed, debtors
}

// overdraw returns no answers if the store failed.
func (a *Account) overdraw(ctx context.Context, unit string, owed []store.Counter) ([]store.Result, error) {
	answers := make([]store.Result, len(owed))
	err := a.store.Do(ctx, failopen.Overdraw, a.group, owed, answers)
	if !failopen.Answered(err) {
		return nil, err
	}
	for i := range answers {
		if !answers[i].Allowed && !owed[i].Shadow {
			answers[i].RetryAfter = max(answers[i].RetryAfter, a.nextCallsWait(ctx, unit))
			break
		}
	}
	return answers, err
}

// nextCallsWait returns how long it is until a call like this one has room for its
// reserves in the unit. An overdraft's own wait is for one unit of one budget.
func (a *Account) nextCallsWait(ctx context.Context, unit string) (wait time.Duration) {
	var reserves []store.Counter
	for _, e := range a.entries {
		if e.unit == unit && !e.counter.Shadow {
			reserves = append(reserves, e.counter)
		}
	}
	results := make([]store.Result, len(reserves))
	_ = a.store.Do(ctx, failopen.Peek, a.group, reserves, results) // After a fault they have no wait.
	for _, r := range results {
		wait = max(wait, r.RetryAfter)
	}
	return wait
}

// Settle refunds what is left of each reserve that has had a charge, even one of
// zero. A reserve that has had none stays: nobody has said that the work was free.
func (a *Account) Settle() {
	var unused []store.Counter
	var charges []store.Result
	a.mu.Lock()
	for _, e := range a.entries {
		if e.charged && e.left > 0 {
			c := e.counter
			c.Cost, e.left = e.left, 0
			unused, charges = append(unused, c), append(charges, store.Result{Receipt: e.receipt})
		}
	}
	a.mu.Unlock()
	a.store.Refund(a.group, unused, charges)
}
