// Package review lets the policy loader and the command ask package policy what
// it has worked out, without making those questions public.
package review

import "github.com/tenantlimit/tenantlimit/internal/compiled"

// Validate is policy.Config.Validate, with answers about the Config even if it has
// mistakes. Package policy sets it, since this package cannot import that one.
var Validate func(config Config) (Answers, error)

// A Config is a policy.Config.
type Config interface{ Validate() error }

// A Layer names one Policy in a Config by the file's keys, such as {"plans", "pro"}
// or {"default", ""}.
type Layer struct{ Section, Name string }

// Answers tells what a Config means.
type Answers interface {
	// IsExempt reports whether every method that a pattern covers is exempt.
	IsExempt(pattern string) bool
	// InheritsShadow reports whether l is in shadow unless it says otherwise.
	InheritsShadow(l Layer) bool
	// InheritsUnlimited reports whether a budget of l is unlimited unless it says
	// otherwise. The budget is "main", "messages" or the name of a rule.
	InheritsUnlimited(l Layer, budget string) bool
}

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
