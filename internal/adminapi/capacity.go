package adminapi

import (
	"fmt"

	"github.com/tenantlimit/tenantlimit"
)

// maxHolders bounds the tenants that a Capacity names.
const maxHolders = 10

// Capacity is how one node's places are being used, at one moment.
type Capacity struct {
	Places  int  `json:"places"`
	InUse   int  `json:"in_use"`
	Waiting int  `json:"waiting"`
	Auto    bool `json:"auto,omitempty"`
	Shadow  bool `json:"shadow,omitempty"`
	// Holders has the tenants that hold the most, and OtherHolders counts the rest.
	Holders      []Holder `json:"holders,omitempty"`
	OtherHolders int      `json:"other_holders,omitempty"`
}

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
}

// CapacityOf puts s into the form that is sent. It is nil if the policy sets no capacity.
func CapacityOf(s tenantlimit.CapacityStatus) *Capacity {
	if s.Places == 0 {
		return nil
	}
	c := &Capacity{Places: s.Places, InUse: s.InUse, Waiting: s.Waiting, Auto: s.Auto, Shadow: s.Shadow}
	for _, h := range s.Holders[:min(len(s.Holders), maxHolders)] {
		c.Holders = append(c.Holders, Holder{WhoIs(h.Tenant), Places{h.InUse, h.Waiting, h.Weight}})
	}
	c.OtherHolders = len(s.Holders) - len(c.Holders)
	return c
}

// PlacesOf returns a tenant's part in s. It is nil if the policy sets no capacity.
func PlacesOf(s tenantlimit.CapacityStatus, tenant string) *Places {
	if s.Places == 0 {
		return nil
	}
	for _, h := range s.Holders {
		if h.Tenant == tenant {
			return &Places{h.InUse, h.Waiting, h.Weight}
		}
	}
	return &Places{}
}

// Summary is such as "60 of 64 places in use, 12 waiting".
func (c Capacity) Summary() string {
	summary := fmt.Sprintf("%d of %d places in use, %d waiting", c.InUse, c.Places, c.Waiting)
	if c.Auto {
		summary += ", set by auto"
	}
	if c.Shadow {
		summary += ", in shadow"
	}
	return summary
}

// Full reports whether a call has been refused for capacity in the last minute.
func (h Health) Full() bool { return h.Recent.RefusedForCapacity > 0 }
