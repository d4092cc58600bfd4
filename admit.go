package tenantlimit

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
	"github.com/tenantlimit/tenantlimit/internal/inflight"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/internal/units"
	"github.com/tenantlimit/tenantlimit/store"
)

// Admit decides a call, and charges it if it is allowed. Call release when the
// work is done: it is never nil, and may be called more than once.
//
// If the policy has a capacity, Admit may wait for a place.
//
// A refusal is not an error. On a fault, Admit returns the error together with
// a Decision that allows. If ctx has ended or c has a reserve that is out of
// range, it returns an error and a Decision that does not.
func (l *Limiter) Admit(ctx context.Context, c Call) (d Decision, release func(), err error) {
	var h holdings
	err = l.admit(ctx, &c, &d, &h)
	if h.empty() {
		return d, nothingToRelease, err
	}
	return d, l.releaseOnce(&h), err
}

// holdings is what an admitted call keeps until it ends.
type holdings struct {
	cap     *inflight.Counter
	place   fairqueue.Place
	account *units.Account
}

func (h *holdings) empty() bool { return h.cap == nil && !h.place.Held() && h.account == nil }

// admit is the pipeline. It fills in d and h, which start empty.
func (l *Limiter) admit(ctx context.Context, c *Call, d *Decision, h *holdings) error {
	if err := ctx.Err(); err != nil {
		return err
	}

	// The policy says what governs the call.
	table := l.table.Load()
	method := table.Methods.Find(c.Method)
	if c.extras != nil {
		if err := c.validate(); err != nil {
			return err
		}
		method = table.Methods.Respelled(method, c.extras)
	}
	if method.Exempt {
		d.Allowed, d.Outcome = true, OutcomeAllowed
		return nil
	}
	profile, known := table.Profile(c.Tenant, c.Plan)
	if !known {
		l.reportUnknownPlan(c.Plan)
	}
	var counters []store.Counter
	if c.Cost < 1 && c.extras == nil {
		counters = profile.CachedCounters(method)
	}
	uncached := counters == nil
	if uncached {
		call := c.resolve(method)
		counters = profile.AppendCounters(make([]store.Counter, 0, stackCounters), &call)
		l.boundKeys(c.Tenant, counters)
	}

	// The store charges the budgets. If the tenant's cap is going to refuse the
	// call, the store is asked only whether a budget has a longer wait.
	op := failopen.Take
	if profile.MaxInFlight > 0 && !profile.Shadow && l.inFlight.Count(c.Tenant) >= profile.MaxInFlight {
		op = failopen.Peek
	}
	results := resultsFor(counters, make([]store.Result, stackCounters))
	err := l.decide(ctx, op, c.Tenant, counters, results, d)
	charged := d.Allowed && op == failopen.Take
	if charged && uncached {
		l.recordKeys(c.Tenant, counters)
	}

	// The call takes a place under its tenant's cap.
	if profile.MaxInFlight > 0 && d.Outcome != 0 {
		if charged {
			h.cap = l.inFlight.Acquire(c.Tenant, profile.MaxInFlight)
		}
		if h.cap == nil && (charged || op == failopen.Peek) {
			d.exceedCap(profile)
		}
	}

	// The call waits its turn for a place in the server's capacity.
	if table.Capacity != nil && d.Allowed && method.TakesPlace(c.Stream) {
		if fault := l.takePlace(ctx, c, profile, table.Capacity, d, h); fault != nil {
			err = fault
		}
	}

	// An admitted call keeps its reserves, for its handler to draw on.
	if d.Allowed && profile.Rules.HasUnits() {
		h.account = l.openAccount(c.Tenant, profile.Budgets(make([]*compiled.Rule, 0, 8), method), counters, results, d)
	}

	// A call that goes no further gives back what it has taken.
	if charged && !d.Allowed {
		l.release(h)
		*h = holdings{}
		l.store.Refund(c.Tenant, counters, results)
	}
	if d.Outcome == OutcomeDenied {
		err = nil
	}

	// Metrics, traces and observers hear of the decision.
	if d.Outcome != 0 {
		l.report(ctx, c, profile, d)
		if list := l.observers.list.Load(); list != nil {
			l.notify(*list, c, d)
		}
	}
	return err
}

func (l *Limiter) release(h *holdings) {
	if h.place.Held() {
		l.queue.Release(h.place)
	}
	if h.cap != nil {
		h.cap.Release()
	}
	if h.account != nil {
		h.account.Settle()
	}
}

// A releaser keeps a call's holdings for Admit's release function. Releasers are
// reused, which halves the cost of a capacity. A function releases only in the
// generation that it was made in, so calling it again, however late, does nothing.
type releaser struct {
	limiter    *Limiter
	holdings   holdings
	generation atomic.Uint64
}

var releasers = sync.Pool{New: func() any { return new(releaser) }}

func (l *Limiter) releaseOnce(h *holdings) func() {
	r := releasers.Get().(*releaser)
	r.limiter, r.holdings = l, *h
	generation := r.generation.Load()
	return func() {
		if r.generation.CompareAndSwap(generation, generation+1) {
			r.limiter.release(&r.holdings)
			r.limiter, r.holdings = nil, holdings{}
			releasers.Put(r)
		}
	}
}

func nothingToRelease() {}

// concurrencyWait is a guess: nobody knows when a call in flight will end.
const concurrencyWait = time.Second

// exceedCap records that the tenant's cap is full. A budget's refusal stands if
// its wait is the longer one.
func (d *Decision) exceedCap(p *compiled.Profile) {
	switch {
	case p.Shadow:
		d.shadowDeny(compiled.Concurrency, ReasonConcurrency)
	case d.RetryAfter < concurrencyWait && (d.Allowed || !d.Reason.permanent()):
		*d = Decision{
			Outcome: OutcomeDenied, Reason: ReasonConcurrency, Rule: compiled.Concurrency,
			Limit: p.MaxInFlight, RetryAfter: concurrencyWait, ResetAfter: concurrencyWait,
		}
	}
}

func (l *Limiter) reportUnknownPlan(plan string) {
	l.unknownPlans.Warn(l.options.logger, "tenantlimit: a call named an unknown plan; the default applies", func() []slog.Attr {
		return []slog.Attr{slog.String("plan", text.Label(plan))}
	})
}
