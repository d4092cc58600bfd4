// Package metrics counts decisions in a bounded number of series.
package metrics

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/shortcut"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// MinSeries is the lowest cap that leaves room for tenants.
	MinSeries = 32
	// fixedSeries is what the cap sets aside: each outcome of the three tenants
	// that always exist, and the SDK's own overflow.
	fixedSeries = 3*4 + 1
	// maxRowID is the longest tenant id that gets a Tenant, as long as a SPIFFE ID.
	maxRowID = 2048
)

// A Decisions counts decisions for ratelimit.decisions, in a bounded number of series.
//
// A series is never removed, since one that vanishes and returns is counted
// twice under delta temporality. So that the cap is not spent on tenants in
// good standing before anyone is refused, they get only half of it.
type Decisions struct {
	byTenant                  *xsync.Map[string, *Tenant]
	common                    shortcut.Table[Tenant]
	anonymous, keys, overflow *Tenant

	free     atomic.Int64 // series that may still be made
	reserved int64        // the part of free that needs a refusal

	mu      sync.Mutex // orders additions
	tenants []*Tenant  // only appended to
}

// A Tenant is one tenant's series.
type Tenant struct {
	allowed series
	others  atomic.Pointer[[]*series]
	refused atomic.Bool
	plan    atomic.Pointer[string] // of the latest call

	tenant string
	who    []attribute.KeyValue
}

type series struct {
	count   atomic.Int64
	outcome Outcome
	rule    string
	attrs   metric.ObserveOption
}

// NewDecisions returns counters that never make more than maxSeries series.
func NewDecisions(maxSeries int) *Decisions {
	ds := &Decisions{byTenant: xsync.NewMap[string, *Tenant](), reserved: int64(maxSeries-fixedSeries) / 2}
	ds.free.Store(int64(maxSeries - fixedSeries))
	fixed := func(kind string) *Tenant {
		t := ds.addRow("", KindKey.String(kind))
		t.add(Denied, "")
		t.add(ShadowDenied, "")
		t.add(FailedOpen, "")
		return t
	}
	ds.anonymous, ds.keys, ds.overflow = fixed("anonymous"), fixed("key"), fixed("overflow")
	ds.byTenant.Store("", ds.anonymous)
	return ds
}

// Count records a decision for a tenant. The plan must not change afterwards.
func (ds *Decisions) Count(tenant string, plan *string, outcome Outcome, rule string) {
	t := ds.common.Place(shortcut.Hash(tenant)).Load()
	if t == nil || t.tenant != tenant {
		t = ds.findRow(tenant, outcome)
	}
	if *t.plan.Load() != *plan && t != ds.overflow {
		t.plan.Store(plan)
	}
	if outcome == Allowed {
		t.allowed.count.Add(1)
		return
	}
	ds.countIn(t, outcome, rule)
}

// CountKey records a decision for a direct key.
func (ds *Decisions) CountKey(outcome Outcome, rule string) { ds.countIn(ds.keys, outcome, rule) }

func (ds *Decisions) countIn(t *Tenant, outcome Outcome, rule string) {
	switch outcome {
	case Allowed:
		t.allowed.count.Add(1)
	case FailedOpen:
		ds.series(t, outcome, "").count.Add(1)
	case Denied, ShadowDenied:
		ds.series(t, outcome, rule).count.Add(1)
	}
}

// Observe reports every series that has a count.
func (ds *Decisions) Observe(report func(int64, ...metric.ObserveOption)) {
	for _, t := range ds.Tenants() {
		for _, s := range append([]*series{&t.allowed}, *t.others.Load()...) {
			if n := s.count.Load(); n > 0 {
				report(n, s.attrs)
			}
		}
	}
}

// Named describes a tenant that has series of its own.
type Named struct {
	ID, Plan   string
	Attributes []attribute.KeyValue
}

// Named returns the tenants that have series, those that have been refused first.
func (ds *Decisions) Named() []Named {
	var refused, others []Named
	for _, t := range ds.Tenants() {
		named := Named{t.tenant, *t.plan.Load(), slices.Clip(t.who)}
		switch {
		case t == ds.keys, t == ds.overflow:
		case t.refused.Load():
			refused = append(refused, named)
		default:
			others = append(others, named)
		}
	}
	return append(refused, others...)
}

// hasRoom reports whether n more series may be made for such an outcome.
func (ds *Decisions) hasRoom(n int64, outcome Outcome) bool {
	if outcome.isDenial() {
		return ds.free.Load() >= n
	}
	return ds.free.Load()-ds.reserved >= n
}

func (o Outcome) isDenial() bool { return o == Denied || o == ShadowDenied }

func (ds *Decisions) findRow(tenant string, outcome Outcome) *Tenant {
	t, ok := ds.byTenant.Load(tenant)
	if !ok {
		return ds.newRow(tenant, outcome)
	}
	if place := ds.common.Place(shortcut.Hash(tenant)); place.Load() == nil {
		place.Store(t)
	}
	return t
}

func (ds *Decisions) newRow(tenant string, outcome Outcome) *Tenant {
	if outcome == 0 || len(tenant) > maxRowID || !ds.hasRoom(2, outcome) {
		return ds.overflow
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if t, ok := ds.byTenant.Load(tenant); ok {
		return t
	}
	if !ds.hasRoom(2, outcome) {
		return ds.overflow
	}
	ds.free.Add(-1)
	tenant = strings.Clone(tenant)
	t := ds.addRow(tenant, TenantKey.String(text.Label(tenant)), KindKey.String("named"))
	ds.byTenant.Store(tenant, t)
	return t
}

func (ds *Decisions) addRow(tenant string, who ...attribute.KeyValue) *Tenant {
	t := &Tenant{tenant: tenant, who: who}
	t.allowed.outcome, t.allowed.attrs = Allowed, t.attrs(Allowed, "")
	t.others.Store(new([]*series))
	t.plan.Store(new(""))
	ds.tenants = append(ds.tenants, t)
	return t
}

// series finds or makes a series, or falls back to one that keeps the outcome.
func (ds *Decisions) series(t *Tenant, outcome Outcome, rule string) *series {
	rule = text.Label(rule)
	if s := t.find(outcome, rule); s != nil {
		return s
	}
	if t != ds.overflow && ds.hasRoom(1, outcome) {
		if s := ds.newSeries(t, outcome, rule); s != nil {
			return s
		}
	}
	if s := t.find(outcome, ""); s != nil {
		return s
	}
	return ds.overflow.find(outcome, "")
}

func (ds *Decisions) newSeries(t *Tenant, outcome Outcome, rule string) *series {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if s := t.find(outcome, rule); s != nil || !ds.hasRoom(1, outcome) {
		return s
	}
	ds.free.Add(-1)
	if outcome.isDenial() {
		t.refused.Store(true)
	}
	return t.add(outcome, strings.Clone(rule))
}

// Tenants returns the tenants that exist now.
func (ds *Decisions) Tenants() []*Tenant {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	return slices.Clone(ds.tenants)
}

func (t *Tenant) find(outcome Outcome, rule string) *series {
	for _, s := range *t.others.Load() {
		if s.outcome == outcome && s.rule == rule {
			return s
		}
	}
	return nil
}

func (t *Tenant) add(outcome Outcome, rule string) *series {
	s := &series{outcome: outcome, rule: rule, attrs: t.attrs(outcome, rule)}
	t.others.Store(new(append(slices.Clone(*t.others.Load()), s)))
	return s
}

func (t *Tenant) attrs(outcome Outcome, rule string) metric.ObserveOption {
	attrs := append(slices.Clone(t.who), OutcomeKey.String(outcome.String()))
	if rule != "" {
		attrs = append(attrs, RuleKey.String(rule))
	}
	return metric.WithAttributes(attrs...)
}
