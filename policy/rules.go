package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

var (
	ruleName      = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,62}$`)
	reservedNames = []string{compiled.Main, compiled.Burst, compiled.Concurrency, compiled.Messages, "default"}
	splits        = map[Split]compiled.Split{"": compiled.Whole, ByTenant: compiled.Whole, ByMethod: compiled.ByMethod, ByAddress: compiled.ByAddress}
)

// checkRules checks what rules say apart from their budgets, and gives their
// patterns ids.
func (c *compiler) checkRules(rules []Rule, of *path) {
	seen := map[string]bool{}
	for i, r := range rules {
		at := of.to("rules").to(strconv.Itoa(i))
		switch {
		case r.Name == "":
			c.problems.add(at.to("name"), "is missing: every rule needs one")
		case !ruleName.MatchString(r.Name):
			c.problems.add(at.to("name"), "%.80q is not a rule name: use up to 63 letters, digits, dots, dashes and underscores", r.Name)
		case slices.Contains(reservedNames, r.Name):
			c.problems.add(at.to("name"), "%q is reserved, as are all of %s", r.Name, strings.Join(reservedNames, ", "))
		case seen[r.Name]:
			c.problems.add(at.to("name"), "%q is repeated: each rule in a list needs its own name", r.Name)
		}
		seen[r.Name] = true
		if _, known := splits[r.Per]; !known {
			c.problems.add(at.to("per"), "%.40q is unknown: use tenant, method or address", r.Per)
		}
		for j, pattern := range r.Methods {
			if checkPattern(&c.problems, at.to("methods").to(strconv.Itoa(j)), pattern) && c.ids[compiled.Key(pattern)] == 0 {
				c.ids[compiled.Key(pattern)] = compiled.PatternID(len(c.ids) + 1)
			}
		}
	}
}

// A rule is a Rule with all that it inherits filled in.
type rule struct {
	budget  budget
	methods []string
	per     Split
	source  compiled.Source

	standalone, shadow, disabled bool
}

func (l *layer) rule(name string) (_ rule, found bool) {
	for ; l != nil; l = l.parent {
		if l.unknown {
			return rule{budget: budget{broken: true}}, true
		}
		if r := l.rules[name]; r != nil {
			return *r, true
		}
	}
	return rule{}, false
}

func (r resolver) rules(own []Rule, parent *layer, of *path) map[string]*rule {
	if len(own) == 0 {
		return nil
	}
	rules := make(map[string]*rule, len(own))
	for i := range own {
		rules[own[i].Name] = r.rule(&own[i], parent, of.to("rules").to(strconv.Itoa(i)))
	}
	return rules
}

func (r resolver) rule(own *Rule, parent *layer, at *path) *rule {
	merged, inherited := parent.rule(own.Name)
	merged.source, merged.per = r.source, cmp.Or(own.Per, merged.per)
	if len(own.Methods) > 0 {
		merged.methods = slices.Clone(own.Methods)
	}
	set(&merged.standalone, own.Standalone)
	set(&merged.shadow, own.Shadow)
	set(&merged.disabled, own.Disabled)

	switch {
	case !inherited && r.mayInherit[own.Name] && own.Budget.Validate() != nil:
		// The budget is incomplete until a call names a plan that has the rule.
		merged.budget.broken = true
	case !inherited && merged.disabled && own.Budget == Budget{}:
		if own.Name != "" {
			r.problems.add(at.to("name"), "%.80q disables nothing: no inherited rule has that name", own.Name)
		}
		merged.budget.broken = true
	}
	merged.budget = r.budget(own.Budget, merged.budget, at)
	return &merged
}

func (r *rule) build(name string) *compiled.Rule {
	split := splits[r.per]
	b := r.budget.build(store.Counter{Name: name, Shadow: r.shadow, Untrusted: split != compiled.Whole})
	b.Source = r.source
	return &compiled.Rule{Budget: b, Name: name, Methods: r.methods, Split: split, Standalone: r.standalone, Shadow: r.shadow, Disabled: r.disabled}
}
