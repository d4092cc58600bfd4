package tenantlimit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

// decide holds budgets against the store, and returns the Decision that they come to.
// A fault comes with one that allows. If ctx has ended, no decision is made.
func (l *Limiter) decide(ctx context.Context, op failopen.Op, group string, budgets []budget) (Decision, error) {
	d := Decision{Allowed: true, Outcome: OutcomeAllowed}

	// A budget that could never hold the cost refuses without the store being charged.
	var refusing *budget
	for i := range budgets {
		if b := &budgets[i]; b.stored() && b.impossible(op) && d.meet(b.neverFits(), b.counter.Shadow) {
			refusing = b
		}
	}
	if refusing != nil {
		one := []budget{*refusing}
		one[0].counter.Cost = 1
		_ = l.ask(ctx, failopen.Peek, group, one) // The refusal stands either way.
		d.Remaining = one[0].result.Remaining
		return d, nil
	}

	switch err := l.ask(ctx, op, group, budgets); {
	case err == nil:
	case errors.Is(err, store.ErrDegraded):
		d.Degraded = true
	case ctx.Err() != nil:
		return Decision{}, ctx.Err()
	default:
		return Decision{Allowed: true, Outcome: OutcomeFailedOpen}, err
	}
	for i := range budgets {
		if b := &budgets[i]; b.stored() && !b.impossible(op) {
			d.meet(b.decision(), b.counter.Shadow)
		}
	}
	return d, nil
}

// ask runs op on the budgets that the store can take, and fills in their results if it answers.
func (l *Limiter) ask(ctx context.Context, op failopen.Op, group string, budgets []budget) error {
	counters, results := make([]store.Counter, 0, stackBudgets), make([]store.Result, 0, stackBudgets)
	for i := range budgets {
		if b := &budgets[i]; b.stored() && !b.impossible(op) {
			counters, results = append(counters, b.counter), append(results, store.Result{})
		}
	}
	if len(counters) == 0 {
		return nil
	}
	err := l.store.Do(ctx, op, group, counters, results)
	if !failopen.Answered(err) {
		return err
	}
	for i := range budgets {
		if b := &budgets[i]; b.stored() && !b.impossible(op) {
			b.result, results = results[0], results[1:]
		}
	}
	return err
}

// refund takes each budget's cost back out of the charge that its result names.
func (l *Limiter) refund(group string, budgets []budget) {
	counters, results := make([]store.Counter, 0, stackBudgets), make([]store.Result, 0, stackBudgets)
	for i := range budgets {
		if b := &budgets[i]; b.result.Receipt != (store.Receipt{}) {
			counters, results = append(counters, b.counter), append(results, b.result)
		}
	}
	l.store.Refund(group, counters, results)
}

// impossible reports whether b's cost is out of a store's bounds for op.
func (b *budget) impossible(op failopen.Op) bool {
	switch op {
	case failopen.Reset:
		return false
	case failopen.Overdraw:
		return b.counter.Limit == 0
	default:
		return b.counter.Cost > b.counter.Limit
	}
}

// neverFits is the refusal of a budget that is impossible.
func (b *budget) neverFits() *Decision {
	// No wait is long enough, but clients need one to back off by.
	wait := cmp.Or(b.counter.Window, time.Minute)
	d := Decision{Outcome: OutcomeDenied, Reason: ReasonCostTooLarge, Rule: b.counter.Name, Limit: b.counter.Limit, RetryAfter: wait, ResetAfter: wait}
	if b.counter.Limit == 0 {
		d.Reason = ReasonBlocked
	}
	return &d
}

// decision is b's result, as if b were the call's only budget.
func (b *budget) decision() *Decision {
	r := &b.result
	d := Decision{
		Allowed: true, Outcome: OutcomeAllowed, Rule: b.counter.Name,
		Limit: b.counter.Limit, Remaining: r.Remaining, RetryAfter: r.RetryAfter, ResetAfter: r.ResetAfter,
	}
	if !r.Allowed {
		d.Allowed, d.Outcome, d.Reason = false, OutcomeDenied, ReasonRate
	}
	return &d
}

// meet takes one more budget's decision into d, and reports whether d now has that
// budget's numbers. A budget in shadow gives only its name, and only if it refuses.
func (d *Decision) meet(next *Decision, shadow bool) bool {
	switch {
	case shadow:
		if !next.Allowed && d.Outcome == OutcomeAllowed {
			d.Outcome, d.Rule, d.Reason = OutcomeShadowDenied, next.Rule, next.Reason
		}
		return false
	case d.tighterThan(next):
		return false
	case !next.Allowed:
		d.Allowed, d.Outcome, d.Reason, d.Rule = false, OutcomeDenied, next.Reason, next.Rule
	case d.Outcome == OutcomeAllowed:
		d.Rule = next.Rule
	}
	d.Limit, d.Remaining, d.RetryAfter, d.ResetAfter = next.Limit, next.Remaining, next.RetryAfter, next.ResetAfter
	return true
}

// tighterThan is the one order of budgets. A refusal that no wait can cure is the
// tightest, and of two, that of the lower limit. Then comes the longer wait, and
// then the less remaining. A Decision with no limit is the loosest.
func (d *Decision) tighterThan(other *Decision) bool {
	switch {
	case d.hopeless() && other.hopeless():
		return d.Limit < other.Limit
	case d.hopeless() || other.hopeless():
		return d.hopeless()
	case d.RetryAfter != other.RetryAfter:
		return d.RetryAfter > other.RetryAfter
	default:
		return d.Limit > 0 && (other.Limit == 0 || d.Remaining < other.Remaining)
	}
}

func (d *Decision) hopeless() bool { return !d.Allowed && d.Reason.permanent() }
