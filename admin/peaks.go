package admin

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// getPeaks answers with each tenant's peaks, and the policy that they were measured under.
func (h *Handler) getPeaks(w http.ResponseWriter, r *request) *failure {
	if failed := r.parse(nil); failed != nil {
		return failed
	}
	// Overrides end by themselves, so they are no part of the policy to be replaced.
	table := *compiled.Of(h.limiter.Policies()).Load()
	table.Overrides = nil

	since := h.activity.Since()
	reply := adminapi.NodePeaks{
		Node:      h.node,
		Since:     since.UTC().Truncate(time.Second),
		WatchedMS: time.Since(since).Milliseconds(),
		Scope:     adminapi.ScopeOf(h.limiter.StoreStatus().Shared),
		Policy:    adminapi.PolicyOf(&table),
		Tenants:   []adminapi.TenantPeaks{},
	}
	// A tenant that has an entry but was not seen has nil here.
	tenants := map[string]*activity.Tenant{}
	for id := range table.Tenants {
		tenants[id] = nil
	}
	for t := range h.engine.Activities() {
		tenants[t.ID()] = t
	}
	for _, id := range slices.Sorted(maps.Keys(tenants)) {
		reply.Tenants = append(reply.Tenants, tenantPeaksOf(&table, id, tenants[id]))
	}
	reply.Complete = h.activity.PeaksComplete()

	w.Header().Set("Content-Type", "application/json")
	// The write fails only if the caller has gone.
	_ = json.NewEncoder(w).Encode(reply)
	return nil
}

func tenantPeaksOf(table *compiled.Table, id string, seen *activity.Tenant) adminapi.TenantPeaks {
	profile, _ := table.Profile(id, seen.LastPlan())
	t := adminapi.TenantPeaks{Who: adminapi.WhoIs(id), Plan: profile.Plan, InFlight: seen.PeakInFlight()}
	for _, p := range seen.Peaks() {
		t.Peaks = append(t.Peaks, adminapi.Peak{
			Rule: p.Rule, Unit: p.Unit, Window: p.Window, Period: p.Period, Split: p.Split,
			Used: p.Used, Limit: p.Limit, Shadow: p.Shadow, CutOff: p.CutOff,
		})
	}

	inFile, fromCode := table.Tenants[id] != nil, false
	if !inFile && table.Entries != nil {
		_, fromCode = table.Entries.Load(id)
	}
	if inFile || fromCode {
		t.Entry = &adminapi.Entry{Layer: adminapi.LayerOf(profile), NamesPlan: profile.Plan != "" && !table.TakesCallPlan(id), FromCode: fromCode}
	}
	return t
}
