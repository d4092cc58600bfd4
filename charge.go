package tenantlimit

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// Charge is [Charge] for this call. If the call was not allowed, it charges
// nothing and returns the call's own Decision.
func (p *Permit) Charge(ctx context.Context, unit string, n int64) (Decision, error) {
	if err := checkCharge(unit, n); err != nil {
		return Decision{}, err
	}
	d, found, err := p.charge(ctx, unit, n)
	if !found && !p.account.limiter.table.Load().HasUnit(unit) {
		p.account.limiter.reportUnknownUnit(unit)
	}
	return d, err
}

// charge reports whether it has answered for a budget, and not merely found none in the unit.
func (p *Permit) charge(ctx context.Context, unit string, n int64) (d Decision, found bool, err error) {
	if !p.decision.Allowed {
		return p.decision, true, nil
	}
	d, found, err = p.account.charge(context.WithoutCancel(ctx), unit, n)
	p.account.limiter.countCharge(&d)
	return d, found, err
}

// Charge reports that the call that ctx belongs to has used n more of a unit, such
// as tokens. A handler may call it as often as it likes.
//
// A charge draws on the call's reserve first. The rest is charged at once, past
// the limit if need be, and even if the caller has gone. The Decision stops
// allowing once the budget is overdrawn, so a stream can end with [Decision.Err].
// When the call ends, what is left of the reserve goes back. Over a rolling window
// it does so only if there was a charge in that unit, even one of 0. Otherwise it stays,
// until a late charge takes its place. A charge meets the policy as it is at that moment.
//
// A unit that no rule of the call has is not charged. A fault comes with a
// Decision that allows, and so does a ctx that no limiter has admitted. A charge
// below 0 or above 10^12 comes with one that does not.
//
// A unit that no rule of the whole policy has is logged once.
func Charge(ctx context.Context, unit string, n int64) (d Decision, err error) {
	if err := checkCharge(unit, n); err != nil {
		return Decision{}, err
	}
	innermost := callContextOf(ctx)
	if innermost == nil {
		return Decision{Allowed: true, Outcome: OutcomeFailedOpen}, errNoPermit
	}
	// With limiters in a chain each is charged, and the tightest answers.
	d = Decision{Allowed: true, Outcome: OutcomeAllowed}
	known := false
	for c := innermost; c != nil; c = callContextOf(c.Context) {
		next, found, fault := c.permit.charge(ctx, unit, n)
		d.join(next)
		known = known || found || c.permit.account.limiter.table.Load().HasUnit(unit)
		err = errors.Join(err, fault)
	}
	if !known {
		innermost.permit.account.limiter.reportUnknownUnit(unit)
	}
	return d, err
}

var errNoPermit = errors.New("tenantlimit: nothing was charged, because the context is not that of a call that a limiter admitted")

func checkCharge(unit string, n int64) error {
	if n < 0 || n > store.MaxLimit {
		return fmt.Errorf("tenantlimit: a charge runs from 0 to 10^12, and this one is %d of %.80q", n, unit)
	}
	return nil
}

func (l *Limiter) countCharge(d *Decision) {
	if d.Outcome == OutcomeDenied {
		l.overdrawn.Add(1)
	}
}

// maxUnknownUnits bounds the units that are logged, since a caller may choose them.
const maxUnknownUnits = 100

func (l *Limiter) reportUnknownUnit(unit string) {
	unit = text.Label(unit)
	if l.unknownUnits.Size() >= maxUnknownUnits {
		return
	}
	if _, logged := l.unknownUnits.LoadOrStore(unit, struct{}{}); !logged {
		faultlog.OrDefault(l.options.logger).Warn("tenantlimit: a charge is in a unit that no rule has, so it does nothing", "unit", unit)
	}
}
