package metrics

import (
	"context"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// A counter is one instrument, which all of a provider's limiters share. It has
// one callback, however many limiters come and go.
type counter struct {
	mu      sync.Mutex
	sources map[*source]struct{} // These belong to open limiters.
	closed  totals               // This is what closed limiters had counted.
}

// A source reads one limiter's counts for a counter.
type source struct {
	counter    *counter
	attributes []attribute.KeyValue
	read       func() map[string]int64 // It returns counts by the name of the pool.
}

// totals adds up the counts that have the same attributes.
type totals map[attribute.Distinct]total

type total struct {
	attributes attribute.Set
	count      int64
}

func (t totals) add(attributes attribute.Set, count int64) {
	key := attributes.Equivalent()
	t[key] = total{attributes, t[key].count + count}
}

func (s *source) addTo(t totals) {
	for pool, count := range s.read() {
		t.add(attribute.NewSet(slices.Concat(s.attributes, OfPool(pool))...), count)
	}
}

// counterNamed returns the provider's counter of this name, which it registers the first time.
func (reg *registry) counterNamed(name, unit, description string) (*counter, error) {
	reg.countersMu.Lock()
	defer reg.countersMu.Unlock()
	if c := reg.counters[name]; c != nil {
		return c, nil
	}
	meter := reg.provider.Meter(Scope)
	instrument, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	if err != nil {
		return nil, err
	}
	c := &counter{sources: map[*source]struct{}{}, closed: totals{}}
	_, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, t := range c.totals() {
			o.ObserveInt64(instrument, t.count, metric.WithAttributeSet(t.attributes))
		}
		return nil
	}, instrument)
	if err != nil {
		return nil, err
	}
	reg.counters[name] = c
	return c, nil
}

func (c *counter) totals() totals {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := maps.Clone(c.closed)
	for s := range c.sources {
		s.addTo(all)
	}
	return all
}

func (s *source) open() {
	s.counter.mu.Lock()
	defer s.counter.mu.Unlock()
	s.counter.sources[s] = struct{}{}
}

// close adds s's final counts to the closed totals, and removes s. It does both under
// one lock, so that a collection sees those counts exactly once.
func (s *source) close() {
	s.counter.mu.Lock()
	defer s.counter.mu.Unlock()
	s.addTo(s.counter.closed)
	delete(s.counter.sources, s)
}
