// Package review lets the command ask what a policy says, without making the question public.
package review

import "github.com/tenantlimit/tenantlimit/internal/compiled"

// Weight returns a unary call's weight in the capacity of a policy.Set, or zero if
// its method takes no place.
func Weight(policies compiled.Holder, tenant, plan, method string) int64 {
	table := compiled.Of(policies).Load()
	if m := table.Methods.Find(method); m.Exempt || !m.TakesPlace(false) {
		return 0
	}
	profile, _ := table.Profile(tenant, plan)
	return profile.Weight
}
