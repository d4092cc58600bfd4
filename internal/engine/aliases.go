package engine

import (
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// A call with aliases may run the handler of any of several methods, and nobody knows which. A rule that is
// split by method counts it under each. With any one counter, a caller could spend two budgets on one handler.

// withAliases returns c's route, or a copy that has steps for c's aliases too.
func (c *Call) withAliases(table *compiled.Table, route *compiled.Route) *compiled.Route {
	if c.Extras.find(aliasExtra, "") == nil {
		return route
	}
	methods := []string{c.Method}
	for at := c.Extras.more; at != nil; at = at.next {
		if at.kind == aliasExtra && !slices.Contains(methods, at.value) {
			methods = append(methods, at.value)
		}
	}
	copied := *route
	copied.Budgets = stepsForMethods(table, route.Profile, route.Budgets, methods)
	copied.Caps = stepsForMethods(table, route.Profile, route.Caps, methods)
	return &copied
}

// stepsForMethods repeats each step that is split by method, once for each of the methods that its rule matches.
// Only the first is recorded, since the call is served once.
func stepsForMethods(table *compiled.Table, profile *compiled.Profile, steps []compiled.Step, methods []string) []compiled.Step {
	var result []compiled.Step
	for _, step := range steps {
		var matched []string
		if step.Rule.Split == compiled.ByMethod {
			matched = matchedBy(step.Rule, table, profile, methods)
		}
		if len(matched) == 0 {
			result = append(result, step)
		}
		for _, method := range matched {
			step.Method = method
			result = append(result, step)
			step.Recorded = 0
		}
	}
	return result
}

// matchedBy returns those of the methods that meet a rule, or a rule's cap.
func matchedBy(rule *compiled.Rule, table *compiled.Table, profile *compiled.Profile, methods []string) (matched []string) {
	isRule := func(r *compiled.Rule) bool { return r == rule || r.OwnCap == rule }
	for _, method := range methods {
		if slices.ContainsFunc(profile.RulesFor(table.Methods.Find(method)), isRule) {
			matched = append(matched, method)
		}
	}
	return matched
}
