package compiled

import (
	"cmp"
	"slices"
	"time"
)

// A Capacity is what one fair queue on each node has to share among tenants.
type Capacity struct {
	Places       int // With Auto it is only the most.
	Wait         time.Duration
	Auto, Shadow bool
}

// A Pool is a capacity for some of the methods. The default pool is for those that no other names.
type Pool struct {
	Capacity

	Index    int      // This is its position in [Pools.All].
	Name     string   // It is empty for the default pool.
	Patterns []string // They are sorted. The default pool has none.
	Max      int64    // This is the ceiling that the policy gives to Auto, or zero.
	// These are the lists that say which of its streams take a place, and which of its calls take none.
	Streams, Except ListID
}

// A ListID stands for one list of patterns under streams or except. Pools that inherit a list share its id.
type ListID int

// Pools are those of one version of the policy. Overrides leave their address as it is.
type Pools struct {
	All []*Pool // The default pool is first, if there is one.
}

// AnyInShadow reports whether any pool is in shadow. ps may be nil.
func (ps *Pools) AnyInShadow() bool {
	return ps != nil && slices.ContainsFunc(ps.All, func(p *Pool) bool { return p.Shadow })
}

// unionOfPools returns each pool of a and b once. They are in order of name, so that two
// calls never each hold a place in the pool that the other waits for.
func unionOfPools(a, b []*Pool) []*Pool {
	both := slices.Concat(a, b)
	slices.SortFunc(both, func(x, y *Pool) int { return cmp.Compare(x.Name, y.Name) })
	return slices.Compact(both)
}
