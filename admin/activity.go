package admin

import (
	"cmp"
	"iter"
	"runtime"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// stride is how many tenants a walk visits before it lets calls run.
const stride = 1024

// A ranked is the recent decisions of a tenant or a quota.
type ranked struct {
	name   string
	recent activity.Recent
	time   time.Duration // This is a tenant's time in handlers.
}

// A ranking orders counts, with the highest first.
type ranking func(a, b ranked) int

var rankings = map[string]ranking{"calls": byCalls, "refused": byRefused, "time": byTime}

func byCalls(a, b ranked) int { return cmp.Compare(b.recent.Calls, a.recent.Calls) }

func byRefused(a, b ranked) int {
	return cmp.Or(cmp.Compare(b.recent.Refused, a.recent.Refused), cmp.Compare(b.recent.ShadowDenied, a.recent.ShadowDenied), byCalls(a, b))
}

// compare orders equal counts by name.
func (by ranking) compare(a, b ranked) int {
	return cmp.Or(by(a, b), cmp.Compare(a.name, b.name))
}

// activeTenants yields the tenants that have made or run calls in about the last minute.
func (h *Handler) activeTenants() iter.Seq[ranked] {
	return func(yield func(ranked) bool) {
		now, visited := h.engine.Now(), 0
		for t := range h.engine.Activities() {
			r := ranked{t.ID(), t.Recent(now), t.Time(now)}
			if active := r.recent.Calls > 0 || r.time > 0; active && !yield(r) {
				return
			}
			visited++
			if visited%stride == 0 {
				runtime.Gosched()
			}
		}
	}
}

// firstTenants returns the first n active tenants, and how many are active.
func (h *Handler) firstTenants(n int, by ranking) (first []ranked, active int) {
	for r := range h.activeTenants() {
		active++
		// A walk can meet a tenant twice while the table grows.
		if i, seen := slices.BinarySearchFunc(first, r, by.compare); i < n && !seen {
			first = slices.Insert(first, i, r)
			first = first[:min(len(first), n)]
		}
	}
	return first, active
}

// firstHolders returns the n tenants that hold the most places.
func (h *Handler) firstHolders(n int, capacity tenantlimit.CapacityStatus) (first []ranked) {
	for _, holder := range capacity.Holders[:min(n, len(capacity.Holders))] {
		first = append(first, h.rankedOf(holder.Tenant))
	}
	return first
}

func (h *Handler) rankedOf(tenant string) ranked {
	seen, now := h.engine.Activity(tenant), h.engine.Now()
	return ranked{tenant, seen.Recent(now), seen.Time(now)}
}

// recentCalls adds up the decisions of every tenant.
func (h *Handler) recentCalls() adminapi.Recent {
	total := h.activity.Untracked(h.engine.Now())
	for r := range h.activeTenants() {
		total.Add(r.recent)
	}
	return recentOf(total)
}

// recentQuotas describes the decisions of Limiter.Take.
func (h *Handler) recentQuotas() adminapi.Quotas {
	refusals, total := h.activity.Quotas(h.engine.Now())
	quotas := adminapi.Quotas{OtherRefused: total.Refused}
	var refusing []ranked
	for name, recent := range refusals {
		total.Add(recent)
		refusing = append(refusing, ranked{name: name, recent: recent})
	}
	slices.SortFunc(refusing, ranking(byRefused).compare)
	for _, q := range refusing {
		quotas.Refusing = append(quotas.Refusing, adminapi.Quota{Name: q.name, Refused: q.recent.Refused})
	}
	quotas.Recent = recentOf(total)
	return quotas
}

// capacity describes the pools, with the recent calls that got no place in each.
func (h *Handler) capacity(status tenantlimit.CapacityStatus) *adminapi.Capacity {
	pools := h.activity.Pools(h.engine.Now())
	return adminapi.CapacityOf(status, func(pool string) adminapi.Recent { return recentOf(pools[pool]) })
}

func recentOf(r activity.Recent) adminapi.Recent {
	return adminapi.Recent{
		Calls:                   r.Calls,
		Refused:                 r.Refused,
		ShadowDenied:            r.ShadowDenied,
		FailedOpen:              r.FailedOpen,
		RefusedForCapacity:      r.RefusedForCapacity,
		ShadowDeniedForCapacity: r.ShadowDeniedForCapacity,
	}
}
