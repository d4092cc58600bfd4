package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/review"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// An explanation is what explain prints with --json.
type explanation struct {
	adminapi.Tenant
	Capacity *share `json:"capacity,omitempty"`
	// unlisted says that the policy file has no entry for the tenant.
	unlisted bool
}

// explain shows what governs a tenant, and nothing of what it has used.
func explain(in *invocation) error {
	plan := in.String("plan", "", "")
	// TENANTLIMIT_URL is not read, since it would change what the first argument means.
	in.StringVar(&in.base, "url", "", "")
	args, err := in.arguments("FILE", "TENANT", "[METHOD]")
	if err != nil {
		return err
	}
	call := tenantlimit.Call{Tenant: args[1], Method: args[2], Plan: *plan}
	if call.Method != "" && (!strings.HasPrefix(call.Method, "/") || strings.HasSuffix(call.Method, "*")) {
		return usageError("METHOD must be a full name, such as /shop.v1.Search/Query")
	}
	var e explanation
	if in.base != "" {
		e.Tenant, err = explainServer(in, call)
	} else {
		e, err = explainFile(in.ctx, args[0], call)
	}
	if err != nil {
		return err
	}
	e.UsageScope, e.StoreError, e.Recent, e.Places = "", "", nil, nil
	e.Handlers, e.Peaks = adminapi.Handlers{}, nil
	for i := range e.Budgets {
		e.Budgets[i].Usage = nil
	}
	show(in, e, func() {
		in.printTenant(e.Tenant, append(calendarFacts(e.Tenant), e.Capacity.facts()...)...)
		if e.unlisted {
			in.printf("\nThe file does not list this tenant.\n")
		}
	})
	return nil
}

// calendarFacts returns rows for a tenant's heading, and none if it has no period, zone or anchor.
func calendarFacts(t adminapi.Tenant) [][]string {
	hasPeriod := slices.ContainsFunc(t.Budgets, func(b adminapi.Budget) bool { return b.Period != "" })
	if !hasPeriod && t.Zone == "" && t.Anchor == "" {
		return nil
	}
	return [][]string{
		{"Zone", cmp.Or(t.Zone, "UTC")},
		{"Anchor", cmp.Or(t.Anchor, "none: periods begin on Monday, the 1st and January 1")},
	}
}

// explainServer shows no capacity, because a server tells a tenant's weight only
// while the tenant holds a place.
func explainServer(in *invocation, call tenantlimit.Call) (adminapi.Tenant, error) {
	in.setTenant(call.Tenant)
	in.query.Set("plan", call.Plan)
	if call.Method != "" {
		in.query.Set("method", call.Method)
	}
	return fetch[adminapi.Tenant](in, http.MethodGet, "tenant")
}

func explainFile(ctx context.Context, path string, call tenantlimit.Call) (e explanation, err error) {
	c, err := policyfile.Load(path)
	if err != nil {
		return e, err
	}
	if _, known := c.Plans[call.Plan]; call.Plan != "" && !known {
		plans := text.Choices(slices.Sorted(maps.Keys(c.Plans)))
		return e, fmt.Errorf("%s has no plan %q: it has %s", path, call.Plan, cmp.Or(plans, "none"))
	}

	// A real limiter answers, so that this cannot differ from what a server does.
	policies, err := policy.NewSet(c)
	if err != nil {
		return e, err
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		return e, err
	}
	defer limiter.Close()
	usage, err := limiter.Usage(ctx, call)
	if err != nil {
		return e, err
	}
	_, listed := c.Tenants[call.Tenant]
	e = explanation{Tenant: adminapi.TenantOf(call, usage), unlisted: !listed && call.Tenant != ""}
	e.Zone, e.Anchor = review.CalendarOf(policies, call.Tenant, call.Plan)
	e.Capacity, err = shareOf(ctx, limiter, call)
	return e, err
}
