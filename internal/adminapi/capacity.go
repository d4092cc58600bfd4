package adminapi

import (
	"fmt"
	"strings"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// maxHolders bounds the tenants that an Occupancy names.
const maxHolders = 10

// Capacity is how one node's places are being used, at one moment. Its Occupancy is the total over all pools.
type Capacity struct {
	Occupancy
	// Pools is empty unless the policy lists pools.
	Pools []Pool `json:"pools,omitempty"`
}

// Occupancy is how some places are being used.
type Occupancy struct {
	Places  int  `json:"places"`
	InUse   int  `json:"in_use"`
	Waiting int  `json:"waiting"`
	Auto    bool `json:"auto,omitempty"`
	Shadow  bool `json:"shadow,omitempty"`
	// Holders has the tenants that hold the most, and OtherHolders counts the rest.
	Holders      []Holder `json:"holders,omitempty"`
	OtherHolders int      `json:"other_holders,omitempty"`
}

// A PoolName is empty for the default pool.
type PoolName string

// Label is for people. No pool's name has a bracket in it.
func (n PoolName) Label() string {
	if n == "" {
		return "(default)"
	}
	return text.Printable(string(n))
}

// A Pool is one pool's part in a Capacity.
type Pool struct {
	Name PoolName `json:"name"`
	Occupancy
	// These count the calls that got no place in the pool, in about the last minute.
	Refused      int64 `json:"refused"`
	ShadowDenied int64 `json:"shadow_denied"`
}

// Full reports whether the pool has refused a call in the last minute.
func (p Pool) Full() bool { return p.Refused > 0 }

// Busy reports whether calls wait for the pool, or would have been refused but for shadow.
func (p Pool) Busy() bool { return p.Waiting > 0 || p.ShadowDenied > 0 }

// A Holder is a tenant that holds places or waits for one.
type Holder struct {
	Who
	Places
}

// Places is one tenant's part in a Capacity.
type Places struct {
	InUse   int `json:"in_use"`
	Waiting int `json:"waiting"`
	// Weight is known only while the tenant holds a place or waits.
	Weight int64 `json:"weight,omitempty"`
	// Pools has those in which the tenant holds a place or waits, if the policy lists pools. A Holder leaves it out.
	Pools []PoolPlaces `json:"pools,omitempty"`
	// LastRefusedBy is the named pool that last refused the tenant, if it has been refused in the last minute.
	LastRefusedBy PoolName `json:"last_refused_by,omitempty"`
}

// PoolPlaces is one tenant's part in a Pool.
type PoolPlaces struct {
	Name    PoolName `json:"name"`
	InUse   int      `json:"in_use"`
	Waiting int      `json:"waiting"`
}

// PoolNotes returns phrases such as "pool db: 3 held, 2 waiting". It returns none if p is nil.
func (p *Places) PoolNotes() (notes []string) {
	if p == nil {
		return nil
	}
	for _, pool := range p.Pools {
		notes = append(notes, fmt.Sprintf("pool %s: %d held, %d waiting", pool.Name.Label(), pool.InUse, pool.Waiting))
	}
	if p.LastRefusedBy != "" {
		notes = append(notes, "last refused by pool "+p.LastRefusedBy.Label())
	}
	return notes
}

// CapacityOf puts s into the form that is sent. It is nil if the policy sets no capacity.
// recent returns the counts of the calls that got no place in a pool.
func CapacityOf(s tenantlimit.CapacityStatus, recent func(pool string) Recent) *Capacity {
	if s.Places == 0 {
		return nil
	}
	c := &Capacity{Occupancy: Occupancy{Places: s.Places, InUse: s.InUse, Waiting: s.Waiting, Auto: s.Auto, Shadow: s.Shadow}}
	c.setHolders(s.Holders)
	for _, p := range s.Pools {
		counts := recent(p.Name)
		pool := Pool{
			Name:         PoolName(p.Name),
			Occupancy:    Occupancy{Places: p.Places, InUse: p.InUse, Waiting: p.Waiting, Auto: p.Auto, Shadow: p.Shadow},
			Refused:      counts.Refused,
			ShadowDenied: counts.ShadowDenied,
		}
		pool.setHolders(p.Holders)
		c.Pools = append(c.Pools, pool)
	}
	return c
}

func (o *Occupancy) setHolders(all []tenantlimit.Holder) {
	for _, h := range all[:min(len(all), maxHolders)] {
		o.Holders = append(o.Holders, Holder{WhoIs(h.Tenant), Places{InUse: h.InUse, Waiting: h.Waiting, Weight: h.Weight}})
	}
	o.OtherHolders = len(all) - len(o.Holders)
}

// PlacesOf returns a tenant's part in s. It is nil if the policy sets no capacity.
func PlacesOf(s tenantlimit.CapacityStatus, tenant string) *Places {
	if s.Places == 0 {
		return nil
	}
	total, _ := findHolder(s.Holders, tenant)
	places := &Places{InUse: total.InUse, Waiting: total.Waiting, Weight: total.Weight}
	for _, pool := range s.Pools {
		if h, found := findHolder(pool.Holders, tenant); found {
			places.Pools = append(places.Pools, PoolPlaces{PoolName(pool.Name), h.InUse, h.Waiting})
		}
	}
	return places
}

func findHolder(holders []tenantlimit.Holder, tenant string) (_ tenantlimit.Holder, found bool) {
	for _, h := range holders {
		if h.Tenant == tenant {
			return h, true
		}
	}
	return tenantlimit.Holder{}, false
}

// Summary is such as "60 of 64 places in use, 12 waiting".
func (o Occupancy) Summary() string {
	summary := fmt.Sprintf("%d of %d places in use, %d waiting", o.InUse, o.Places, o.Waiting)
	if o.Auto {
		summary += ", set by auto"
	}
	if o.Shadow {
		summary += ", in shadow"
	}
	return summary
}

// inFullPools is such as " in pool db". It is empty if no listed pool is full, or if c is nil.
func (c *Capacity) inFullPools() string {
	if c == nil {
		return ""
	}
	var names []string
	for _, pool := range c.Pools {
		if pool.Full() {
			names = append(names, pool.Name.Label())
		}
	}
	switch len(names) {
	case 0:
		return ""
	case 1:
		return " in pool " + names[0]
	default:
		return " in pools " + strings.Join(names, ", ")
	}
}

// Full reports whether a call has been refused for capacity in the last minute.
func (h Health) Full() bool { return h.Recent.RefusedForCapacity > 0 }
