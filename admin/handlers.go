package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/nodepeaks"
)

func byTime(a, b ranked) int { return cmp.Or(cmp.Compare(b.time, a.time), byCalls(a, b)) }

// suspect looks among the tenants with the most time in handlers. It returns nil if none stands out.
func (h *Handler) suspect() *adminapi.Suspect {
	first, _ := h.firstTenants(maxTop, byTime)
	now := h.engine.Now()
	var loads []load
	for _, r := range first {
		handlers := handlersOf(h.engine.Activity(r.name), now)
		for _, method := range handlers.Methods {
			loads = append(loads, load{MethodTime: method, tenant: r.name, inFlight: handlers.InFlight})
		}
	}
	span := min(time.Since(h.activity.Since()), time.Minute)
	return findSuspect(loads, adminapi.MillisOf(span))
}

// putFirst moves or adds a tenant to the head of a list, which grows no longer.
func (h *Handler) putFirst(list []ranked, tenant string) []ranked {
	rest := slices.DeleteFunc(slices.Clone(list), func(r ranked) bool { return r.name == tenant })
	return slices.Insert(rest, 0, h.rankedOf(tenant))[:len(list)]
}

func handlersOf(t *activity.Tenant, now int64) adminapi.Handlers {
	handlers := adminapi.Handlers{Time: adminapi.MillisOf(t.Time(now)), InFlight: t.InFlight()}
	for _, m := range t.Methods(now) {
		handlers.Methods = append(handlers.Methods, adminapi.MethodTimeOf(m.Method, m.Calls, m.Time))
	}
	return handlers
}

// peaks returns nil if this node has none for the tenant.
func (h *Handler) peaks(tenant string) *adminapi.Peaks {
	seen := h.engine.Activity(tenant)
	peaks := &adminapi.Peaks{Since: h.activity.Since().UTC(), InFlight: seen.PeakInFlight(), Budgets: nodepeaks.PeaksOf(seen)}
	if peaks.InFlight == 0 && len(peaks.Budgets) == 0 {
		return nil
	}
	return peaks
}
