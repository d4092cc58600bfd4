package tenantlimit

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/inflight"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// Admit decides a call, and charges it if it is allowed. Call release when the
// work is done: it is never nil, and may be called more than once.
//
// A refusal is not an error. On a fault, Admit returns the error together with
// a Decision that allows. If ctx has ended, it returns ctx's error and a
// Decision that does not.
func (l *Limiter) Admit(ctx context.Context, c Call) (d Decision, release func(), err error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, nothingToRelease, err
	}

	// The policy says what governs the call.
	table := l.table.Load()
	method := table.Methods.Find(c.Method)
	if method.Exempt {
		return Decision{Allowed: true, Outcome: OutcomeAllowed}, nothingToRelease, nil
	}
	profile, known := table.Profile(c.Tenant, c.Plan)
	if !known {
		l.reportUnknownPlan(c.Plan)
	}
	counters := profile.CachedCounters(method)
	if counters == nil || c.Cost > 0 {
		call := compiled.Call{Method: method, Name: c.Method, Address: c.Address, Cost: costOf(&c, method)}
		counters = profile.AppendCounters(make([]store.Counter, 0, stackCounters), &call)
	}

	// The call takes a pending place under its tenant's cap.
	var place capPlace
	if profile.MaxInFlight > 0 {
		place, err = l.enterCap(ctx, c.Tenant, profile, &d)
	}

	// The store charges the budgets.
	if err == nil && d.Outcome == 0 {
		err = l.decide(ctx, failopen.Take, c.Tenant, counters, &d)
	}

	// The place is kept or given up.
	release = nothingToRelease
	if profile.MaxInFlight > 0 {
		release, err = l.settleCap(place, &d, err)
	}

	// Metrics and observers hear of the decision.
	l.count(c.Tenant, profile, &d)
	if list := l.observers.list.Load(); list != nil && d.Outcome != 0 {
		l.notify(*list, &c, &d)
	}
	return d, release, err
}

// concurrencyWait is a guess: nobody knows when a call in flight will end.
const concurrencyWait = time.Second

// A capPlace is a pending place under a tenant's cap.
type capPlace struct {
	counter *inflight.Counter // It is nil if the call got no place.
	stalled bool
}

func (l *Limiter) enterCap(ctx context.Context, tenant string, p *compiled.Profile, d *Decision) (capPlace, error) {
	counter, err := l.inFlight.Enter(ctx, tenant, p.MaxInFlight, !p.Shadow)
	stalled := errors.Is(err, inflight.ErrTimeout)
	if stalled {
		// A stalled store must not turn the cap into a queue.
		counter, err = l.inFlight.Enter(ctx, tenant, p.MaxInFlight, false)
	}
	if err == nil && counter == nil && !p.Shadow {
		*d = Decision{
			Outcome: OutcomeDenied, Reason: ReasonConcurrency, Rule: compiled.Concurrency,
			Limit: p.MaxInFlight, RetryAfter: concurrencyWait, ResetAfter: concurrencyWait,
		}
	}
	return capPlace{counter, stalled}, err
}

func (l *Limiter) settleCap(place capPlace, d *Decision, fault error) (release func(), err error) {
	if place.counter == nil {
		d.shadowDeny(compiled.Concurrency, ReasonConcurrency)
		return nothingToRelease, fault
	}
	if !d.Allowed {
		l.inFlight.Abandon(place.counter)
		return nothingToRelease, fault
	}
	l.inFlight.Confirm(place.counter)
	if place.stalled && fault == nil {
		*d, fault = Decision{Allowed: true, Outcome: OutcomeFailedOpen}, l.store.Report(failopen.ErrStalled)
	}
	return sync.OnceFunc(func() { l.inFlight.Release(place.counter) }), fault
}

func (l *Limiter) count(tenant string, p *compiled.Profile, d *Decision) {
	l.decisions.Count(tenant, &p.Plan, metrics.Outcome(d.Outcome), d.Rule)
}

func nothingToRelease() {}

func costOf(c *Call, m *compiled.Method) int64 {
	if c.Cost > 0 {
		return c.Cost
	}
	return max(m.Cost, 1)
}

func (l *Limiter) reportUnknownPlan(plan string) {
	l.unknownPlans.Warn(l.options.logger, "tenantlimit: a call named an unknown plan; the default applies", func() []slog.Attr {
		return []slog.Attr{slog.String("plan", text.Label(plan))}
	})
}
