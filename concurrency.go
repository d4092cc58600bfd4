package tenantlimit

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// concurrencyWait is a guess: nobody knows when a call in flight will end.
const concurrencyWait = time.Second

// decideInFlight is decide for a tenant with a concurrency cap.
func (l *Limiter) decideInFlight(ctx context.Context, tenant string, p *compiled.Profile, counters []store.Counter, d *Decision) (release func(), err error) {
	g, err := l.gates.enter(ctx, tenant, p.MaxInFlight, !p.Shadow)
	stalled := errors.Is(err, errStalled)
	if stalled { // which must not turn the cap into a queue
		g, err = l.gates.enter(ctx, tenant, p.MaxInFlight, false)
	}
	switch {
	case err != nil:
		return nothingToRelease, err
	case g == nil && !p.Shadow:
		*d = Decision{
			Outcome: OutcomeDenied, Reason: ReasonConcurrency, Rule: compiled.Concurrency,
			Limit: p.MaxInFlight, RetryAfter: concurrencyWait, ResetAfter: concurrencyWait,
		}
		return nothingToRelease, nil
	case g == nil:
		err = l.decide(ctx, take, tenant, counters, d)
		d.shadowDeny(compiled.Concurrency, ReasonConcurrency)
		return nothingToRelease, err
	}

	err = l.decide(ctx, take, tenant, counters, d)
	if !d.Allowed {
		l.gates.add(g, -onePending)
		return nothingToRelease, err
	}
	if l.gates.add(g, oneAdmitted-onePending); stalled && err == nil {
		*d, err = Decision{Allowed: true, Outcome: OutcomeFailedOpen}, l.backend.report(errStalled)
	}
	var released atomic.Bool
	return func() {
		if !released.Swap(true) {
			l.gates.add(g, -oneAdmitted)
		}
	}, err
}
