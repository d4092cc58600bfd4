package tenantlimit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/internal/units"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Permit is a call's admission, from [Limiter.Acquire] until the work is done.
// It is safe for concurrent use.
type Permit struct {
	limiter  *Limiter
	tenant   string
	decision Decision
	holdings holdings

	released, placeReleased atomic.Bool
}

// Acquire is [Limiter.Admit] with a handle, for a transport whose work is charged
// in units. The Permit is never nil. Release it when the work is done.
func (l *Limiter) Acquire(ctx context.Context, c Call) (*Permit, error) {
	p := new(Permit)
	return p, p.acquire(ctx, l, &c)
}

func (p *Permit) acquire(ctx context.Context, l *Limiter, c *Call) error {
	p.limiter, p.tenant = l, c.Tenant
	return l.admit(ctx, c, &p.decision, &p.holdings)
}

// Decision returns the answer to the call.
func (p *Permit) Decision() Decision { return p.decision }

// Release gives back the call's places, and what it did not use of its reserves.
// It may be called more than once.
func (p *Permit) Release() {
	if !p.holdings.empty() && !p.released.Swap(true) {
		p.ReleasePlace()
		p.limiter.release(&holdings{cap: p.holdings.cap, account: p.holdings.account})
	}
}

// ReleasePlace gives back only the call's place in the capacity. It is for a call
// that goes on without keeping the server busy, such as an upgraded connection.
func (p *Permit) ReleasePlace() {
	if !p.placeReleased.Swap(true) {
		p.limiter.release(&holdings{place: p.holdings.place})
	}
}

// Charge is [Charge] for this call. If the call was not allowed, it charges
// nothing and returns the call's own Decision.
func (p *Permit) Charge(ctx context.Context, unit string, n int64) (Decision, error) {
	if err := checkCharge(unit, n); err != nil {
		return Decision{}, err
	}
	d, charged, err := p.charge(ctx, unit, n)
	if !charged && !p.limiter.table.Load().Units[unit] {
		p.limiter.reportUnknownUnit(unit)
	}
	return d, err
}

func (p *Permit) charge(ctx context.Context, unit string, n int64) (d Decision, charged bool, err error) {
	if !p.decision.Allowed {
		return p.decision, true, nil
	}
	d = Decision{Allowed: true, Outcome: OutcomeAllowed}
	if p.holdings.account == nil {
		return d, false, nil
	}
	counters, results, err := p.holdings.account.Charge(ctx, unit, n)
	d.Degraded = errors.Is(err, store.ErrDegraded)
	if err != nil && !d.Degraded {
		return Decision{Allowed: true, Outcome: OutcomeFailedOpen}, true, err
	}
	d.choose(counters, results)
	p.limiter.countCharge(&d)
	return d, len(counters) > 0, nil
}

// Charge reports that the call that ctx belongs to has used n more of a unit, such
// as tokens. A handler may call it as often as it likes.
//
// A charge draws on the call's reserve first. The rest is charged at once, past
// the limit if need be, and even if the caller has gone. The Decision stops
// allowing once the budget is overdrawn, so a stream can end with [Decision.Err].
// When the call ends, what is left of the reserve goes back if there was any
// charge in that unit, even one of 0. Otherwise the reserve stays.
//
// A unit that no rule of the call has is not charged. A fault comes with a
// Decision that allows, and so does a ctx that no limiter has admitted. A charge
// below 0 or above 10^12 comes with one that does not.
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
		next, charged, fault := c.permit.charge(ctx, unit, n)
		if charged && (d.Outcome == OutcomeAllowed && d.Limit == 0 || next.tighterThan(&d)) {
			d = next
		}
		known = known || charged || c.permit.limiter.table.Load().Units[unit]
		err = errors.Join(err, fault)
	}
	if !known {
		innermost.permit.limiter.reportUnknownUnit(unit)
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

func (d *Decision) tighterThan(other *Decision) bool {
	if d.RetryAfter != other.RetryAfter {
		return d.RetryAfter > other.RetryAfter
	}
	return d.Limit > 0 && (other.Limit == 0 || d.Remaining < other.Remaining)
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

// openAccount is the pipeline's stage for an admitted call that may have rules
// with a unit. Their counters go into its account, and d's numbers come from the
// others: a reserve says little about what will be left.
func (l *Limiter) openAccount(tenant string, rules []*compiled.Rule, counters []store.Counter, results []store.Result, d *Decision) (account *units.Account) {
	plainCounters, plainResults := make([]store.Counter, 0, stackCounters), make([]store.Result, 0, stackCounters)
	i := 0
	for _, r := range rules {
		for range r.Counters {
			if r.Unit == "" {
				plainCounters, plainResults = append(plainCounters, counters[i]), append(plainResults, results[i])
			} else {
				if account == nil {
					account = units.Open(l.store, tenant)
				}
				account.Add(r.Unit, counters[i], results[i])
			}
			i++
		}
	}
	if account != nil && d.Outcome != OutcomeFailedOpen {
		d.Limit, d.Remaining, d.ResetAfter = 0, 0, 0
		if d.Outcome == OutcomeAllowed {
			d.Rule = ""
		}
		d.choose(plainCounters, plainResults)
	}
	return account
}

// A callContext is the context of a call that has been admitted.
type callContext struct {
	context.Context
	permit *Permit
	rpc    *rpcCall // It is nil unless an interceptor made the context.
}

type callContextKey struct{}

func (c *callContext) Value(key any) any {
	if key == (callContextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func callContextOf(ctx context.Context) *callContext {
	c, _ := ctx.Value(callContextKey{}).(*callContext)
	return c
}

// ContextWithPermit returns a context in which [Charge] charges p. The
// interceptors give one to their handlers; this is for other transports.
func ContextWithPermit(ctx context.Context, p *Permit) context.Context {
	for c := callContextOf(ctx); c != nil; c = callContextOf(c.Context) {
		if c.permit == p {
			return ctx // A second entry would be charged twice.
		}
	}
	return &callContext{Context: ctx, permit: p}
}
