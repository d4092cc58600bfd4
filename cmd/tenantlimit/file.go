package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// A verdict is what check prints with --json.
type verdict struct {
	Valid    bool     `json:"valid"`
	Mistakes []string `json:"mistakes"`
	Warnings []string `json:"warnings"`
}

func check(in *invocation) error {
	args, err := in.arguments("FILE")
	if err != nil {
		return err
	}
	c, warnings, err := policyfile.Check(args[0])
	v := verdict{Valid: err == nil, Mistakes: []string{}, Warnings: append([]string{}, warnings...)}
	if err != nil {
		v.Mistakes = strings.Split(err.Error(), "\n")
	}
	show(in, v, func() {
		for _, line := range slices.Concat(v.Mistakes, v.Warnings) {
			fmt.Fprintln(in.stderr, escapeControls(line))
		}
		if v.Valid {
			in.printf("%s is valid (plans: %d, tenants: %d)\n", args[0], len(c.Plans), len(c.Tenants))
		}
	})
	if !v.Valid {
		return errReported
	}
	return nil
}

// An explanation is what explain prints with --json.
type explanation struct {
	adminapi.Tenant
	Capacity *share `json:"capacity,omitempty"`
}

func explain(in *invocation) error {
	plan := in.String("plan", "", "")
	args, err := in.arguments("FILE", "TENANT", "[METHOD]")
	if err != nil {
		return err
	}
	call := tenantlimit.Call{Tenant: args[1], Method: args[2], Plan: *plan}
	if call.Method != "" && (!strings.HasPrefix(call.Method, "/") || strings.HasSuffix(call.Method, "*")) {
		return usageError("METHOD must be a full name, such as /shop.v1.Search/Query")
	}
	c, err := policyfile.Load(args[0])
	if err != nil {
		return err
	}
	if _, known := c.Plans[call.Plan]; call.Plan != "" && !known {
		return fmt.Errorf("%s has no plan %q", args[0], call.Plan)
	}

	// A real limiter answers, so that this cannot differ from what a server does.
	policies, err := policy.NewSet(c)
	if err != nil {
		return err
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		return err
	}
	defer limiter.Close()
	usage, err := limiter.Usage(in.ctx, call)
	if err != nil {
		return err
	}
	t := adminapi.TenantOf(call, usage)
	for i := range t.Budgets {
		t.Budgets[i].Usage = nil
	}
	e := explanation{Tenant: t}
	e.Capacity, err = shareOf(in.ctx, limiter, c.Capacity, call)
	if err != nil {
		return err
	}
	show(in, e, func() {
		in.printTenant(t, e.Capacity.facts()...)
		if _, listed := c.Tenants[call.Tenant]; !listed && call.Tenant != "" {
			in.printf("\nThe file does not list this tenant.\n")
		}
	})
	return nil
}
