// Package nodepeaks describes one node's peaks, and the policy that they were measured under, for package suggest to read.
package nodepeaks

import (
	"iter"
	"maps"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// Describe returns the policy, and each tenant that was seen or that has an entry, in order of id.
func Describe(inForce *compiled.Table, seen iter.Seq[*activity.Tenant]) (adminapi.Policy, []adminapi.TenantPeaks) {
	// Overrides end by themselves, so they are no part of the policy to be replaced.
	table := *inForce
	table.Overrides = nil

	// A tenant that has an entry but was not seen has nil here.
	byID := map[string]*activity.Tenant{}
	for id := range table.Tenants {
		byID[id] = nil
	}
	for t := range seen {
		byID[t.ID()] = t
	}
	tenants := []adminapi.TenantPeaks{}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		tenants = append(tenants, tenantPeaksOf(&table, id, byID[id]))
	}
	return PolicyOf(&table), tenants
}

func tenantPeaksOf(table *compiled.Table, id string, seen *activity.Tenant) adminapi.TenantPeaks {
	profile, _ := table.Profile(id, seen.LastPlan())
	t := adminapi.TenantPeaks{Who: adminapi.WhoIs(id), Plan: profile.Plan, InFlight: seen.PeakInFlight(), Peaks: PeaksOf(seen)}

	inFile, fromCode := table.Tenants[id] != nil, false
	if !inFile && table.Entries != nil {
		_, fromCode = table.Entries.Load(id)
	}
	if inFile || fromCode {
		t.Entry = &adminapi.Entry{Layer: LayerOf(profile), NamesPlan: profile.Plan != "" && !table.TakesCallPlan(id), FromCode: fromCode}
	}
	return t
}

// PeaksOf returns a tenant's peak under each budget.
func PeaksOf(seen *activity.Tenant) (peaks []adminapi.Peak) {
	for _, p := range seen.Peaks() {
		peaks = append(peaks, adminapi.Peak{
			Rule: p.Rule, Unit: p.Unit, Window: adminapi.Window(p.Window), Period: p.Period, Split: p.Split,
			Used: p.Used, Limit: p.Limit, Shadow: p.Shadow, CutOff: p.CutOff,
		})
	}
	return peaks
}
