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
	splits        = map[Split]compiled.Split{"": compiled.Whole, ByTenant: compiled.Whole, ByMethod: compiled.ByMethod, ByAddress: compiled.ByAddress, ByKey: compiled.ByKey}
)

// nameAdvice says what ruleName matches.
const nameAdvice = "use up to 63 ASCII letters, digits, dots, dashes and underscores, starting with a letter or digit"

// checkRules checks what rules say apart from their budgets.
func checkRules(ps *problems, rules []Rule, of *path) {
	seen := map[string]bool{}
	for i, r := range rules {
		at := of.to("rules").to(strconv.Itoa(i))
		switch {
		case r.Name == "":
			ps.add(at.to("name"), "is missing: every rule needs one")
		case !ruleName.MatchString(r.Name):
			ps.add(at.to("name"), "%.80q is not a rule name: "+nameAdvice, r.Name)
		case slices.Contains(reservedNames, r.Name):
			ps.add(at.to("name"), "%q is reserved, as are all of %s", r.Name, strings.Join(reservedNames, ", "))
		case seen[r.Name]:
			ps.add(at.to("name"), "%q is repeated: each rule in a list needs its own name", r.Name)
		}
		seen[r.Name] = true
		if _, known := splits[r.Per]; !known {
			ps.add(at.to("per"), "%.40q is unknown: use tenant, method, address or key", r.Per)
		}
		checkName(ps, at, "key", r.Key)
		checkName(ps, at, "unit", r.Unit)
		for j, pattern := range r.Methods {
			checkPattern(ps, at.to("methods").to(strconv.Itoa(j)), pattern)
		}
	}
}

func checkName(ps *problems, of *path, field, name string) {
	if name != "" && !ruleName.MatchString(name) {
		ps.add(of.to(field), "%.80q is not a %s name: "+nameAdvice, name, field)
	}
}

// A rule is a Rule with all that it inherits filled in.
type rule struct {
	compiled.Rule
	budget      budget
	concurrency int64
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
	merged.Name, merged.Source = own.Name, r.source
	if len(own.Methods) > 0 {
		merged.Methods = slices.Clone(own.Methods)
	}
	if own.Per != "" {
		merged.Split = splits[own.Per]
	}
	if own.Per != "" && own.Per != ByKey {
		merged.Key = ""
	}
	merged.Key = cmp.Or(own.Key, merged.Key)
	merged.Unit = cmp.Or(own.Unit, merged.Unit)
	merged.Reserve = cmp.Or(own.Reserve, merged.Reserve)
	merged.concurrency = r.concurrency(own.Concurrency, merged.concurrency, at)
	set(&merged.Fleet, own.Fleet)
	set(&merged.Standalone, own.Standalone)
	set(&merged.Shadow, own.Shadow)
	set(&merged.Disabled, own.Disabled)

	switch {
	case !inherited && own.Budget == Budget{} && own.Concurrency != 0 && own.Concurrency != NoCap:
		merged.budget.Budget = Unlimited()
	case !inherited && r.mayInherit[own.Name] && own.Budget.Validate() != nil:
		// The budget is incomplete until a call names a plan that has the rule.
		merged.budget.broken = true
	case !inherited && merged.Disabled && own.Budget == Budget{}:
		if own.Name != "" {
			r.problems.add(at.to("name"), "%.80q disables nothing: no inherited rule has that name", own.Name)
		}
		merged.budget.broken = true
	}
	merged.budget = r.budget(own.Budget, merged.budget, at)
	r.checkMerged(own, &merged, at)
	return &merged
}

// checkMerged checks a rule's key and reserve against what it inherits. A mistake
// that is wholly inherited has been reported where it was made.
func (r resolver) checkMerged(own *Rule, merged *rule, at *path) {
	switch {
	case own.Reserve < 0 || own.Reserve > store.MaxLimit:
		r.problems.add(at.to("reserve"), "%d is out of range: a reserve runs from 1 to the limit", own.Reserve)
	case merged.budget.broken:
		return
	case own.Reserve != 0 && merged.Unit == "":
		r.problems.add(at.to("reserve"), "is only for a rule with a unit")
	case (own.Reserve != 0 || own.Budget != Budget{}) && merged.Reserve > merged.mostReserve():
		r.problems.add(at.to("reserve"), "%d is above the rule's limit or burst of %d, so no call could pass", merged.Reserve, merged.mostReserve())
	}
	if own.Fleet != nil && merged.Fleet && merged.concurrency == 0 && !r.mayInherit[own.Name] {
		r.problems.add(at.to("fleet"), "is only for a rule with a concurrency")
	}
	switch {
	case own.Per == ByKey && merged.Key == "":
		r.problems.add(at.to("per"), `is key, but the rule names none: add one, as in "key: user"`)
	case own.Key != "" && merged.Split != compiled.ByKey:
		r.problems.add(at.to("key"), `is only for a rule with "per: key"`)
	}
}

// mostReserve returns the largest reserve that the rule's budget could admit. One
// that blocks, or is unlimited, suits any.
func (r *rule) mostReserve() int64 { return cmp.Or(r.budget.burst, r.budget.limit, store.MaxLimit) }

// build returns r as calls read it.
func (r *rule) build() *compiled.Rule {
	built := r.Rule
	built.Budget = r.budget.build(store.Counter{Name: r.Name, Untrusted: r.Split != compiled.Whole, Reserve: r.Unit != ""})
	built.Source = r.Source
	// A tenant's entry may lie on a plan that it was not checked against.
	built.Reserve = min(max(r.Reserve, 1), r.mostReserve())
	if r.concurrency > 0 {
		built.OwnCap = newRuleCap(&built, r.concurrency, r.Source)
	}
	return &built
}

// newRuleCap returns a cap on the calls that match r.
func newRuleCap(r *compiled.Rule, limit int64, source compiled.Source) *compiled.Rule {
	split := compiled.Rule{Name: r.Name, Methods: r.Methods, Split: r.Split, Key: r.Key, Fleet: r.Fleet, Shadow: r.Shadow}
	ruleCap := newCap(split, limit, source)
	if c := &ruleCap.Counter; r.Fleet {
		c.Kind = store.InFlight
		c.Window = store.LeaseTime
		c.Untrusted = r.Split != compiled.Whole
	}
	// An override, a reload or another plan may give the rule a limit, whose counter has the rule's name.
	ruleCap.Counter.Name += ":" + compiled.Concurrency
	return &ruleCap
}
