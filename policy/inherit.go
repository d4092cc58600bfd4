package policy

import (
	"cmp"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

const maxConcurrency = 1_000_000_000

// A layer is a Policy with all that it inherits filled in.
type layer struct {
	main, messages budget
	refuse, shadow bool
	weight         int64

	maxInFlight       int64
	maxInFlightSource compiled.Source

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
}

// A resolver fills in what one part of a Config inherits.
type resolver struct {
	problems *problems
	source   compiled.Source
	// mayInherit names the rules that a call's plan may yet supply.
	mayInherit map[string]bool
}

func (r resolver) resolve(p *Policy, parent *layer, at *path) layer {
	if p.Budget.IsUnlimited() {
		// A weight is no limit, so it is not dropped with the rest.
		parent = &layer{weight: parent.weight}
	}
	l := *parent
	l.parent, l.profile = parent, nil
	l.main = r.budget(p.Budget, parent.main, at)
	if p.Messages != (Messages{}) {
		l.messages = r.budget(p.Messages.Budget, parent.messages, at.to("messages"))
	}
	l.rules = r.rules(p.Rules, parent, at)
	set(&l.refuse, p.Messages.Refuse)
	set(&l.shadow, p.Shadow)
	l.weight = cmp.Or(p.Weight, l.weight)
	if p.Weight < 0 || p.Weight > maxWeight {
		r.problems.add(at.to("weight"), "%d is out of range: a weight runs from 1 to 1,000", p.Weight)
	}
	if p.Concurrency != 0 {
		l.maxInFlight, l.maxInFlightSource = max(p.Concurrency, 0), r.source
	}
	if p.Concurrency < NoCap || p.Concurrency > maxConcurrency {
		r.problems.add(at.to("concurrency"), "%d is out of range: a cap runs from 1 to 10^9", p.Concurrency)
	}
	return l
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
	return budget{whole, r.source, !whole.checkWhole(r.problems, at) || broken}
}

// build returns the layer as calls read it.
func (l *layer) build(ids map[string]compiled.PatternID) *compiled.Profile {
	var inherited *compiled.Rules
	if l.parent.profile != nil {
		inherited = l.parent.profile.Rules
	}
	rules := make([]*compiled.Rule, 0, len(l.rules))
	for name, r := range l.rules {
		if !r.budget.broken {
			rules = append(rules, r.build(name))
		}
	}
	return &compiled.Profile{Settings: compiled.Settings{
		Main:           l.main.build(store.Counter{Name: compiled.Main}).Named(compiled.Main),
		Messages:       l.messages.build(store.Counter{Name: compiled.Messages}).Named(compiled.Messages),
		Cap:            l.buildCap(),
		Rules:          compiled.NewRules(inherited, rules, ids),
		RefuseMessages: l.refuse,
		Shadow:         l.shadow,
		Weight:         max(l.weight, 1),
	}}
}

func (l *layer) buildCap() compiled.Rule {
	if l.maxInFlight == 0 {
		return compiled.Rule{}
	}
	b := compiled.NewBudget(store.Counter{Name: compiled.Concurrency, Limit: l.maxInFlight}, 0, l.maxInFlightSource)
	return compiled.Rule{Name: compiled.Concurrency, Budget: b, Cap: true}
}

// build completes c.
func (b budget) build(c store.Counter) compiled.Budget {
	if b.broken || !b.has(hasLimit) {
		return compiled.Budget{Source: b.source}
	}
	c.Limit, c.Window = b.limit, b.window
	c.Algorithm, _ = compiled.Algorithm(string(b.algorithm))
	return compiled.NewBudget(c, b.burst, b.source)
}
