package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// compareOverrides puts each override after any that it lies on top of.
func compareOverrides(a, b Override) int {
	return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Key, b.Key))
}

// overlay returns base with one tenant's sorted overrides on top. One whose rule has gone does nothing.
func overlay(base *compiled.Profile, sorted []Override) *compiled.Profile {
	p := &compiled.Profile{Settings: base.Settings}
	changed := map[string]*compiled.Rule{}
	for _, o := range sorted {
		if o.Rule == "" {
			o.applyToMain(p)
		} else if original := base.Rules.Find(o.Rule); original != nil {
			changed[o.Rule] = o.applyToRule(p, original, changed[o.Rule])
		}
	}
	p.Rules = compiled.NewRules(p.Rules, slices.Collect(maps.Values(changed)))
	return p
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

// applyToRule returns a copy of one of p's rules with o on top. It goes on with r, if that is such a copy already.
func (o Override) applyToRule(p *compiled.Profile, original, r *compiled.Rule) *compiled.Rule {
	if r == nil {
		r = new(*cmp.Or(p.Rules.Find(o.Rule), lift(*original)))
		r.Standalone, r.ByPart = r.Standalone && !p.Blocked(original), map[string]*compiled.Rule{}
	}
	name, value, _ := strings.Cut(o.Key, "=")
	changed := r
	if o.Key != "" {
		changed = new(*r)
		r.ByPart[compiled.KeyPart(name, value)] = changed
	}
	if !changed.Limited() || changed.Lifted {
		changed.Budget = original.Budget
	}
	changed.Budget = o.over(changed)
	if o.Key != "" {
		// An operator chose this key, so it has its own counter however many others there are.
		changed.Counter.Untrusted = false
	}
	changed.Reserve = min(changed.Reserve, cmp.Or(changed.Counter.Limit, store.MaxLimit))
	return r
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
	return built
}
