package tenantlimit

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/shortcut"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	minSeries = 32
	// fixedSeries is what the cap sets aside: each outcome of the three rows
	// that always exist, and the SDK's own overflow.
	fixedSeries = 3*4 + 1
	// maxRowID is the longest tenant id that gets a row, as long as a SPIFFE ID.
	maxRowID = 2048
)

// A tally counts decisions for ratelimit.decisions, in a bounded number of series.
//
// A series is never removed, since one that vanishes and returns is counted
// twice under delta temporality. So that the cap is not spent on tenants in
// good standing before anyone is refused, they get only half of it.
type tally struct {
	byTenant                  *xsync.Map[string, *row]
	common                    shortcut.Table[row]
	anonymous, keys, overflow *row

	free     atomic.Int64 // series that may still be made
	reserved int64        // the part of free that needs a refusal

	mu   sync.Mutex // orders additions
	rows []*row     // only appended to
}

// A row is one tenant's series.
type row struct {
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

func newTally(maxSeries int) *tally {
	t := &tally{byTenant: xsync.NewMap[string, *row](), reserved: int64(maxSeries-fixedSeries) / 2}
	t.free.Store(int64(maxSeries - fixedSeries))
	fixed := func(kind string) *row {
		r := t.addRow("", attrKind.String(kind))
		r.add(OutcomeDenied, "")
		r.add(OutcomeShadowDenied, "")
		r.add(OutcomeFailedOpen, "")
		return r
	}
	t.anonymous, t.keys, t.overflow = fixed("anonymous"), fixed("key"), fixed("overflow")
	t.byTenant.Store("", t.anonymous)
	return t
}

// known returns a tenant's row if the shortcut has it, or else nil. Asking before
// the decision lets the processor overlap this with the call's other lookups.
func (t *tally) known(tenant string) *row {
	if r := t.common.Place(shortcut.Hash(tenant)).Load(); r != nil && r.tenant == tenant {
		return r
	}
	return nil
}

// count records a tenant's decision. r may be nil.
func (t *tally) count(r *row, tenant string, p *compiled.Profile, d *Decision) {
	if r == nil {
		r = t.findRow(tenant, d)
	}
	if *r.plan.Load() != p.Plan && r != t.overflow {
		r.plan.Store(&p.Plan)
	}
	if d.Outcome == OutcomeAllowed {
		r.allowed.count.Add(1)
		return
	}
	t.countIn(r, d)
}

func (t *tally) countIn(r *row, d *Decision) {
	switch d.Outcome {
	case OutcomeAllowed:
		r.allowed.count.Add(1)
	case OutcomeFailedOpen:
		t.series(r, d.Outcome, "").count.Add(1)
	case OutcomeDenied, OutcomeShadowDenied:
		t.series(r, d.Outcome, d.Rule).count.Add(1)
	}
}

// hasRoom reports whether n more series may be made for such an outcome.
func (t *tally) hasRoom(n int64, outcome Outcome) bool {
	if outcome.isDenial() {
		return t.free.Load() >= n
	}
	return t.free.Load()-t.reserved >= n
}

func (o Outcome) isDenial() bool { return o == OutcomeDenied || o == OutcomeShadowDenied }

func (t *tally) findRow(tenant string, d *Decision) *row {
	r, ok := t.byTenant.Load(tenant)
	if !ok {
		return t.newRow(tenant, d)
	}
	if place := t.common.Place(shortcut.Hash(tenant)); place.Load() == nil {
		place.Store(r)
	}
	return r
}

func (t *tally) newRow(tenant string, d *Decision) *row {
	if d.Outcome == 0 || len(tenant) > maxRowID || !t.hasRoom(2, d.Outcome) {
		return t.overflow
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if r, ok := t.byTenant.Load(tenant); ok {
		return r
	}
	if !t.hasRoom(2, d.Outcome) {
		return t.overflow
	}
	t.free.Add(-1)
	tenant = strings.Clone(tenant)
	r := t.addRow(tenant, attrTenant.String(text.Label(tenant)), attrKind.String("named"))
	t.byTenant.Store(tenant, r)
	return r
}

func (t *tally) addRow(tenant string, who ...attribute.KeyValue) *row {
	r := &row{tenant: tenant, who: who}
	r.allowed.outcome, r.allowed.attrs = OutcomeAllowed, r.attrs(OutcomeAllowed, "")
	r.others.Store(new([]*series))
	r.plan.Store(new(""))
	t.rows = append(t.rows, r)
	return r
}

// series finds or makes a series, or falls back to one that keeps the outcome.
func (t *tally) series(r *row, outcome Outcome, rule string) *series {
	rule = text.Label(rule)
	if s := r.find(outcome, rule); s != nil {
		return s
	}
	if r != t.overflow && t.hasRoom(1, outcome) {
		if s := t.newSeries(r, outcome, rule); s != nil {
			return s
		}
	}
	if s := r.find(outcome, ""); s != nil {
		return s
	}
	return t.overflow.find(outcome, "")
}

func (t *tally) newSeries(r *row, outcome Outcome, rule string) *series {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := r.find(outcome, rule); s != nil || !t.hasRoom(1, outcome) {
		return s
	}
	t.free.Add(-1)
	if outcome.isDenial() {
		r.refused.Store(true)
	}
	return r.add(outcome, strings.Clone(rule))
}

// snapshot returns the rows that exist now.
func (t *tally) snapshot() []*row {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.rows)
}

func (r *row) find(outcome Outcome, rule string) *series {
	for _, s := range *r.others.Load() {
		if s.outcome == outcome && s.rule == rule {
			return s
		}
	}
	return nil
}

func (r *row) add(outcome Outcome, rule string) *series {
	s := &series{outcome: outcome, rule: rule, attrs: r.attrs(outcome, rule)}
	r.others.Store(new(append(slices.Clone(*r.others.Load()), s)))
	return s
}

func (r *row) attrs(outcome Outcome, rule string) metric.ObserveOption {
	attrs := append(slices.Clone(r.who), attrOutcome.String(outcome.String()))
	if rule != "" {
		attrs = append(attrs, attrRule.String(rule))
	}
	return metric.WithAttributes(attrs...)
}
