package tenantlimit

import (
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/leases"
	"github.com/tenantlimit/tenantlimit/store"
)

// nameLeases gives a lease to each place under a fleet's cap, and to each reserve in a period.
// A reserve that the caller gave to Admit gets none: it is the call's whole cost, and is used at once.
func nameLeases(c *Call, bs *budgets, canCharge bool) {
	for i, rule := range bs.rules {
		counter := &bs.counters[i]
		isReserve := counter.Kind == store.Periodic && rule.Unit != ""
		if _, given := c.extras.GivenReserve(rule.Unit); given && !canCharge {
			isReserve = false
		}
		if bs.inStore(i) && (isReserve || counter.Kind == store.InFlight) {
			counter.Lease = leases.NewID()
		}
	}
}

// keepLeases takes over the leases of a call that the store has admitted. After a fault it keeps
// only places, which their renewals open. A reserve that may have been taken lapses.
func (l *Limiter) keepLeases(tenant string, bs *budgets, failed bool, held *holdings) *holdings {
	for i := range bs.counters {
		c, r := &bs.counters[i], &bs.results[i]
		taken := r.Allowed && !failed || failed && c.Kind == store.InFlight
		if c.Lease == 0 || !taken {
			continue
		}
		if held == nil {
			held = new(holdings)
		}
		held.leases = append(held.leases, heldLease{c.Lease, leases.Keep(l.store, tenant, c, r.Span)})
	}
	return held
}

// recordCall adds an admitted call to the record.
func (l *Limiter) recordCall(c *Call, profile *compiled.Profile, bs *budgets, canCharge bool) {
	for i, rule := range bs.rules {
		if !bs.isRecorded(i) {
			continue
		}
		if rule.Unit == "" {
			l.record(c.Tenant, profile, rule, &bs.counters[i], bs.results[i].Span, bs.counters[i].Cost)
		} else if reserve, given := c.extras.GivenReserve(rule.Unit); given && !canCharge {
			l.record(c.Tenant, profile, rule, &bs.counters[i], bs.results[i].Span, reserve)
		}
	}
}

// isRecorded reports whether a budget is the one under which its rule records a call. A rule's
// burst is not, nor is the shared counter when a key is charged to that as well as to its own.
func (bs *budgets) isRecorded(i int) bool {
	isOwn := func(i int) bool { return bs.counters[i].Name == bs.rules[i].Name }
	if bs.rules[i].Recorded == 0 || !isOwn(i) {
		return false
	}
	for earlier := range i {
		if bs.rules[earlier] == bs.rules[i] && isOwn(earlier) {
			return false
		}
	}
	return true
}

func (l *Limiter) record(tenant string, profile *compiled.Profile, rule *compiled.Rule, c *store.Counter, span *store.Span, units int64) {
	if units == 0 {
		return
	}
	l.store.Record(store.Served{
		Group: tenant, Name: rule.Name, Part: c.Part, Unit: rule.RecordedUnit(), Units: min(units, store.MaxLimit),
		Period: rule.Recorded, Calendar: profile.Calendar, Span: span,
	})
}
