package compiled

import (
	"maps"
	"slices"
)

// RuleNames returns the names of the rules that any tenant or plan has, sorted.
func (t *Table) RuleNames() []string { return ruleNames(t.profiles()) }

// profiles returns those of the default, anonymous, and every plan and tenant.
func (t *Table) profiles() []*Profile {
	profiles := []*Profile{t.Default, t.Anonymous}
	profiles = slices.AppendSeq(profiles, maps.Values(t.Plans))
	profiles = slices.AppendSeq(profiles, maps.Values(t.Tenants))
	if t.Entries != nil {
		for _, p := range t.Entries.All() {
			profiles = append(profiles, p)
		}
	}
	return profiles
}

// HasBudget reports whether a decision could name this rule, burst or cap.
func (t *Table) HasBudget(name string) bool {
	if name == Concurrency {
		return true
	}
	return slices.ContainsFunc(append(t.RuleNames(), Main, Messages), func(rule string) bool { return IsPartOf(name, rule) })
}

// MayShadow reports whether a rule, burst or cap of this name may be in shadow for anyone. The name "" means any.
// A layer in shadow counts for every name, since a tenant's own rules can lie on top of any plan.
func (t *Table) MayShadow(name string) bool {
	inShadow := func(r *Rule) bool { return r.Shadow && (name == "" || IsPartOf(name, r.Name)) }
	return slices.ContainsFunc(t.profiles(), func(p *Profile) bool { return p.Shadow || p.Rules.containsFunc(inShadow) })
}

// IsPartOf reports whether a budget is a rule's own, its burst or its cap.
func IsPartOf(budget, rule string) bool {
	return budget == rule || budget == BurstName(rule) || budget == rule+":"+Concurrency
}

// RuleNamesOf returns the names of the rules that a tenant has, on any plan that its calls can name, sorted.
func (t *Table) RuleNamesOf(tenant string) []string {
	own, _ := t.Profile(tenant, "")
	profiles := []*Profile{own}
	for plan := range t.Plans {
		p, _ := t.Profile(tenant, plan)
		profiles = append(profiles, p)
	}
	return ruleNames(profiles)
}

func ruleNames(profiles []*Profile) []string {
	names := map[string]bool{}
	// Most tenants share the rules of their plan.
	seen := map[*Rules]bool{}
	for _, p := range profiles {
		if seen[p.Rules] {
			continue
		}
		seen[p.Rules] = true
		for _, r := range p.Rules.All() {
			names[r.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}
