package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/review"
)

// A share is a policy's capacity, and one tenant's weight in it.
type share struct {
	// Pool names the pool of the call's method, and Size is that pool's. With no method, they are the default pool's.
	Pool string `json:"pool,omitempty"`
	review.Size
	// Weight is zero if the call takes no place, as when it is exempt or blocked.
	Weight int64 `json:"weight,omitempty"`
	// Pools has the named pools, if no method was given.
	Pools []review.Pool `json:"pools,omitempty"`
}

func sizeLabel(s review.Size) string {
	if s == (review.Size{}) {
		return "none"
	}
	label := fmt.Sprint(s.Places, " places on each node")
	if s.Auto {
		label = "auto"
	}
	if s.Max > 0 {
		label += fmt.Sprint(", at most ", s.Max)
	}
	if s.Shadow {
		label += ", in shadow"
	}
	return label
}

// shareOf returns nil if there is no capacity.
func shareOf(ctx context.Context, limiter *tenantlimit.Limiter, call tenantlimit.Call) (*share, error) {
	found := review.ShareOf(limiter.Policies(), call.Tenant, call.Plan, call.Method)
	if len(found.Pools) == 0 {
		return nil, nil
	}
	s := &share{Pool: found.Pool.Name, Size: found.Pool.Size}
	for _, pool := range found.Pools {
		if call.Method == "" && pool.Name != "" {
			s.Pools = append(s.Pools, pool)
		}
	}
	// With no method, Usage would list every rule. No pattern covers a name without a slash.
	call.Method = cmp.Or(call.Method, "any")
	usage, err := limiter.Usage(ctx, call)
	neverFits := func(b tenantlimit.BudgetUsage) bool {
		rule, _, _ := strings.Cut(b.Rule, ":")
		charged := rule != "messages" && !b.Cap
		return charged && !b.Unlimited && !b.Shadow && b.Limit < cmp.Or(b.Reserve, usage.Cost)
	}
	if !slices.ContainsFunc(usage.Budgets, neverFits) {
		s.Weight = found.Weight
	}
	return s, err
}

// facts returns rows for a tenant's heading, and none if s is nil.
func (s *share) facts() (rows [][]string) {
	if s == nil {
		return nil
	}
	for _, pool := range s.Pools {
		rows = append(rows, []string{"Pool " + pool.Name, sizeLabel(pool.Size) + ", for " + strings.Join(pool.Methods, ", ")})
	}
	switch {
	case s.Pool != "":
		rows = append(rows, []string{"Pool " + s.Pool, sizeLabel(s.Size)})
	case len(s.Pools) > 0 || s.Size == review.Size{}:
		rows = append(rows, []string{"Capacity", sizeLabel(s.Size) + ", for calls that match no pool"})
	default:
		rows = append(rows, []string{"Capacity", sizeLabel(s.Size)})
	}
	weight := fmt.Sprint(s.Weight)
	if s.Weight == 0 {
		weight = "none: this call takes no place"
	}
	return append(rows, []string{"Weight", weight})
}
