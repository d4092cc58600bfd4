package metrics

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// An Observer takes the values of gauges during a collection.
type Observer = metric.Observer

// A Meter makes one limiter's instruments, and gathers their errors. It is not safe for concurrent use.
type Meter struct {
	member *Member
	meter  metric.Meter

	sources   []*source
	gauges    []metric.Observable
	callbacks []metric.Registration
	err       error
}

// NewMeter returns a Meter for a limiter. Close it when the limiter closes, or if Err is not nil.
func NewMeter(member *Member) *Meter {
	return &Meter{member: member, meter: member.registry.provider.Meter(Scope)}
}

// Counter reports what read returns, which must never fall.
func (m *Meter) Counter(name, unit, description string, read func() int64, attributes ...attribute.KeyValue) {
	m.CounterByPool(name, unit, description, func() map[string]int64 { return map[string]int64{"": read()} }, attributes...)
}

// CounterByPool is Counter with a series for each pool. What belongs to no named pool is under "".
func (m *Meter) CounterByPool(name, unit, description string, read func() map[string]int64, attributes ...attribute.KeyValue) {
	c, err := m.member.registry.counterNamed(name, unit, description)
	if err != nil {
		m.err = errors.Join(m.err, err)
		return
	}
	s := &source{counter: c, attributes: slices.Concat(attributes, m.member.Attributes), read: read}
	s.open()
	m.sources = append(m.sources, s)
}

// Gauge makes a gauge, for a function given to OnCollect to observe.
func (m *Meter) Gauge(name, unit, description string) metric.Int64ObservableGauge {
	gauge, err := m.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	m.err = errors.Join(m.err, err)
	m.gauges = append(m.gauges, gauge)
	return gauge
}

// OnCollect calls observe at each collection until Close. It may observe the gauges that have been made so far.
func (m *Meter) OnCollect(observe func(context.Context, Observer)) {
	if m.err != nil {
		return
	}
	callback, err := m.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		observe(ctx, o)
		return nil
	}, m.gauges...)
	m.err = err
	if callback != nil {
		m.callbacks = append(m.callbacks, callback)
	}
}

// Histogram returns a function that records a duration, in seconds.
func (m *Meter) Histogram(name, description string, bounds ...float64) func(context.Context, time.Duration) {
	record := m.HistogramByPool(name, description, bounds...)
	return func(ctx context.Context, d time.Duration) { record(ctx, d, "") }
}

// HistogramByPool is Histogram for durations that may belong to a named pool.
func (m *Meter) HistogramByPool(name, description string, bounds ...float64) func(context.Context, time.Duration, string) {
	histogram, err := m.meter.Float64Histogram(name,
		metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
	m.err = errors.Join(m.err, err)
	attributes := m.member.Attributes
	noPool := []metric.RecordOption{WithPool(attributes, "")}
	return func(ctx context.Context, d time.Duration, pool string) {
		options := noPool
		if pool != "" {
			options = []metric.RecordOption{WithPool(attributes, pool)}
		}
		histogram.Record(ctx, d.Seconds(), options...)
	}
}

// WithPool returns an option that gives a measurement these attributes, and those of a pool.
func WithPool(attributes []attribute.KeyValue, pool string) metric.MeasurementOption {
	return metric.WithAttributes(slices.Concat(attributes, OfPool(pool))...)
}

// Err returns the errors from making the instruments.
func (m *Meter) Err() error { return m.err }

// Close ends the gauges, and leaves the provider with no reference to the limiter. The counters
// keep their last values, so the export at shutdown has every count, even if it comes after Close.
func (m *Meter) Close() (err error) {
	for _, s := range m.sources {
		s.close()
	}
	for _, callback := range m.callbacks {
		err = errors.Join(err, callback.Unregister())
	}
	m.sources, m.callbacks = nil, nil
	return err
}
