package tenantlimit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/tenantlimit/tenantlimit/internal/live"
	"github.com/tenantlimit/tenantlimit/internal/quiet"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Limiter decides calls by a policy. It is safe for concurrent use.
type Limiter struct {
	options  options
	policies *policy.Set
	table    *atomic.Pointer[live.Table]
	backend  backend
	tally    *tally
	panics   quiet.Log
	close    func() error
}

// New returns a Limiter that follows policies. Call [Limiter.Close] when done.
func New(policies *policy.Set, opts ...Option) (*Limiter, error) {
	o := options{certificateFunc: certificateName, storeTimeout: 100 * time.Millisecond, maxSeries: 2000}
	for _, opt := range opts {
		opt(&o)
	}
	switch {
	case policies == nil || live.Of(policies).Load() == nil:
		return nil, errors.New("tenantlimit: no policy: make one with policy.NewSet or policyfile.Watch")
	case o.storeTimeout <= 0:
		return nil, fmt.Errorf("tenantlimit: the store timeout must be positive, not %v", o.storeTimeout)
	case o.maxSeries < minSeries:
		return nil, fmt.Errorf("tenantlimit: the series cap must be at least %d, not %d", minSeries, o.maxSeries)
	}
	if o.meterProvider == nil {
		o.meterProvider = otel.GetMeterProvider()
	}

	l := &Limiter{options: o, policies: policies, table: live.Of(policies), tally: newTally(o.maxSeries)}
	if err := l.backend.open(o); err != nil {
		return nil, err
	}
	unregister, err := l.instrument()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("tenantlimit: %w", err), l.backend.close())
	}
	l.close = sync.OnceValue(func() error { return errors.Join(unregister(), l.backend.close()) })
	return l, nil
}

// Close stops the Limiter's background work and waits for it. It may be called
// more than once, and later calls still get decisions.
func (l *Limiter) Close() error { return l.close() }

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
	table := l.table.Load()
	if table.Methods.Find(c.Method).Exempt {
		return Decision{Allowed: true, Outcome: OutcomeAllowed}, nothingToRelease, nil
	}
	counters := appendCounters(make([]store.Counter, 0, stackCounters), table.Profile(c.Tenant).Main, max(c.Cost, 1))
	err = l.decide(ctx, take, c.Tenant, counters, &d)
	l.tally.count(c.Tenant, &d)
	return d, nothingToRelease, err
}

func nothingToRelease() {}

func appendCounters(counters []store.Counter, budgets []live.Budget, cost int64) []store.Counter {
	for i := range budgets {
		b := &budgets[i]
		counters = append(counters, store.Counter{Name: b.Rule, Limit: b.Limit, Window: b.Window, Algorithm: b.Algorithm, Cost: cost})
	}
	return counters
}
