// Package review lets the command ask what a policy says, without making the question public.
package review

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// A Pool is one of a policy's pools, with all that it inherits filled in.
type Pool struct {
	Name    string   `json:"name"` // It is empty for the default pool.
	Methods []string `json:"methods"`
	Size
}

// A Size is how many places a pool has.
type Size struct {
	Places int   `json:"places,omitempty"`
	Auto   bool  `json:"auto,omitempty"`
	Max    int64 `json:"max,omitempty"`
	Shadow bool  `json:"shadow,omitempty"`
}

func poolOf(p *compiled.Pool) Pool {
	size := Size{Places: p.Places, Shadow: p.Shadow}
	if p.Auto {
		size = Size{Auto: true, Max: p.Max, Shadow: p.Shadow}
	}
	return Pool{Name: p.Name, Methods: p.Patterns, Size: size}
}

// A Share is what the capacity of a policy.Set means for a unary call.
type Share struct {
	// Pools has every pool of the policy. The default one is first, if there is one.
	Pools []Pool
	// Pool is the one that the call's method belongs to. It is zero if there is none.
	Pool Pool
	// Weight is zero if the method takes no place.
	Weight int64
}

// ShareOf returns a call's Share. With no method, Pool is the default one, and Weight is the tenant's in any pool.
func ShareOf(policies compiled.Holder, tenant, plan, method string) Share {
	table := compiled.Of(policies).Load()
	var share Share
	for _, pool := range table.Pools.All {
		share.Pools = append(share.Pools, poolOf(pool))
	}
	takesPlace := false
	if m := table.Methods.Find(method); len(m.Pools) > 0 {
		share.Pool = poolOf(m.Pools[0])
		takesPlace = !m.Exempt && m.TakesPlace(m.Pools[0], false)
	}
	if takesPlace || method == "" {
		profile, _ := table.Profile(tenant, plan)
		share.Weight = profile.Weight
	}
	return share
}

// CalendarOf returns the zone and the anchor of a tenant's periods. Each is "" if the policy gives none.
func CalendarOf(policies compiled.Holder, tenant, plan string) (zone, anchor string) {
	profile, _ := compiled.Of(policies).Load().Profile(tenant, plan)
	return Calendar(profile)
}

// Calendar is [CalendarOf] for a profile.
func Calendar(p *compiled.Profile) (zone, anchor string) {
	if p.Calendar == nil {
		return "", ""
	}
	if p.Calendar.Zone != nil {
		zone = p.Calendar.Zone.String()
	}
	if !p.Calendar.Anchor.IsZero() {
		anchor = p.Calendar.Anchor.Format(time.DateOnly)
	}
	return zone, anchor
}
