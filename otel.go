package tenantlimit

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/metrics"
)

const (
	scope = "github.com/tenantlimit/tenantlimit"

	// gaugeTimeout bounds the time that one collection spends asking the store.
	gaugeTimeout = 2 * time.Second
)

// instrument registers the metrics. Calls only add to atomics, which these
// instruments read when the SDK collects.
//
// unregister ends the gauges. The counters stay, so that the export at shutdown
// is whole whether it comes before Close or after.
func (l *Limiter) instrument() (unregister func() error, err error) {
	m := meter{Meter: l.options.meterProvider.Meter(scope)}

	m.counter("ratelimit.decisions", "{decision}", "Decisions, by tenant and outcome.", l.decisions.Observe)
	m.counter("ratelimit.store.faults", "{fault}", "Store calls that failed, panicked or timed out.", total(l.store.Faults.Total))
	m.counter("ratelimit.store.degraded", "{call}", "Store calls answered by this node alone.", total(l.store.Degraded.Total))
	m.counter("ratelimit.callback.panics", "{panic}", "Panics in functions given to the limiter.", total(l.panics.Total))
	m.counter("ratelimit.messages.paced", "{message}", "Stream messages that were made to wait.", total(l.paced.Load))
	m.counter("ratelimit.policy.unknown_plans", "{call}", "Calls that named a plan that the policy lacks.", total(l.unknownPlans.Total))
	m.counter("ratelimit.policy.reloads", "{reload}", "Policy reloads, by result.", l.observeReloads)

	l.store.Latency, err = m.Float64Histogram("ratelimit.store.duration", metric.WithUnit("s"),
		metric.WithDescription("Time that calls spend in a store other than the memory store."),
		metric.WithExplicitBucketBoundaries(.00001, .0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25))
	m.err = errors.Join(m.err, err)

	var (
		limit        = m.gauge("ratelimit.limit", "{unit}", "The limit of a tenant's budget.")
		remaining    = m.gauge("ratelimit.remaining", "{unit}", "What is left of a tenant's budget.")
		keys         = m.gauge("ratelimit.store.keys", "{key}", "Keys that the store holds in this process.")
		storeHealthy = m.gauge("ratelimit.store.healthy", "", "1 if the store is working, else 0.")
		healthy      = m.gauge("ratelimit.policy.healthy", "", "1 if the latest policy reload succeeded, else 0.")
		overrides    = m.gauge("ratelimit.policy.overrides", "{override}", "Overrides in force.")
		lastSuccess  = m.gauge("ratelimit.policy.last_success", "s", "When the policy in force was loaded, in Unix time.")
	)
	if m.err != nil {
		return nil, m.err
	}
	registration, err := m.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		status, health := l.store.Status(), l.policies.Health()
		o.ObserveInt64(keys, int64(status.Keys))
		o.ObserveInt64(storeHealthy, oneIfNil(status.Err))
		o.ObserveInt64(healthy, oneIfNil(health.Err))
		o.ObserveInt64(overrides, int64(len(l.table.Load().Overrides)))
		o.ObserveInt64(lastSuccess, health.LastSuccess.Unix())
		l.observeBudgets(ctx, o, limit, remaining)
		return nil
	}, limit, remaining, keys, storeHealthy, healthy, overrides, lastSuccess)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}

func (l *Limiter) observeReloads(report observe) {
	health := l.policies.Health()
	report(health.Reloads, metric.WithAttributes(attribute.String("ratelimit.result", "success")))
	report(health.Failures, metric.WithAttributes(attribute.String("ratelimit.result", "failure")))
}

// observeBudgets asks the store, so that a tenant that has gone quiet shows its
// budget coming back. Tenants that have been refused are first in line for the cap.
func (l *Limiter) observeBudgets(ctx context.Context, o metric.Observer, limit, remaining metric.Int64Observable) {
	ctx, cancel := context.WithTimeout(ctx, gaugeTimeout)
	defer cancel()

	room := l.options.maxSeries - 1
	for _, t := range l.decisions.Named() {
		usage, err := l.Usage(ctx, Call{Tenant: t.ID, Plan: t.Plan})
		if err != nil {
			cancel() // one fault is enough: the limits below need no store
		}
		for _, u := range usage.Budgets {
			if u.Unlimited {
				continue
			}
			room--
			if room < 0 {
				return
			}
			attrs := metric.WithAttributes(append(t.Attributes, metrics.RuleKey.String(u.Rule))...)
			o.ObserveInt64(limit, u.Limit, attrs)
			if u.Measured {
				o.ObserveInt64(remaining, u.Remaining, attrs)
			}
		}
	}
}

// observe reports one series of a counter.
type observe = func(n int64, opts ...metric.ObserveOption)

// A meter makes instruments and gathers their errors.
type meter struct {
	metric.Meter
	err error
}

func (m *meter) counter(name, unit, description string, read func(observe)) {
	counter, err := m.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	if err == nil {
		// The SDK ignores a callback given to an instrument that already exists,
		// as this one does for a second Limiter. A registered one always runs.
		_, err = m.RegisterCallback(func(_ context.Context, o metric.Observer) error {
			read(func(n int64, opts ...metric.ObserveOption) { o.ObserveInt64(counter, n, opts...) })
			return nil
		}, counter)
	}
	m.err = errors.Join(m.err, err)
}

func (m *meter) gauge(name, unit, description string) metric.Int64ObservableGauge {
	gauge, err := m.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	m.err = errors.Join(m.err, err)
	return gauge
}

func total(read func() int64) func(observe) {
	return func(report observe) { report(read()) }
}

func oneIfNil(err error) int64 {
	if err == nil {
		return 1
	}
	return 0
}
