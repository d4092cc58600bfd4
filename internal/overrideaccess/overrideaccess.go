// Package overrideaccess gives the admin routes and the Redis sync the operations on a policy.Set's overrides
// that only they need, and keeps those out of the public API.
//
// Package policy imports this one, so policy.Override and policy.Target appear here as type parameters.
package overrideaccess

// Overrides are the overrides of one Set. No method's cost grows with the number in force.
type Overrides[Override, Target any] interface {
	// Find returns the tenant's override of a target, if one is in force.
	Find(tenant string, target Target) (o Override, found bool)
	// HasAny reports whether the tenant has any override in force.
	HasAny(tenant string) bool
	// Merge is like Set.ReplaceOverrides, but leaves the overrides of other tenants and targets as they are.
	Merge(overrides []Override) error
}

// A Handle is embedded in a policy.Set, so that [Of] can reach its overrides.
type Handle[Override, Target any] struct{ overrides Overrides[Override, Target] }

// NewHandle returns a Handle on these overrides.
func NewHandle[Override, Target any](overrides Overrides[Override, Target]) Handle[Override, Target] {
	return Handle[Override, Target]{overrides}
}

func (h Handle[Override, Target]) access() Overrides[Override, Target] { return h.overrides }

// A Holder is a type that embeds a Handle.
type Holder[Override, Target any] interface {
	access() Overrides[Override, Target]
}

// Of returns the overrides of a policy.Set.
func Of[Override, Target any](set Holder[Override, Target]) Overrides[Override, Target] {
	return set.access()
}
