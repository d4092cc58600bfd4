package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/policy"
)

// This file warns of a limit of 0 that blocks nothing, because shadow is set somewhere else in the file.

// A parent is the layer that another inherits from.
type parent struct {
	*compiled.Profile
	// shadowPlan is a plan in shadow that calls may name in place of Profile, or "".
	shadowPlan string
}

// parentOfTenant takes any plan that is in shadow, or "" if none is.
func parentOfTenant(table *compiled.Table, p policy.Policy, shadowPlan string) parent {
	if p.Plan != "" {
		return parent{Profile: table.Plans[p.Plan]}
	}
	return parent{table.Default, shadowPlan}
}

// firstShadowPlan returns the first by name of the plans that are in shadow, or "".
func firstShadowPlan(table *compiled.Table) (first string) {
	for name, plan := range table.Plans {
		if plan.Shadow {
			first = min(cmp.Or(first, name), name)
		}
	}
	return first
}

func (d *decoder) warnOfShadowedBlocks(p policy.Policy, from parent, path []string) {
	// An unlimited layer inherits neither shadow nor rules.
	if p.Budget.IsUnlimited() {
		return
	}
	warn := func(cause string, key ...string) { d.warn(cause, slices.Concat(path, key)...) }
	if blocks(p.Budget) {
		warn(doubtAboutBlock(p, from, path), "limit")
	}
	if blocks(p.Messages.Budget) {
		warn(doubtAboutBlock(p, from, path), "messages", "limit")
	}
	for i, rule := range p.Rules {
		if !blocks(rule.Budget) || isTrue(rule.Shadow) || isTrue(rule.Disabled) {
			continue
		}
		if inherited := from.Rules.Find(rule.Name); rule.Shadow == nil && inherited != nil && inherited.Shadow {
			warn(`blocks nothing, because the rule inherits shadow: add "shadow: false" to the rule`, "rules", strconv.Itoa(i), "limit")
		}
		warn(doubtAboutBlock(p, from, path), "rules", strconv.Itoa(i), "limit")
	}
}

// doubtAboutBlock says why a limit of 0 in the layer at path is not enforced, or returns "".
func doubtAboutBlock(p policy.Policy, from parent, path []string) string {
	cure := fmt.Sprintf(`add "shadow: false" to %.80q`, path[len(path)-1])
	switch {
	case p.Shadow != nil:
		return ""
	case from.Shadow:
		return "blocks nothing, because shadow is inherited: " + cure
	case from.shadowPlan != "":
		return fmt.Sprintf("does not block calls that name the plan %.80q, which is in shadow: %s", from.shadowPlan, cure)
	}
	return ""
}

func blocks(b policy.Budget) bool {
	limit, ok := b.Limit()
	return ok && limit == 0
}

func isTrue(flag *bool) bool { return flag != nil && *flag }
