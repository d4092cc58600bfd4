package tenantlimit

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Limiter decides calls by a policy. It is safe for concurrent use.
type Limiter struct {
	options   options
	policies  *policy.Set
	table     *atomic.Pointer[compiled.Table]
	backend   backend
	tally     *tally
	gates     *gates
	observers observers
	close     func() error

	panics, unknownPlans faultlog.Log
	paced                atomic.Int64
}

// New returns a Limiter that follows policies. Call [Limiter.Close] when done.
func New(policies *policy.Set, opts ...Option) (*Limiter, error) {
	o := options{certificateFunc: certificateName, storeTimeout: 100 * time.Millisecond, maxSeries: 2000}
	for _, opt := range opts {
		opt(&o)
	}
	switch {
	case policies == nil || compiled.Of(policies).Load() == nil:
		return nil, errors.New("tenantlimit: no policy: make one with policy.NewSet or policyfile.Watch")
	case o.storeTimeout <= 0:
		return nil, fmt.Errorf("tenantlimit: the store timeout must be positive, not %v", o.storeTimeout)
	case o.maxSeries < minSeries:
		return nil, fmt.Errorf("tenantlimit: the series cap must be at least %d, not %d", minSeries, o.maxSeries)
	}
	if o.meterProvider == nil {
		o.meterProvider = otel.GetMeterProvider()
	}

	l := &Limiter{options: o, policies: policies, table: compiled.Of(policies), tally: newTally(o.maxSeries), gates: newGates(o.storeTimeout)}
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

// Policies returns the Set that the Limiter follows.
func (l *Limiter) Policies() *policy.Set { return l.policies }

// StoreStatus returns the store's account of itself. For ten seconds after a
// fault, Err is set even if the store has recovered.
func (l *Limiter) StoreStatus() store.Status { return l.backend.status() }
