package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/store"
)

// decide puts the claims to the store, and sets d, which starts empty, to the tightest answer.
// A fault comes with a Decision that allows. If ctx has ended, none is made.
func (cs *claims) decide(ctx context.Context, op failopen.Op, d *decision.Decision) error {
	d.Allowed, d.Outcome = true, decision.Allowed

	// A cost that is above the whole limit needs no store to refuse it. The store is then asked only what remains.
	var tooLarge *claim
	list := cs.list
	cs.toAsk = cs.toAsk[:0]
	for i := range list {
		c := &list[i]
		switch step := c.step; {
		case step.InStore && (c.Cost <= step.Limit || op == failopen.Overdraw):
			cs.willAsk(c)
		case step.Kind == compiled.Cap, step.Kind == compiled.NoLimit:
		default: // It is a block, or the cost is too large.
			if isTightest := d.Merge(new(c.neverFits())); isTightest {
				tooLarge = c
			}
		}
	}
	if tooLarge != nil && op != failopen.Overdraw {
		d.Remaining = cs.remaining(ctx, tooLarge)
		return nil
	}

	if err := cs.ask(ctx, op); err != nil {
		if err := afterFault(ctx, err, d); err != nil {
			return err
		}
	}

	// Of the budgets that have room, only the one with least left can be the tightest.
	var leastLeft *claim
	for i := range list {
		switch c := &list[i]; {
		case !c.asked:
		case !c.Allowed:
			c.mergeRefusal(d)
		case c.step.Announced && (leastLeft == nil || c.Remaining <= leastLeft.Remaining):
			leastLeft = c
		}
	}
	if leastLeft != nil && d.Allowed {
		d.Announce(leastLeft.Spec.Name, leastLeft.step.Limit+leastLeft.Granted, leastLeft.Remaining, leastLeft.ResetAfter)
	}
	return nil
}

// mergeRefusal merges into d the answer of a counter that had no room for c.
func (c *claim) mergeRefusal(d *decision.Decision) {
	if c.step.Kind == compiled.FleetCap {
		d.Merge(new(c.overCap()))
		return
	}
	var a decision.Answer
	a.Rule, a.Shadow = c.Spec.Name, c.Spec.Shadow
	a.Limit, a.Remaining = c.step.Limit+c.Granted, c.Remaining
	a.RetryAfter, a.ResetAfter = c.RetryAfter, c.ResetAfter
	a.Reason, a.Window = decision.Rate, c.window()
	d.Merge(&a)
}

// afterFault sets d to what an error from the store comes to. It returns nil if there are results all the same.
func afterFault(ctx context.Context, err error, d *decision.Decision) error {
	switch {
	case errors.Is(err, store.ErrDegraded):
		d.Degraded = true
		return nil
	case ctx.Err() != nil:
		*d = decision.Decision{}
		return ctx.Err()
	default:
		*d = decision.Decision{Allowed: true, Outcome: decision.FailedOpen}
		return err
	}
}

// failOpenOnPanic is deferred. It turns a panic into a fault, which allows the call. The store's answers may be half written, so they are dropped.
func (cs *claims) failOpenOnPanic(d *decision.Decision, err *error) {
	recovered := recover()
	if recovered == nil {
		return
	}
	for _, c := range cs.toAsk {
		c.Result = memory.Result{}
	}
	*d = decision.Decision{Allowed: true, Outcome: decision.FailedOpen}
	*err = cs.engine.Store.Report(failopen.AsError(recovered))
}

// remaining returns what is left of a budget that a call can never fit, or zero if the store does not say.
func (cs *claims) remaining(ctx context.Context, c *claim) int64 {
	if c.step.Kind == compiled.Block {
		return 0
	}
	c.Cost = 1
	cs.toAsk = cs.toAsk[:0]
	cs.willAsk(c)
	if !failopen.Answered(cs.ask(ctx, failopen.Estimate)) {
		return 0
	}
	return c.Remaining
}

// neverFits refuses a cost that is above the whole limit. No wait is long enough, but clients need one to back off by.
func (c *claim) neverFits() decision.Answer {
	reason := decision.CostTooLarge
	if c.step.Kind == compiled.Block {
		reason = decision.Blocked
	}
	a := decision.Refusal(c.Spec.Name, reason, c.step.Limit, cmp.Or(time.Duration(c.Spec.Window), time.Minute))
	a.Shadow = c.Spec.Shadow
	a.Window = c.window()
	return a
}

// window returns the length of c's rolling window, or zero if it has none.
func (c *claim) window() time.Duration {
	if c.step.Kind != compiled.Window {
		return 0
	}
	return time.Duration(c.Spec.Window)
}
