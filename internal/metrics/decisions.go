// Package metrics counts decisions in a bounded number of series, and chooses
// which tenants get series of their own.
package metrics

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/shortcut"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// maxID is the longest tenant id that can be named, as long as a SPIFFE ID.
	maxID = 2048
	// maxRowSeries bounds the rules that one row tells apart.
	maxRowSeries = 256
	// closed is the count of a series that takes no more. Adding to it leaves it negative.
	closed = math.MinInt64
)

// Decisions counts the decisions of the limiters that have one name. It is safe
// for concurrent use, and counting for a known tenant and rule takes no lock.
//
// Each decision adds one to exactly one series, and a count only ever moves by
// an atomic swap into a fallback series with the same outcome. So totals are exact.
type Decisions struct {
	registry   *registry
	attributes []attribute.KeyValue

	byTenant *xsync.Map[string, *row]
	cache    shortcut.Table[row] // BenchmarkRowCache shows its gain.
	// These rows always exist, and have a series with no rule for each outcome.
	anonymous, keys, overflow *row
}

// A row is one tenant's series.
type row struct {
	allowed series
	others  atomic.Pointer[[]*series]
	plan    atomic.Pointer[string] // This is the plan of the latest call.

	owner  *Decisions
	tenant string
	kind   string

	// The registry's mutex guards the rest.
	score                 float64 // These are its refusals, halved at each collection.
	weight                float64 // This is what it was last ranked by.
	lastCall, lastRefusal time.Time
	closed                bool
	closedAt              int64 // This is a collection's number.
}

// A series is the count of one outcome under one rule. Until a collection names
// it, it is not reported, and each collection moves its count to a fallback.
type series struct {
	count   atomic.Int64
	outcome Outcome
	cause   Cause

	// The registry's mutex guards the rest.
	name      metric.ObserveOption // It is nil until the series is named.
	collected int64                // This is the count at the latest collection.
	used      bool
}

func newDecisions(r *registry, attributes []attribute.KeyValue) *Decisions {
	d := &Decisions{registry: r, attributes: attributes, byTenant: xsync.NewMap[string, *row]()}
	d.anonymous, d.keys, d.overflow = d.newRow("", "anonymous"), d.newRow("", "key"), d.newRow("", "overflow")
	for _, row := range d.fixedRows() {
		row.others.Store(&[]*series{{outcome: Denied}, {outcome: ShadowDenied}, {outcome: FailedOpen}})
		for _, s := range row.series() {
			r.nameLocked(row, s)
		}
	}
	d.byTenant.Store("", d.anonymous)
	return d
}

func (d *Decisions) fixedRows() []*row { return []*row{d.anonymous, d.keys, d.overflow} }

func (d *Decisions) newRow(tenant, kind string) *row {
	r := &row{owner: d, tenant: tenant, kind: kind, allowed: series{outcome: Allowed}}
	r.others.Store(new([]*series))
	r.plan.Store(new(""))
	return r
}

// Count records a decision for a tenant.
func (d *Decisions) Count(tenant, plan string, outcome Outcome, cause Cause) {
	r := d.cache.Place(shortcut.Hash(tenant)).Load()
	if r == nil || r.tenant != tenant {
		r = d.find(tenant, outcome)
	}
	if *r.plan.Load() != plan && r != d.overflow {
		r.plan.Store(new(plan))
	}
	s := &r.allowed
	if outcome != Allowed {
		s = d.seriesFor(r, outcome, cause)
	}
	if s.count.Add(1) < 0 {
		// The row was closed after this call found it.
		d.uncache(r)
		r.fallback(outcome).count.Add(1)
	}
}

// CountKey records a decision for a direct key.
func (d *Decisions) CountKey(outcome Outcome, rule string) {
	d.seriesFor(d.keys, outcome, Cause{Rule: rule}).count.Add(1)
}

func (d *Decisions) find(tenant string, outcome Outcome) *row {
	r, ok := d.byTenant.Load(tenant)
	if !ok {
		return d.add(tenant, outcome)
	}
	if place := d.cache.Place(shortcut.Hash(tenant)); place.Load() == nil {
		place.Store(r)
	}
	return r
}

func (d *Decisions) uncache(r *row) { d.cache.Place(shortcut.Hash(r.tenant)).CompareAndSwap(r, nil) }

// add makes a row for any tenant that is refused, and for others while there is room.
func (d *Decisions) add(tenant string, outcome Outcome) *row {
	reg := d.registry
	if len(tenant) > maxID || !outcome.isDenial() && !reg.hasRoomForQuiet() {
		return d.overflow
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	r, ok := d.byTenant.Load(tenant)
	if !ok {
		r = d.newRow(strings.Clone(tenant), "named")
		reg.addLocked(r)
		d.byTenant.Store(r.tenant, r)
	}
	return r
}

// seriesFor finds or makes a series, or falls back to one that keeps the outcome.
func (d *Decisions) seriesFor(r *row, outcome Outcome, cause Cause) *series {
	if !outcome.isDenial() || r == d.overflow {
		cause = Cause{}
	}
	cause.Rule = text.Label(cause.Rule)
	if s := r.find(outcome, cause); s != nil {
		return s
	}
	if len(*r.others.Load()) >= maxRowSeries {
		return r.fallback(outcome)
	}
	d.registry.mu.Lock()
	defer d.registry.mu.Unlock()
	if r.closed {
		d.uncache(r)
		return r.fallback(outcome)
	}
	s := r.find(outcome, cause)
	if s == nil {
		cause.Rule = strings.Clone(cause.Rule)
		s = &series{outcome: outcome, cause: cause}
		r.others.Store(new(append(slices.Clone(*r.others.Load()), s)))
	}
	return s
}

func (r *row) find(outcome Outcome, cause Cause) *series {
	if outcome == Allowed {
		return &r.allowed
	}
	for _, s := range *r.others.Load() {
		if s.outcome == outcome && s.cause == cause {
			return s
		}
	}
	return nil
}

// fallback returns where r's decisions are counted when their series has no name.
func (r *row) fallback(outcome Outcome) *series {
	if r.kind == "named" {
		r = r.owner.overflow
	}
	return r.find(outcome, Cause{})
}

func (r *row) series() []*series { return append([]*series{&r.allowed}, *r.others.Load()...) }

// who returns the attributes that say whose row r is.
func (r *row) who() []attribute.KeyValue {
	if r.kind == "named" {
		return []attribute.KeyValue{KindKey.String(r.kind), TenantKey.String(text.Label(r.tenant))}
	}
	return []attribute.KeyValue{KindKey.String(r.kind)}
}

// A Tenant is one whose budgets are worth a gauge.
type Tenant struct {
	ID, Plan   string
	Attributes []attribute.KeyValue
}

// Tenants returns anonymous, and then the tenants that have rows, the most refused first.
func (d *Decisions) Tenants() []Tenant {
	d.registry.mu.Lock()
	rows := slices.DeleteFunc(slices.Clone(d.registry.rows), func(r *row) bool { return r.owner != d })
	slices.SortStableFunc(rows, func(a, b *row) int { return cmp.Compare(b.score, a.score) })
	d.registry.mu.Unlock()

	tenants := make([]Tenant, 0, len(rows)+1)
	for _, r := range slices.Insert(rows, 0, d.anonymous) {
		tenants = append(tenants, Tenant{r.tenant, *r.plan.Load(), r.who()})
	}
	return tenants
}
