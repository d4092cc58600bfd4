package main

import (
	"context"
	"fmt"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A share is a policy's capacity, and one tenant's weight in it.
type share struct {
	Places int64 `json:"places,omitempty"`
	Auto   bool  `json:"auto,omitempty"`
	Max    int64 `json:"max,omitempty"`
	Shadow bool  `json:"shadow,omitempty"`
	// Weight is zero if the call takes no place, as when it is exempt or blocked.
	Weight int64 `json:"weight,omitempty"`
}

// shareOf returns nil if there is no capacity. It admits the call to an idle
// limiter, since a limiter tells the weights of those who hold a place.
func shareOf(ctx context.Context, idle *tenantlimit.Limiter, c policy.Capacity, call tenantlimit.Call) (*share, error) {
	if c.Concurrency == 0 {
		return nil, nil
	}
	permit, err := idle.Acquire(ctx, call)
	defer permit.Release()
	s := &share{Places: max(c.Concurrency, 0), Auto: c.Concurrency == policy.Auto, Max: c.Max, Shadow: c.Shadow}
	if holders := idle.CapacityStatus().Holders; len(holders) > 0 {
		s.Weight = holders[0].Weight
	}
	return s, err
}

// facts returns rows for a tenant's heading, and none if s is nil.
func (s *share) facts() [][]string {
	if s == nil {
		return nil
	}
	size := fmt.Sprint(s.Places, " places on each node")
	if s.Auto {
		size = "auto"
	}
	if s.Max > 0 {
		size += fmt.Sprint(", at most ", s.Max)
	}
	if s.Shadow {
		size += ", in shadow"
	}
	weight := fmt.Sprint(s.Weight)
	if s.Weight == 0 {
		weight = "none: this call takes no place"
	}
	return [][]string{{"Capacity", size}, {"Weight", weight}}
}
