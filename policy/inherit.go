package policy

import (
	"cmp"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

const maxConcurrency = 1_000_000_000

// A layer is a Policy with all that it inherits filled in.
type layer struct {
	// Settings has the parent's Main, Messages and Rules until the layer is built.
	compiled.Settings
	main, messages budget

	// rules holds only the rules that this layer mentions.
	rules map[string]*rule
	// parent holds the other rules.
	parent *layer

	// unknown is set if the layer stands in for a plan that does not exist.
	unknown bool
	profile *compiled.Profile
}

// A budget is a Budget with all that it inherits filled in.
type budget struct {
	Budget
	source compiled.Source
	// broken is set if the budget has a mistake that was already reported.
	broken bool
	// recorded is the period by which usage is recorded. Only a window or another period replaces it.
	recorded Period
}

// A resolver fills in what one part of a Config inherits.
type resolver struct {
	problems *problems
	source   compiled.Source
	// mayInherit names the rules that a call's plan may yet supply.
	mayInherit map[string]bool
}

// resolve is the one place where a Policy inherits, be it a plan, a tenant's entry
// or an override. The layer starts as a copy of its parent, so each key needs only
// a line that sets it.
func (r resolver) resolve(p *Policy, parent *layer, at *path) layer {
	if p.Budget.IsUnlimited() {
		parent = parent.withoutLimits()
	}
	l := *parent
	l.parent, l.profile = parent, nil
	l.main = r.budget(p.Budget, parent.main, at)
	if p.Messages != (Messages{}) {
		l.messages = r.budget(p.Messages.Budget, parent.messages, at.to("messages"))
	}
	l.rules = r.rules(p.Rules, parent, at)
	set(&l.RefuseMessages, p.Messages.Refuse)
	set(&l.Shadow, p.Shadow)
	l.Plan = cmp.Or(p.Plan, l.Plan)
	l.Calendar = r.calendar(p, l.Calendar, at)
	l.Weight = cmp.Or(p.Weight, l.Weight, 1)
	if p.Weight < 0 || p.Weight > maxWeight {
		r.problems.add(at.to("weight"), "%d is out of range: a weight runs from 1 to 1,000", p.Weight)
	}
	if limit := r.concurrency(p.Concurrency, l.Cap.Counter.Limit, at); p.Concurrency != 0 {
		l.Cap = newCap(compiled.Rule{Name: compiled.Concurrency}, limit, r.source)
	}
	return l
}

// withoutLimits returns what an unlimited layer inherits from l: a plan's name, a weight, a calendar and what is recorded.
func (l *layer) withoutLimits() *layer {
	kept := &layer{Settings: compiled.Settings{Plan: l.Plan, Weight: l.Weight, Calendar: l.Calendar}}
	kept.Rules = l.Rules.Dropped(l.main.recorded != "")
	kept.main.recorded = l.main.recorded
	if l.messages.recorded != "" {
		kept.messages = budget{Budget: Unlimited(), recorded: l.messages.recorded}
	}
	return kept
}

// concurrency returns the limit on calls in flight, or zero if there is none.
func (r resolver) concurrency(own, inherited int64, at *path) int64 {
	if own < NoCap || own > maxConcurrency {
		r.problems.add(at.to("concurrency"), "%d is out of range: a cap runs from 1 to 10^9", own)
	}
	return max(cmp.Or(own, inherited), 0)
}

// newCap returns r with a cap on calls in flight for its budget. With no limit, that is unlimited.
func newCap(r compiled.Rule, limit int64, source compiled.Source) compiled.Rule {
	if limit == 0 {
		return compiled.Rule{}
	}
	r.Budget, r.Cap = compiled.NewBudget(store.Counter{Name: r.Name, Limit: limit}, 0, source), true
	return r
}

func set(inherited, own *bool) {
	if own != nil {
		*inherited = *own
	}
}

func (r resolver) budget(own Budget, parent budget, at *path) budget {
	if own == (Budget{}) && parent != (budget{}) {
		return parent
	}
	sound := own.checkFields(r.problems, at)
	broken := parent.broken || sound != own
	// Inheriting from a budget that suits anything finds only further mistakes.
	if broken {
		parent.Budget = Per(max(sound.burst, 1), store.MaxWindow)
	}
	whole := sound.over(parent.Budget)
	merged := budget{Budget: whole, source: r.source, recorded: parent.recorded}
	merged.broken = !whole.checkWhole(r.problems, at) || broken
	if whole.has(hasSpan) {
		merged.recorded = whole.period
	}
	return merged
}

// build completes the layer's Settings, and returns them as calls read them.
func (l *layer) build() *compiled.Profile {
	rules := make([]*compiled.Rule, 0, len(l.rules))
	for _, r := range l.rules {
		if !r.budget.broken {
			rules = append(rules, r.build())
		}
	}
	l.Rules = compiled.NewRules(l.Rules, rules)
	l.Main = l.main.build(store.Counter{Name: compiled.Main}).Named(compiled.Main)
	if l.messages != (budget{}) {
		l.Messages = l.messages.build(store.Counter{Name: compiled.Messages}).Named(compiled.Messages)
	}
	l.profile = &compiled.Profile{Settings: l.Settings}
	return l.profile
}

// build completes c.
func (b budget) build(c store.Counter) compiled.Budget {
	built := compiled.Budget{Source: b.source}
	if !b.broken && b.has(hasLimit) {
		built = compiled.NewBudget(b.counter(c), b.burst, b.source)
	}
	built.Recorded, _ = compiled.Period(string(b.recorded))
	return built
}
