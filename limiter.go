package tenantlimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/hold"
	"github.com/tenantlimit/tenantlimit/internal/inflight"
	"github.com/tenantlimit/tenantlimit/internal/keyset"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/pacing"
	"github.com/tenantlimit/tenantlimit/internal/pools"
	"github.com/tenantlimit/tenantlimit/internal/savedoverrides"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Limiter decides calls by a policy. It is safe for concurrent use.
type Limiter struct {
	options  options
	policies *policy.Set
	table    *atomic.Pointer[compiled.Table]
	close    func() error

	// These are the pipeline's mechanisms.
	store       *failopen.Store
	storeKeys   int // This is the store's cap on keys, or zero.
	keys        *keyset.Sets
	inFlight    *inflight.Counters
	pools       *pools.Set
	pacing      *pacing.Lines
	holds       *hold.Room
	floodStatus statusCache

	// These are for metrics and logs.
	metrics                          *metrics.Member
	observers, keyObservers          observers
	panics, unknownPlans, sharedKeys faultlog.Log
	repeated                         atomic.Int64
	warnUnverified                   sync.Once
	paced, overdrawn                 atomic.Int64
	queueFaults                      faultlog.Log
	unknownUnits                     *xsync.Map[string, struct{}]
	recordQueued                     func(ctx context.Context, wait time.Duration, pool string)
}

const defaultMaxKeys = 100_000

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
	case o.maxSeries < metrics.MinSeries:
		return nil, fmt.Errorf("tenantlimit: the series cap must be at least %d, not %d", metrics.MinSeries, o.maxSeries)
	case o.maxKeys < 0:
		return nil, fmt.Errorf("tenantlimit: the bound on keys must be positive, not %d", o.maxKeys)
	}
	if o.meterProvider == nil {
		o.meterProvider = otel.GetMeterProvider()
	}

	guarded, err := failopen.New(o.store, o.storeTimeout, o.logger)
	if err != nil {
		return nil, err
	}
	unfollow, err := follow(policies, guarded, &o)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("tenantlimit: %w", err), guarded.Close())
	}
	storeKeys := guarded.Status().MaxKeys
	if o.maxKeys == 0 && storeKeys > 0 {
		o.maxKeys = max(min(storeKeys/10, defaultMaxKeys), keyset.MinKeys)
	}
	o.maxKeys = cmp.Or(o.maxKeys, defaultMaxKeys)
	l := &Limiter{
		options: o, policies: policies, table: compiled.Of(policies), store: guarded, storeKeys: storeKeys,
		keys: keyset.New(storeKeys / 2), inFlight: inflight.New(), pacing: pacing.New(), holds: hold.New(),
		unknownUnits: xsync.NewMap[string, struct{}](),
	}
	l.pools = pools.New(l.table, l.reportQueueFault)
	l.metrics, err = metrics.Join(o.meterProvider, text.Label(o.name), o.maxSeries)
	if err != nil {
		unfollow()
		return nil, errors.Join(fmt.Errorf("tenantlimit: %w", err), guarded.Close())
	}
	stopMetrics, err := l.instrument()
	if err != nil {
		unfollow()
		l.metrics.Leave()
		return nil, errors.Join(fmt.Errorf("tenantlimit: %w", err), guarded.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	var background sync.WaitGroup
	background.Go(func() { l.keys.SweepUntil(ctx) })
	l.close = sync.OnceValue(func() error {
		l.holds.Close()
		unfollow()
		stop()
		background.Wait()
		l.metrics.Leave()
		return errors.Join(guarded.Close(), stopMetrics())
	})
	return l, nil
}

// follow has the policy refuse any change that the store cannot serve. If the store keeps overrides, it restores them.
func follow(policies *policy.Set, guarded *failopen.Store, o *options) (stop func(), err error) {
	var saver *savedoverrides.Saver
	if keeper, ok := o.store.(savedoverrides.Store); ok {
		saver, err = savedoverrides.Restore(keeper, policies, text.Label(o.name))
		if err != nil {
			return nil, err
		}
	}
	unfollow, err := compiled.Follow(policies, &compiled.Follower{Serves: guarded.Serves, OverridesChanged: saver.Changed})
	if err != nil {
		return nil, err
	}
	if len(policies.Overrides()) > 0 {
		saver.Changed()
	}
	return func() {
		unfollow()
		saver.Flush()
	}, nil
}

// Close stops the Limiter's background work and waits for it, and lets held refusals
// go. It may be called more than once, and later calls still get decisions.
func (l *Limiter) Close() error { return l.close() }

// Policies returns the Set that the Limiter follows.
func (l *Limiter) Policies() *policy.Set { return l.policies }

// StoreStatus returns the store's account of itself. For ten seconds after a
// fault, Err is set even if the store has recovered.
func (l *Limiter) StoreStatus() store.Status { return l.store.Status() }

type observer func(Call, Decision)

// observers is a list that calls read without a lock. Each change replaces it whole.
type observers struct{ list atomic.Pointer[[]*observer] }

// Observe has f called with each decision that [Limiter.Admit] counts, until stop
// is called. f runs on the call's goroutine, so it must be quick and safe for
// concurrent use. A panic in it is counted, and goes no further.
func (l *Limiter) Observe(f func(Call, Decision)) (stop func()) { return l.observers.add(f) }

// ObserveQuotas is [Limiter.Observe] for the decisions of [Limiter.Take].
func (l *Limiter) ObserveQuotas(f func(Decision)) (stop func()) {
	return l.keyObservers.add(func(_ Call, d Decision) { f(d) })
}

func (os *observers) add(f observer) (stop func()) {
	os.edit(func(list []*observer) []*observer { return append(list, &f) })
	return func() {
		os.edit(func(list []*observer) []*observer {
			return slices.DeleteFunc(list, func(o *observer) bool { return o == &f })
		})
	}
}

func (os *observers) edit(change func([]*observer) []*observer) {
	for done := false; !done; {
		old := os.list.Load()
		list := slices.Clone(*cmp.Or(old, new([]*observer)))
		done = os.list.CompareAndSwap(old, new(change(list)))
	}
}

func (l *Limiter) notify(os *observers, c *Call, d *Decision) {
	if list := os.list.Load(); list != nil {
		for _, f := range *list {
			l.guard(func() { (*f)(*c, *d) })
		}
	}
}
