package tenantlimit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
)

const (
	// gaugeTimeout bounds the time that one collection spends asking the store.
	gaugeTimeout = 2 * time.Second
	// gaugeWorkers is how many tenants it asks about at once, so that a store
	// across a network can pipeline them.
	gaugeWorkers = 128
)

// instrument registers the metrics, apart from ratelimit.decisions, which package
// metrics has. Calls only add to atomics, which the SDK reads when it collects.
//
// stop ends the gauges. The counters stay at their last values, so that the
// export at shutdown is whole whether it comes before Close or after.
func (l *Limiter) instrument() (stop func() error, err error) {
	m := &meter{Meter: l.options.meterProvider.Meter(metrics.Scope), attributes: l.metrics.Attributes}

	m.counter("ratelimit.store.faults", "{fault}", "Store calls that failed, panicked or timed out.", l.store.Faults.Total)
	m.counter("ratelimit.store.degraded", "{call}", "Store calls answered by this node alone.", l.store.Degraded.Total)
	m.counter("ratelimit.keys.shared", "{call}", "Calls whose key was past its tenant's bound, and shared a counter.", l.sharedKeys.Total)
	m.counter("ratelimit.callback.panics", "{panic}", "Panics in functions given to the limiter.", l.panics.Total)
	m.counter("ratelimit.messages.paced", "{message}", "Stream messages that were made to wait.", l.paced.Load)
	m.counter("ratelimit.policy.unknown_plans", "{call}", "Calls that named a plan that the policy lacks.", l.unknownPlans.Total)
	m.counterByPool("ratelimit.capacity.refused", "{call}", "Calls that got no place in the capacity, in shadow too.", l.pools.Refusals)
	m.counter("ratelimit.capacity.faults", "{fault}", "Panics in the fair queue, whose calls were let through.", l.queueFaults.Total)
	m.counter("ratelimit.charges.overdrawn", "{charge}", "Charges for work already done that left a budget past its limit.", l.overdrawn.Load)
	m.counter("ratelimit.refusals.held", "{call}", "Refusals that were delayed.", l.holds.Total.Load)
	m.counter("ratelimit.refusals.early", "{call}", "Refusals that package taplimit repeated.", l.repeated.Load)
	m.counter("ratelimit.charges.lost", "{unit}", "Units served under a period that may be missing from its total.", func() int64 { return l.store.Status().Lost })
	for result, read := range map[string]func() int64{
		"success": func() int64 { return l.policies.Health().Reloads },
		"failure": func() int64 { return l.policies.Health().Failures },
	} {
		m.counter("ratelimit.policy.reloads", "{reload}", "Policy reloads, by result.", read, attribute.String("ratelimit.result", result))
	}
	l.store.RecordLatency = m.histogram("ratelimit.store.duration", "Time that calls spend in a store other than the memory store.",
		.00001, .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25)
	l.recordQueued = m.histogramByPool("ratelimit.capacity.wait", "Time that calls waited for a place, if they had to.",
		.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10)

	var (
		limit        = m.gauge("ratelimit.limit", "{unit}", "The limit of a tenant's budget.")
		remaining    = m.gauge("ratelimit.remaining", "{unit}", "What is left of a tenant's budget.")
		keys         = m.gauge("ratelimit.store.keys", "{key}", "Keys that the store holds in this process.")
		storeHealthy = m.gauge("ratelimit.store.healthy", "", "1 if the store is working, else 0.")
		healthy      = m.gauge("ratelimit.policy.healthy", "", "1 if the latest policy reload succeeded, else 0.")
		overrides    = m.gauge("ratelimit.policy.overrides", "{override}", "Overrides in force.")
		fallbacks    = m.gauge("ratelimit.policy.fallbacks", "{tenant}", "Tenants set from code that do not fit the policy, and fall back to default.")
		lastSuccess  = m.gauge("ratelimit.policy.last_success", "s", "When the policy in force was loaded, in Unix time.")
		places       = m.gauge("ratelimit.capacity.limit", "{place}", "The places that this node has for calls in flight.")
		inUse        = m.gauge("ratelimit.capacity.in_use", "{place}", "The places that calls hold.")
		waiting      = m.gauge("ratelimit.capacity.waiting", "{call}", "Calls that are waiting for a place.")
		holding      = m.gauge("ratelimit.refusals.waiting", "{call}", "Refusals that are being delayed.")
	)
	if m.err != nil {
		return nil, m.err
	}
	own := metric.WithAttributes(l.metrics.GaugeAttributes...)
	gauges, err := m.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		status, health := l.store.Status(), l.policies.Health()
		o.ObserveInt64(keys, int64(status.Keys), own)
		o.ObserveInt64(storeHealthy, oneIfNil(status.Err), own)
		o.ObserveInt64(healthy, oneIfNil(health.Err), own)
		o.ObserveInt64(overrides, int64(len(l.policies.Overrides())), own)
		o.ObserveInt64(fallbacks, int64(health.Fallbacks), own)
		o.ObserveInt64(lastSuccess, health.LastSuccess.Unix(), own)
		for _, pool := range l.pools.All() {
			limit, held, queued := pool.Queue.Status()
			ofPool := withPool(l.metrics.GaugeAttributes, pool.Name)
			o.ObserveInt64(places, int64(limit), ofPool)
			o.ObserveInt64(inUse, int64(held), ofPool)
			o.ObserveInt64(waiting, int64(queued), ofPool)
		}
		if l.table.Load().Refusals.Hold > 0 {
			o.ObserveInt64(holding, int64(l.holds.Waiting()), own)
		}
		l.observeBudgets(ctx, o, limit, remaining)
		return nil
	}, m.gauges...)
	if err != nil {
		return nil, err
	}
	return func() error {
		m.freezeCounters()
		return gauges.Unregister()
	}, nil
}

// A tenantUsage is one tenant's part in a collection.
type tenantUsage struct {
	metrics.Tenant
	budgets  budgets
	answered bool
}

// observeBudgets asks the store, so that a tenant that has gone quiet shows its
// budget coming back. The most refused tenants are first in line for the cap.
func (l *Limiter) observeBudgets(ctx context.Context, o metric.Observer, limit, remaining metric.Int64Observable) {
	var tenants []*tenantUsage
	room := l.metrics.GaugeSeries()
	for _, tenant := range l.metrics.Tenants() {
		t := &tenantUsage{Tenant: tenant}
		_, t.budgets = l.resolveUsage(&Call{Tenant: t.ID, Plan: t.Plan})
		for _, rule := range t.budgets.rules {
			if rule.Limited() {
				room--
			}
		}
		if room < 0 {
			break
		}
		tenants = append(tenants, t)
	}
	l.measureAll(ctx, tenants)

	for _, t := range tenants {
		for _, u := range l.describe(&Call{Tenant: t.ID}, &t.budgets, t.answered) {
			if u.Unlimited {
				continue
			}
			attrs := metric.WithAttributes(append(slices.Concat(t.Attributes, l.metrics.GaugeAttributes), metrics.RuleKey.String(u.Rule))...)
			o.ObserveInt64(limit, u.Limit, attrs)
			if u.Measured {
				o.ObserveInt64(remaining, u.Remaining, attrs)
			}
		}
	}
}

// measureAll stops at the first fault, since the limits are known without the store.
func (l *Limiter) measureAll(ctx context.Context, tenants []*tenantUsage) {
	ctx, cancel := context.WithTimeout(ctx, gaugeTimeout)
	defer cancel()
	var running sync.WaitGroup
	for share := range slices.Chunk(tenants, len(tenants)/gaugeWorkers+1) {
		running.Go(func() {
			for _, t := range share {
				t.answered = ctx.Err() == nil && failopen.Answered(l.ask(ctx, failopen.Peek, t.ID, &t.budgets))
				if !t.answered {
					cancel()
				}
			}
		})
	}
	running.Wait()
}

// A meter makes one limiter's instruments, and gathers their errors.
type meter struct {
	metric.Meter
	attributes []attribute.KeyValue
	totals     []*atomic.Pointer[counts]
	gauges     []metric.Observable
	err        error
}

// counts reads a counter's values, by the name of the pool. What belongs to no named pool is under "".
type counts func() map[string]int64

func (m *meter) counter(name, unit, description string, read func() int64, attributes ...attribute.KeyValue) {
	m.counterByPool(name, unit, description, func() map[string]int64 { return map[string]int64{"": read()} }, attributes...)
}

func (m *meter) counterByPool(name, unit, description string, read counts, attributes ...attribute.KeyValue) {
	counter, err := m.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	if err == nil {
		attributes := slices.Concat(attributes, m.attributes)
		total := new(atomic.Pointer[counts])
		total.Store(&read)
		m.totals = append(m.totals, total)
		// The SDK ignores a callback given to an instrument that already exists,
		// as this one does for a second Limiter. A registered one always runs.
		_, err = m.RegisterCallback(func(_ context.Context, o metric.Observer) error {
			for pool, count := range (*total.Load())() {
				o.ObserveInt64(counter, count, withPool(attributes, pool))
			}
			return nil
		}, counter)
	}
	m.err = errors.Join(m.err, err)
}

// freezeCounters leaves the counters' callbacks with numbers in place of
// references to the Limiter, which the provider would otherwise keep alive.
func (m *meter) freezeCounters() {
	for _, total := range m.totals {
		last := (*total.Load())()
		total.Store(new(counts(func() map[string]int64 { return last })))
	}
}

func (m *meter) gauge(name, unit, description string) metric.Int64ObservableGauge {
	gauge, err := m.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	m.gauges, m.err = append(m.gauges, gauge), errors.Join(m.err, err)
	return gauge
}

// histogram returns a function that records a duration, in seconds.
func (m *meter) histogram(name, description string, bounds ...float64) func(context.Context, time.Duration) {
	record := m.histogramByPool(name, description, bounds...)
	return func(ctx context.Context, d time.Duration) { record(ctx, d, "") }
}

// histogramByPool is histogram for durations that may belong to a named pool.
func (m *meter) histogramByPool(name, description string, bounds ...float64) func(context.Context, time.Duration, string) {
	h, err := m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
	m.err = errors.Join(m.err, err)
	noPool := []metric.RecordOption{metric.WithAttributes(m.attributes...)}
	return func(ctx context.Context, d time.Duration, pool string) {
		attrs := noPool
		if pool != "" {
			attrs = []metric.RecordOption{withPool(m.attributes, pool)}
		}
		h.Record(ctx, d.Seconds(), attrs...)
	}
}

func withPool(attributes []attribute.KeyValue, pool string) metric.MeasurementOption {
	return metric.WithAttributes(slices.Concat(attributes, metrics.OfPool(pool))...)
}

func oneIfNil(err error) int64 {
	if err == nil {
		return 1
	}
	return 0
}
