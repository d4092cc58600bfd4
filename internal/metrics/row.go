package metrics

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// maxRowSeries is the most series, and the most peaks, that one row may have.
	maxRowSeries = 256
	// closedCount is the count of each series of a closed row. Adding to it leaves it
	// negative, which tells the caller to count somewhere else.
	closedCount = math.MinInt64
)

// A row is one tenant's series. A row with no named series is a candidate,
// which a collection may close. Any other row is kept for good.
type row struct {
	allowed series
	others  atomic.Pointer[[]*series] // It is replaced, never changed, under the registry's mutex.
	plan    atomic.Pointer[string]    // This is the plan of the latest call.
	usage   Usage

	owner  *Decisions
	tenant string
	kind   string

	// The registry's mutex guards the rest.
	score  float64 // This counts its refusals. Each one's weight halves every halfLife.
	closed bool
}

// A series is the count of one outcome under one rule. It is reported once a collection has
// named it. Until then, each collection moves its count to the row's fallback.
type series struct {
	count   atomic.Int64
	outcome decision.Outcome
	cause   cause

	// The registry's mutex guards the rest.
	name   metric.ObserveOption // It is nil until the series is named.
	scored int64                // This is the part of count that has been added to the row's score.
}

// isRefusal reports whether a limit refused the call, or would have.
func isRefusal(o decision.Outcome) bool { return o == decision.Denied || o == decision.ShadowDenied }

func (d *Decisions) newRow(tenant, kind string) *row {
	r := &row{owner: d, tenant: tenant, kind: kind, allowed: series{outcome: decision.Allowed}}
	r.others.Store(new([]*series))
	r.plan.Store(new(""))
	switch kind {
	case kindOverflow:
		r.usage.makeTimers(overflowTimers)
	case kindNamed:
		r.usage.makeTimers(1)
		r.usage.overflow = &d.overflow.usage
	default:
		r.usage.makeTimers(1)
	}
	return r
}

// count adds a decision to r. It reports false, and counts nothing, if r is closed.
func (r *row) count(dec *decision.Decision) bool {
	s := &r.allowed
	if dec.Outcome != decision.Allowed {
		s = r.seriesFor(dec)
	}
	return s != nil && s.count.Add(1) > 0
}

// seriesFor finds or makes the series of a decision. It may return nil if r is closed.
func (r *row) seriesFor(dec *decision.Decision) *series {
	var c cause
	if isRefusal(dec.Outcome) && r != r.owner.overflow {
		c = causeOf(dec.Cause())
	}
	// Nearly every rule's name is already short and valid, so look it up as it is before paying to bound it.
	if s := r.find(dec.Outcome, c); s != nil {
		return s
	}
	c = c.bounded()
	if s := r.find(dec.Outcome, c); s != nil {
		return s
	}
	if len(*r.others.Load()) >= maxRowSeries {
		return r.fallback(dec.Outcome)
	}
	return r.addSeries(dec.Outcome, c)
}

func (r *row) addSeries(outcome decision.Outcome, c cause) *series {
	r.owner.registry.mu.Lock()
	defer r.owner.registry.mu.Unlock()
	if r.closed {
		return nil
	}
	s := r.find(outcome, c)
	if s == nil {
		c.rule = strings.Clone(c.rule)
		s = &series{outcome: outcome, cause: c}
		r.others.Store(new(append(slices.Clone(*r.others.Load()), s)))
	}
	return s
}

func (r *row) find(outcome decision.Outcome, c cause) *series {
	if outcome == decision.Allowed {
		return &r.allowed
	}
	for _, s := range *r.others.Load() {
		if s.outcome == outcome && s.cause == c {
			return s
		}
	}
	return nil
}

// fallback returns the series that takes the counts of r's unnamed series with this outcome.
// It belongs to a fixed row, and is always named.
func (r *row) fallback(outcome decision.Outcome) *series {
	if r.kind == kindNamed {
		r = r.owner.overflow
	}
	return r.find(outcome, cause{})
}

// series returns all of r's series, with the allowed calls last.
func (r *row) series() []*series { return append(slices.Clip(*r.others.Load()), &r.allowed) }

// who returns the attributes that say whose row r is.
func (r *row) who() []attribute.KeyValue {
	if r.kind == kindNamed {
		return []attribute.KeyValue{KindKey.String(r.kind), TenantKey.String(text.Label(r.tenant))}
	}
	return []attribute.KeyValue{KindKey.String(r.kind)}
}
