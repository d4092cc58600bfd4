package policy

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// compareOverrides puts each override after any that it lies on top of, and this node's just before the shared one that it hides.
func compareOverrides(a, b Override) int {
	return cmp.Or(compareSubjects(a, b), falseFirst(!a.ThisNode, !b.ThisNode))
}

// compareSubjects returns 0 for overrides of the same budget or cap.
func compareSubjects(a, b Override) int {
	return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Rule, b.Rule), falseFirst(a.isCap(), b.isCap()), cmp.Compare(a.Key, b.Key))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

// overlay returns base with one tenant's overrides on top. One whose rule has gone does nothing.
// Overrides of keys are looked up as calls need them, so their number adds nothing to the work.
func overlay(base *compiled.Profile, own *tenantOverrides) *compiled.Profile {
	sorted, rulesWithKeys := own.snapshot()
	p := &compiled.Profile{Settings: base.Settings}
	changed := map[string]*compiled.Rule{}
	for i, o := range sorted {
		hidden := i > 0 && compareSubjects(sorted[i-1], o) == 0
		switch original := base.Rules.Find(o.Rule); {
		case hidden:
		case o.Rule == "" && o.isCap():
			o.capTenant(p, base)
		case o.Rule == "":
			o.applyToMain(p)
		case original != nil:
			if changed[o.Rule] == nil {
				changed[o.Rule] = copyRule(p, original)
			}
			o.applyToRule(changed[o.Rule], original)
		}
	}
	for _, name := range rulesWithKeys {
		original := base.Rules.Find(name)
		if original == nil {
			continue
		}
		if changed[name] == nil {
			changed[name] = copyRule(p, original)
		}
		changed[name].ForPart = keyRules(own, *changed[name], original)
	}
	p.Rules = compiled.NewRules(p.Rules, slices.Collect(maps.Values(changed)))
	return p
}

// capTenant gives p the cap. It has the same name as the policy's, so it takes over that one's count of calls in flight.
func (o Override) capTenant(p, base *compiled.Profile) {
	p.Cap = newCap(compiled.Rule{Name: compiled.Concurrency}, o.Concurrency, compiled.FromOverride)
	raises := base.Cap.Limited() && o.Concurrency >= base.Cap.Counter.Limit
	p.CapCoversAll = !raises
}

func (o Override) applyToMain(p *compiled.Profile) {
	p.Main.Budget = o.over(&p.Main)
	if !o.Budget.IsUnlimited() {
		return
	}
	var counted []*compiled.Rule
	for _, r := range p.Rules.All() {
		// A standalone rule goes on keeping its calls out of the main budget's count.
		if lifted := lift(*r); lifted.Lifted || lifted.Recorded != 0 || r.Standalone && p.Main.Recorded != 0 {
			counted = append(counted, lifted)
		}
	}
	p.Settings = compiled.Settings{Plan: p.Plan, Weight: p.Weight, Calendar: p.Calendar, Main: p.Main, Messages: *lift(p.Messages), Rules: compiled.NewRules(nil, counted)}
}

func lift(r compiled.Rule) *compiled.Rule {
	r.Budget, r.OwnCap = r.Lift(), nil
	return &r
}

// copyRule returns a copy of a rule as it is in p, where an override of the main budget may have lifted or blocked it.
func copyRule(p *compiled.Profile, original *compiled.Rule) *compiled.Rule {
	r := new(*cmp.Or(p.Rules.Find(original.Name), lift(*original)))
	r.Standalone = r.Standalone && !p.Blocked(original)
	return r
}

// keyRules returns the ForPart of whole, which is original with the overrides that name no key.
func keyRules(own *tenantOverrides, whole compiled.Rule, original *compiled.Rule) func([]byte) *compiled.Rule {
	var made sync.Map // It holds the rule for each override that a call has met.
	return func(part []byte) *compiled.Rule {
		active := own.ofKey(whole.Name, part)
		if active == nil {
			return nil
		}
		if r, found := made.Load(active); found {
			return r.(*compiled.Rule)
		}
		r := new(whole)
		active.applyToRule(r, original)
		// An operator chose this key, so it has its own counter however many others there are.
		r.Counter.Untrusted = false
		if r.Beneath != nil {
			r.Beneath = new(*r.Beneath)
			r.Beneath.Untrusted = false
		}
		made.Store(active, r)
		return r
	}
}

// applyToRule puts o on top of r, which is a copy of original.
func (o Override) applyToRule(r, original *compiled.Rule) {
	if o.isCap() {
		r.OwnCap = newRuleCap(original, o.Concurrency, compiled.FromOverride)
		r.CapAdded = original.OwnCap == nil
		return
	}
	if !r.Limited() || r.Lifted {
		r.Budget = original.Budget
	}
	r.Budget = o.over(r)
	// A block is enforced even on a rule in shadow. That does not let the rule stand in for the main budget.
	r.Shadow = original.Shadow
	if r.Shadow && r.Blocks() && r.Source == compiled.FromOverride {
		r.Shadow = false
		r.Standalone = false
	}
	r.Reserve = min(r.Reserve, cmp.Or(r.Counter.Limit, store.MaxLimit))
}

// over returns base's budget with o on top. base may have changed since o was
// checked, so that there is nothing to inherit: a limit is then for a minute, and a
// window alone does nothing. A limit too high to count exactly slides instead. A window
// that meets a period takes the place of its burst, so that the period goes on counting.
func (o Override) over(base *compiled.Rule) compiled.Budget {
	c := base.Counter
	switch {
	case o.Budget.IsUnlimited():
		return base.Lift()
	case !o.Budget.has(hasLimit) && c.Limit == 0:
		return base.Budget
	case o.Budget.blocks() && c.Period != 0:
		o.Budget = Budget{}.WithLimit(0)
	}
	inherited := Per(c.Limit, cmp.Or(c.Window, time.Minute))
	if c.Period != 0 {
		inherited = PerPeriod(c.Limit, Period(compiled.Periods[c.Period]))
	} else if c.Algorithm != store.Exact || o.Budget.limit <= store.MaxExactLimit {
		inherited.algorithm = Algorithm(compiled.Algorithms[c.Algorithm])
	}
	merged := resolver{problems: new(problems), source: compiled.FromOverride}.budget(o.Budget, budget{Budget: inherited}, nil)
	built := merged.build(store.Counter{Name: base.Name, Untrusted: base.Split != compiled.Whole, Reserve: base.Unit != ""})
	built.Recorded = base.Recorded
	if c.Period != 0 && built.Counter.Period == 0 {
		built.Counter.Name, c.Limit = compiled.BurstName(base.Name), cmp.Or(c.Limit, store.MaxLimit)
		built.Counter, built.Burst = c, new(built.Counter)
	}
	if own := base.PolicyCounter(); own.Period == 0 && !built.Blocks() && built.Counter.Window < own.Window {
		built.Beneath = new(compiled.WithoutLimit(own))
	}
	return built
}
