// Package metrics reports limiters to OpenTelemetry. It counts decisions in a
// bounded number of series, and chooses which tenants get series of their own.
//
// A call adds to atomics, and takes a short lock if it is counted in flight (timer.go). The SDK
// reads both when it collects. These words are used throughout:
//
//   - A row holds one tenant's counts (row.go), peaks and time in handlers (usage.go).
//   - A Slot caches the pointer to a tenant's row, to save a look-up on each call (slot.go).
//   - The fixed rows are for anonymous calls, for direct keys, and for overflow, which
//     takes the counts of all the tenants that are not reported under their own ids.
//   - A series is named once it has attributes of its own and is reported (naming.go).
//   - A candidate is a row with no named series yet. A collection may close it.
//   - A score is a row's count of refusals, in which older ones weigh less.
package metrics

import (
	"slices"
	"strings"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel/attribute"

	"github.com/tenantlimit/tenantlimit/internal/decision"
)

// maxID is the longest tenant id that can be named, as long as a SPIFFE ID.
const maxID = 2048

// Decisions counts the decisions of the limiters that have one name. It is safe
// for concurrent use, and takes a lock only to make a row or a series.
//
// Totals are exact. Each decision adds one to exactly one series. A count leaves its series
// only by an atomic swap, and is then added to a fallback series with the same outcome.
type Decisions struct {
	registry   *registry
	attributes []attribute.KeyValue

	// byTenant has the open rows. It is for tenants whose Slot is new, or that have none.
	byTenant *xsync.Map[string, *row]
	// These are the fixed rows. They always exist, and have a named series with no rule for each outcome.
	anonymous, keys, overflow *row
}

func newDecisionsLocked(reg *registry, attributes []attribute.KeyValue) *Decisions {
	d := &Decisions{registry: reg, attributes: attributes, byTenant: xsync.NewMap[string, *row]()}
	d.anonymous = d.newRow("", kindAnonymous)
	d.keys = d.newRow("", kindKey)
	d.overflow = d.newRow("", kindOverflow)
	for _, r := range d.fixedRows() {
		r.others.Store(&[]*series{{outcome: decision.Denied}, {outcome: decision.ShadowDenied}, {outcome: decision.FailedOpen}})
		for _, s := range r.series() {
			reg.nameLocked(r, s)
		}
	}
	d.byTenant.Store("", d.anonymous)
	return d
}

func (d *Decisions) fixedRows() []*row { return []*row{d.anonymous, d.keys, d.overflow} }

// WantsSlot reports whether a call with this outcome could earn its tenant a row.
// If not, there is no point in allocating a Slot for the tenant.
func (d *Decisions) WantsSlot(outcome decision.Outcome) bool {
	return isRefusal(outcome) || d.registry.rowBar.Load() == 0
}

// Count records a decision for a tenant, and returns the Usage for the call's peaks and time.
// s may be nil, at the cost of a look-up.
func (d *Decisions) Count(s *Slot, tenant, plan string, dec *decision.Decision) *Usage {
	if dec.Outcome == decision.ShadowDenied {
		d.countShadows(dec)
	}
	r := s.load()
	for r == nil || !r.count(dec) {
		if r != nil {
			s.drop(r) // A collection has closed it, so the tenant starts again as one that has no row.
		}
		if r = d.rowFor(s, tenant, dec.Outcome); r == nil {
			d.overflow.count(dec)
			return &d.overflow.usage
		}
	}
	if *r.plan.Load() != plan {
		r.plan.Store(new(plan))
	}
	return &r.usage
}

// CountKey records a decision for a direct key.
func (d *Decisions) CountKey(dec *decision.Decision) { d.keys.count(dec) }

// rowFor finds or makes a tenant's row, and puts it in the Slot. It returns nil
// if the tenant has too few refusals for a row.
func (d *Decisions) rowFor(s *Slot, tenant string, outcome decision.Outcome) *row {
	if round := d.registry.round.Load(); !s.inRound(round) {
		// The row may have been made through an earlier Slot, or by another limiter.
		if r, found := d.byTenant.Load(tenant); found {
			s.store(r)
			return r
		}
		s.startRound(round)
	}
	var thisCall uint32
	if isRefusal(outcome) {
		thisCall = 1
	}
	refusals := s.addRefusals(thisCall)
	if int64(refusals) < d.registry.rowBar.Load() || len(tenant) > maxID {
		return nil
	}
	r := d.addRow(tenant, refusals-thisCall) // The row itself will count this call.
	s.store(r)
	return r
}

// addRow makes a tenant's row. Its score starts at the refusals that the tenant had before it had a row.
func (d *Decisions) addRow(tenant string, refusals uint32) *row {
	reg := d.registry
	reg.mu.Lock()
	defer reg.mu.Unlock()
	r, found := d.byTenant.Load(tenant)
	if !found {
		r = d.newRow(strings.Clone(tenant), kindNamed)
		r.score = float64(refusals)
		d.byTenant.Store(r.tenant, r)
		reg.rows = append(reg.rows, r)
		reg.candidates++
		reg.setRowBarLocked()
	}
	return r
}

// A Tenant is a tenant whose budgets may be reported as gauges.
type Tenant struct {
	ID, Plan   string
	Attributes []attribute.KeyValue
}

// Tenants returns anonymous, and then the tenants that have rows, the most refused first.
func (d *Decisions) Tenants() []Tenant {
	d.registry.mu.Lock()
	rows := slices.Concat([]*row{d.anonymous}, d.registry.rows)
	d.registry.mu.Unlock()

	var tenants []Tenant
	for _, r := range rows {
		if r.owner == d {
			tenants = append(tenants, Tenant{r.tenant, *r.plan.Load(), r.who()})
		}
	}
	return tenants
}
