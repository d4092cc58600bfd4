package tenantlimit

import (
	"context"
	"log/slog"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// Admit decides a call, and charges it if it is allowed. Call release when the
// work is done: it is never nil, and may be called more than once.
//
// If the policy has a capacity, Admit may wait for a place. It has no [Charge], so a
// reserve from [Call.Reserve] counts as used, and is recorded.
//
// A refusal is not an error. On a fault, Admit returns the error together with
// a Decision that allows. If ctx has ended or c has a reserve that is out of
// range, it returns an error and a Decision that does not.
func (l *Limiter) Admit(ctx context.Context, c Call) (d Decision, release func(), err error) {
	held, err := l.admit(ctx, &c, nil, &d)
	if held == nil {
		return d, func() {}, err
	}
	return d, held.release, err
}

// admit is the order of the stages. It fills in d and any account, which start empty,
// and returns the places that the call holds, which is nil if there are none.
func (l *Limiter) admit(ctx context.Context, c *Call, a *account, d *Decision) (held *holdings, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.extras != nil {
		if err := c.validate(); err != nil {
			return nil, err
		}
	}

	// The policy says what applies to the call.
	var r resolution
	l.resolve(c, &r)
	if r.method.Exempt {
		d.Allowed, d.Outcome = true, OutcomeAllowed
		return nil, nil
	}
	if r.unknownPlan {
		l.reportUnknownPlan(c.Plan)
	}

	// The store charges the budgets, and the call is counted against its caps.
	var bs budgets
	var needsRefund bool
	if r.simple() {
		bs.rules, bs.counters, bs.results = []*compiled.Rule{&r.profile.Main}, make([]store.Counter, 1), make([]store.Result, 1)
		bs.counters[0] = r.profile.Main.Counter
		err = l.decide(ctx, failopen.Take, c.Tenant, &bs, d)
		needsRefund = d.Allowed
	} else {
		bs = l.ruleKeys(c.Tenant).apply(r.budgets(c, forCall, new(scratch)))
		nameLeases(c, &bs, a != nil)
		held, needsRefund, err = l.chargeAndCap(ctx, c.Tenant, &bs, d)
	}

	// The call waits its turn for a place in its pool.
	if d.Allowed && r.needsPlace(c) {
		if held == nil {
			held = new(holdings)
		}
		if fault := l.takePlaces(ctx, c, &r, d, held); fault != nil {
			err = fault
		}
	}

	// An admitted call keeps its reserves, for its handler to draw on.
	if d.Allowed && r.profile.Rules.HasUnits() {
		a.open(&bs, d, held)
	}
	if d.Allowed && l.store.Records() {
		l.recordCall(c, r.profile, &bs, a != nil)
	}

	// A call that goes no further gives back what it has taken.
	if !d.Allowed {
		held.release()
		held = nil
	}
	if needsRefund && !d.Allowed {
		l.refund(c.Tenant, &bs)
	}
	if d.Outcome == OutcomeDenied {
		err = nil
		if a != nil {
			a.refusedBy = r.profile
		}
	}

	// Metrics, traces and observers hear of the decision.
	if d.Outcome != 0 {
		l.report(ctx, c, r.profile.Plan, d)
		l.notify(&l.observers, c, d)
	}
	return held, err
}

// chargeAndCap decides budgets that may have keys and caps among them. It reports whether the
// call needs a refund if it goes no further. One that a cap is going to refuse anyway is not charged.
func (l *Limiter) chargeAndCap(ctx context.Context, tenant string, bs *budgets, d *Decision) (held *holdings, needsRefund bool, err error) {
	if over, full := l.fullCap(tenant, bs); full {
		// The store is asked only whether a budget has a longer wait.
		err = l.decide(ctx, failopen.Estimate, tenant, bs, d)
		if d.Outcome != 0 && over.tighterThan(d.standing()) {
			d.merge(over, false)
		}
		return nil, false, err
	}
	err = l.decide(ctx, failopen.Take, tenant, bs, d)
	if !d.Allowed {
		return nil, false, err
	}
	l.ruleKeys(tenant).record(bs.counters)
	held = l.keepLeases(tenant, bs, d.Outcome == OutcomeFailedOpen, nil)
	return l.enterCaps(tenant, bs, d, held), true, err
}

func (l *Limiter) reportUnknownPlan(plan string) {
	l.unknownPlans.Warn(l.options.logger, "tenantlimit: a call named an unknown plan; the default applies", func() []slog.Attr {
		return []slog.Attr{slog.String("plan", text.Label(plan))}
	})
}
