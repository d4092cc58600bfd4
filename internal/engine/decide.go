package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

// decide puts the claims to the store, and sets d to the tightest answer.
// A fault comes with a Decision that allows. If ctx has ended, none is made.
func (cs *claims) decide(ctx context.Context, op failopen.Op, d *decision.Decision) error {
	*d = decision.Decision{Allowed: true, Outcome: decision.Allowed}

	// A cost that is above the whole limit needs no store to refuse it.
	var hopeless *claim
	cs.counted = cs.counted[:0]
	for i := range cs.list {
		c := &cs.list[i]
		switch {
		case c.step.Kind == compiled.Cap, c.step.Kind == compiled.NoLimit:
		case c.step.Kind != compiled.Block && (c.Cost <= c.step.Limit || op == failopen.Overdraw):
			cs.count(c)
		case d.Merge(new(c.neverFits())):
			hopeless = c
		}
	}
	if hopeless != nil && op != failopen.Overdraw {
		d.Remaining = cs.remaining(ctx, hopeless)
		return nil
	}

	if err := cs.ask(ctx, op); err != nil {
		if err := afterFault(ctx, err, d); err != nil {
			return err
		}
	}
	for i := range cs.list {
		c := &cs.list[i]
		switch {
		case !c.asked:
		case c.step.Kind == compiled.FleetCap:
			if !c.Allowed {
				d.Merge(new(c.overCap()))
			}
		case c.Allowed && c.step.Rule.Unit != "":
			// A reserve says little about what will be left, so it does not give an admitted call's numbers.
		default:
			d.Merge(new(c.answer()))
		}
	}
	return nil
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

// failOpenOnPanic is deferred. It turns a panic into a fault, which allows the call.
func (e *Engine) failOpenOnPanic(d *decision.Decision, err *error) {
	if recovered := recover(); recovered != nil {
		*d = decision.Decision{Allowed: true, Outcome: decision.FailedOpen}
		*err = e.Store.Report(failopen.AsError(recovered))
	}
}

// remaining returns what is left of a budget that a call can never fit, or zero if the store does not say.
func (cs *claims) remaining(ctx context.Context, c *claim) int64 {
	if c.step.Kind == compiled.Block {
		return 0
	}
	c.Cost = 1
	cs.counted = cs.counted[:0]
	cs.count(c)
	if !failopen.Answered(cs.ask(ctx, failopen.Estimate)) {
		return 0
	}
	return c.Remaining
}

// answer is what the store said to c.
func (c *claim) answer() decision.Answer {
	a := decision.Answer{Rule: c.Spec.Name, Shadow: c.Spec.Shadow, ResetAfter: c.ResetAfter}
	a.Limit = c.step.Limit + c.Granted
	a.Remaining = c.Remaining
	if !c.Allowed {
		a.Reason = decision.Rate
		a.RetryAfter = c.RetryAfter
	}
	return a
}

// neverFits refuses a cost that is above the whole limit. No wait is long enough, but clients need one to back off by.
func (c *claim) neverFits() decision.Answer {
	reason := decision.CostTooLarge
	if c.step.Kind == compiled.Block {
		reason = decision.Blocked
	}
	a := decision.Refusal(c.Spec.Name, reason, c.step.Limit, cmp.Or(time.Duration(c.Spec.Window), time.Minute))
	a.Shadow = c.Spec.Shadow
	return a
}
