package admin

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/policy"
)

// This file refuses names that the policy lacks. An answer about a misspelt name would look like a true one.

// checkPlan takes "" for no plan.
func (h *Handler) checkPlan(plan string) *failure {
	plans := h.engine.Policy().Plans
	switch {
	case plan == "" || plans[plan] != nil:
		return nil
	case len(plans) == 0:
		return badField("plan", fmt.Sprintf("%.80q is unknown: the policy has no plans", plan))
	}
	return badField("plan", fmt.Sprintf("%.80q is unknown: the plans are %s", plan, text.Choices(slices.Sorted(maps.Keys(plans)))))
}

// checkShadowRule also accepts a rule that has left the policy, while the list has entries for it.
func (h *Handler) checkShadowRule(rule string, entries []activity.ShadowEntry) *failure {
	if slices.ContainsFunc(entries, func(e activity.ShadowEntry) bool { return e.IsUnder(rule) }) {
		return nil
	}
	table := h.engine.Policy()
	if rule == decision.CapacityRule || table.HasBudget(rule) {
		return nil
	}
	rules := append([]string{adminapi.MainRule}, table.RuleNames()...)
	return badField("rule", fmt.Sprintf("%.80q is unknown: the rules are %s", rule, text.Choices(rules)))
}

// checkRuleAndKey refuses a rule or a key's name that o's tenant could have no override of.
func (h *Handler) checkRuleAndKey(o policy.Override) *failure {
	// Any rule can be blocked, so only the names can be at fault.
	o.Budget = policy.Budget{}.WithLimit(0)
	o.Reason = "a check of the names"
	o.Until = time.Now().Add(time.Hour)
	mistake, ok := errors.AsType[*policy.FieldError](h.limiter.Policies().CheckOverride(o))
	if !ok {
		return nil
	}
	if field := strings.Join(mistake.Path, "."); field == "rule" || field == keyParameter {
		return badField(field, mistake.Reason)
	}
	return nil
}
