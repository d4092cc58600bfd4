package tenantlimit

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/store"
)

// decide holds budgets against the store, and sets d to what they come to.
// A fault comes with a Decision that allows. If ctx has ended, none is made.
func (l *Limiter) decide(ctx context.Context, op failopen.Op, group string, bs *budgets, d *Decision) error {
	*d = Decision{Allowed: true, Outcome: OutcomeAllowed}
	var err error
	all := bs.allSendable(op)
	switch {
	case all:
		err = l.store.Do(ctx, op, group, bs.counters, bs.results)
	case l.refuseImpossible(ctx, op, group, bs, d) && op != failopen.Overdraw:
		return nil
	default:
		err = l.ask(ctx, op, group, bs)
	}

	switch {
	case err == nil:
	case errors.Is(err, store.ErrDegraded):
		d.Degraded = true
	case ctx.Err() != nil:
		*d = Decision{}
		return ctx.Err()
	default:
		*d = Decision{Allowed: true, Outcome: OutcomeFailedOpen}
		return err
	}
	for i := range bs.counters {
		switch c := &bs.counters[i]; {
		case !all && !bs.sendable(op, i):
		case !bs.rules[i].Cap:
			d.merge(answerOf(c, &bs.results[i]), c.Shadow)
		case !bs.results[i].Allowed:
			d.merge(overCap(bs.rules[i]), c.Shadow)
		}
	}
	return nil
}

// refuseImpossible merges into d the budgets that could never hold their cost, and reports whether one refuses.
func (l *Limiter) refuseImpossible(ctx context.Context, op failopen.Op, group string, bs *budgets, d *Decision) bool {
	var refusing budgets
	for i := range bs.counters {
		if c := &bs.counters[i]; bs.inStore(i) && !fits(op, c) && d.merge(neverFits(c), c.Shadow) {
			refusing = budgets{}.with(bs.rules[i], c, store.Result{})
		}
	}
	if d.Allowed {
		return false
	}
	refusing.counters[0].Cost = 1
	_ = l.ask(ctx, failopen.Estimate, group, &refusing) // The refusal stands, whether or not the store says what is left.
	d.Remaining = refusing.results[0].Remaining
	return true
}

// ask runs op on the budgets that the store can take, and fills in their results if it answers.
func (l *Limiter) ask(ctx context.Context, op failopen.Op, group string, bs *budgets) error {
	some, positions := new(scratch).empty(), make([]int, 0, stackBudgets)
	for i := range bs.counters {
		if bs.sendable(op, i) {
			some, positions = some.with(bs.rules[i], &bs.counters[i], store.Result{}), append(positions, i)
		}
	}
	if len(positions) == 0 {
		return nil
	}
	err := l.store.Do(ctx, op, group, some.counters, some.results)
	for j, i := range positions {
		bs.results[i] = some.results[j]
	}
	return err
}

// refund takes each budget's cost back out of the charge that its result names, if it names one.
func (l *Limiter) refund(group string, bs *budgets) {
	charged := bs.where(new(scratch), func(i int) bool {
		return bs.results[i].Receipt != store.Receipt{} && bs.counters[i].Cost > 0
	})
	l.store.Refund(group, charged.counters, charged.results)
}

// inStore reports whether the store counts a budget. It does not count one with no cost or no limit, nor a cap on one node.
func (bs *budgets) inStore(i int) bool {
	return bs.counters[i].Cost > 0 && bs.rules[i].Limited() && (!bs.rules[i].Cap || bs.rules[i].Fleet)
}

func (bs *budgets) sendable(op failopen.Op, i int) bool {
	return bs.inStore(i) && fits(op, &bs.counters[i])
}

// allSendable reports whether there are budgets, and the store can take them all.
func (bs *budgets) allSendable(op failopen.Op) bool {
	for i := range bs.counters {
		if !bs.sendable(op, i) {
			return false
		}
	}
	return len(bs.counters) > 0
}

// fits reports whether c's cost is within a store's bounds for op.
func fits(op failopen.Op, c *store.Counter) bool {
	return c.Cost <= c.Limit || op == failopen.Overdraw && c.Limit > 0 || op == failopen.Reset
}

// An answer is what one limit says to a call. It has a reason if it refuses.
type answer struct {
	rule string
	pool string // It is set only by a named pool.
	standing
	resetAfter time.Duration
}

// A standing is as much of an answer as tells how tight it is.
type standing struct {
	reason           Reason
	limit, remaining int64
	retryAfter       time.Duration
}

func answerOf(c *store.Counter, r *store.Result) answer {
	reason := ReasonRate
	if r.Allowed {
		reason = 0
	}
	return answer{rule: c.Name, standing: standing{reason, c.Limit + r.Granted, r.Remaining, r.RetryAfter}, resetAfter: r.ResetAfter}
}

// refusal is the answer of a limit that has no room for so long.
func refusal(rule string, reason Reason, limit int64, wait time.Duration) answer {
	return answer{rule: rule, standing: standing{reason: reason, limit: limit, retryAfter: wait}, resetAfter: wait}
}

// neverFits refuses a cost that is above the whole limit. No wait is long enough, but clients need one to back off by.
func neverFits(c *store.Counter) answer {
	reason := ReasonCostTooLarge
	if c.Limit == 0 {
		reason = ReasonBlocked
	}
	return refusal(c.Name, reason, c.Limit, cmp.Or(c.Window, time.Minute))
}

// merge changes d by one more answer: the tighter gives the numbers, and a refusal denies the call.
// It reports whether a was the tighter. One in shadow gives only its name, and only if it refuses.
func (d *Decision) merge(a answer, shadow bool) bool {
	switch {
	case shadow:
		if a.reason != 0 && d.Outcome == OutcomeShadowDenied {
			d.moreCauses = metrics.WithCause(d.moreCauses, causeOf(a.rule, a.reason, a.pool))
		} else if a.reason != 0 && d.Outcome == OutcomeAllowed {
			d.Outcome, d.Rule, d.Reason = OutcomeShadowDenied, a.rule, a.reason
			d.Pool = a.pool
		}
		return false
	case d.standing().tighterThan(a.standing):
		return false
	case a.reason != 0:
		d.Allowed, d.Outcome, d.Reason, d.Rule = false, OutcomeDenied, a.reason, a.rule
		d.Pool = a.pool
		d.moreCauses = moreCauses{}
	case d.Outcome == OutcomeAllowed:
		d.Rule = a.rule
	}
	d.Limit, d.Remaining, d.RetryAfter, d.ResetAfter = a.limit, a.remaining, a.retryAfter, a.resetAfter
	return true
}

// join changes d by another decision on the same call. The tighter stands, and one that allows nothing is tighter than any that does.
func (d *Decision) join(other Decision) {
	degraded := d.Degraded || other.Degraded
	tighter := d.Outcome == OutcomeAllowed && d.Limit == 0 || other.standing().tighterThan(d.standing())
	if d.Allowed && !other.Allowed || d.Allowed == other.Allowed && tighter {
		*d = other
	}
	d.Degraded = degraded
}

func (d *Decision) standing() standing {
	if d.Allowed {
		return standing{limit: d.Limit, remaining: d.Remaining}
	}
	return standing{d.Reason, d.Limit, d.Remaining, d.RetryAfter}
}

// tighterThan is the one order of budgets. A refusal that no wait can cure is the
// tightest, and of two, that of the lower limit. Then comes the longer wait, and
// then the less remaining. No limit at all is the loosest.
func (s standing) tighterThan(other standing) bool {
	switch {
	case s.reason.permanent():
		return !other.reason.permanent() || s.limit < other.limit
	case other.reason.permanent():
		return false
	case s.retryAfter != other.retryAfter:
		return s.retryAfter > other.retryAfter
	default:
		return s.limit > 0 && (other.limit == 0 || s.remaining < other.remaining)
	}
}
