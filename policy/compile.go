package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A compiler checks a Config and resolves it into the form that calls read. It
// goes on past mistakes, so as to report them all. Once its table is in force it
// is only read.
type compiler struct {
	defaults *layer
	plans    map[string]*layer
	// inAPlan holds the names of the plans' rules, and units the units of any rule.
	inAPlan, units map[string]bool

	// methods is the Config with only what it says about methods.
	methods Config
	// ids is keyed by pattern. A class keeps its number when the index of
	// methods is made again, since profiles cache their counters by it.
	ids map[string]compiled.PatternID

	// checkOnly is set if the table is not wanted, so tenants need not be built.
	checkOnly bool
}

func compile(config Config, checkOnly bool) (*compiler, *compiled.Table, error) {
	c := &compiler{
		plans: map[string]*layer{}, inAPlan: map[string]bool{}, units: map[string]bool{},
		ids: map[string]compiled.PatternID{}, checkOnly: checkOnly,
		methods: Config{
			Costs: maps.Clone(config.Costs), Exempt: slices.Clone(config.Exempt),
			Capacity: Capacity{Streams: slices.Clone(config.Capacity.Streams), Except: slices.Clone(config.Capacity.Except)},
		},
	}
	t := &compiled.Table{Plans: make(map[string]*compiled.Profile, len(config.Plans))}
	if !checkOnly {
		t.Tenants = make(map[string]*compiled.Profile, len(config.Tenants))
	}
	ps := new(problems)
	var root *path

	c.defaults = c.layer(ps, config.Default, new(layer), compiled.FromDefault, root.to("default"))
	t.Default = c.defaults.profile

	if config.Default.Budget == Unlimited() && config.Anonymous.Budget == (Budget{}) {
		ps.add(root.to("anonymous"), "needs a limit and window of its own, or unlimited, because default is unlimited")
	}
	t.Anonymous = c.layer(ps, config.Anonymous, c.defaults, compiled.FromAnonymous, root.to("anonymous")).profile

	for name, p := range config.Plans {
		at := root.to("plans").to(name)
		if name == "" {
			ps.add(at, "a plan's name cannot be empty")
		}
		c.plans[name] = c.layer(ps, p, c.defaults, compiled.FromPlan, at)
		t.Plans[name] = c.plans[name].profile
		t.Plans[name].Plan = name
		for _, r := range p.Rules {
			c.inAPlan[r.Name] = true
		}
	}
	for id, p := range config.Tenants {
		profile := c.tenant(ps, id, p, compiled.FromTenant)
		if !checkOnly {
			t.Tenants[id] = profile
		}
	}
	t.Capacity = config.Capacity.compile(ps, root.to("capacity"))
	c.index(t, ps)
	return c, t, ps.err()
}

// layer resolves the default, anonymous or a plan.
func (c *compiler) layer(ps *problems, p Policy, parent *layer, source compiled.Source, at *path) *layer {
	if p.Plan != "" {
		ps.add(at.to("plan"), "only a tenant can have a plan")
	}
	c.checkRules(ps, p.Rules, at)
	l := resolver{problems: ps, source: source}.resolve(&p, parent, at)
	l.profile = l.build(c.ids)
	return &l
}

func (c *compiler) tenant(ps *problems, id string, p Policy, source compiled.Source) *compiled.Profile {
	at := (*path)(nil).to("tenants").to(id)
	if id == "" {
		ps.add(at, "a tenant id cannot be empty: calls with no tenant are governed by anonymous")
	}
	c.checkRules(ps, p.Rules, at)
	r, parent := resolver{problems: ps, source: source}, c.plans[p.Plan]
	switch {
	case p.Plan == "":
		parent, r.mayInherit = c.defaults, c.inAPlan
	case parent == nil:
		ps.add(at.to("plan"), "%.80q is unknown: %s", p.Plan, c.listPlans())
		parent = &layer{unknown: true, main: budget{broken: true}, messages: budget{broken: true}}
	case p.Budget == Budget{} && len(p.Rules) == 0 && p.Concurrency == 0 && p.Messages == Messages{} && p.Shadow == nil && p.Weight == 0:
		return parent.profile
	}
	l := r.resolve(&p, parent, at)
	if c.checkOnly {
		return nil
	}
	profile := l.build(c.ids)
	profile.Plan = p.Plan
	if p.Plan == "" && len(c.plans) > 0 {
		entry := p.clone()
		profile.Entry = &compiled.Layer{Apply: func(plan *compiled.Profile) *compiled.Profile { return c.onPlan(entry, plan.Plan, source) }}
	}
	return profile
}

// onPlan resolves a tenant's entry over the plan that a call names. The entry
// was checked only against the default, so a budget may not fit the plan, as with
// a burst above its limit. Such a budget comes whole from whichever of the two
// has the last word on the limit.
func (c *compiler) onPlan(entry *Policy, plan string, source compiled.Source) *compiled.Profile {
	r, base := resolver{problems: new(problems), source: source}, c.plans[plan]
	l, plain := r.resolve(entry, base, nil), r.resolve(entry, c.defaults, nil)
	refit := func(b *budget, own Budget, plans, plain budget) {
		switch {
		case !b.broken:
		case plans.has(hasLimit) && !own.has(hasLimit):
			*b = plans
		default:
			*b = plain
		}
	}
	refit(&l.main, entry.Budget, base.main, plain.main)
	refit(&l.messages, entry.Messages.Budget, base.messages, plain.messages)
	for _, own := range entry.Rules {
		plans, _ := base.rule(own.Name)
		refit(&l.rules[own.Name].budget, own.Budget, plans.budget, plain.rules[own.Name].budget)
	}
	profile := l.build(c.ids)
	profile.Plan = plan
	return profile
}

func (c *compiler) listPlans() string {
	const most = 10
	if len(c.plans) == 0 || len(c.plans) > most {
		return "define it under plans"
	}
	names := slices.Sorted(maps.Keys(c.plans))
	for i, name := range names {
		names[i] = text.Printable(text.Label(name))
	}
	return "the plans are " + strings.Join(names, ", ")
}

// clone returns a copy that shares no memory with p.
func (p Policy) clone() *Policy {
	p.Shadow, p.Messages.Refuse = cloneSwitch(p.Shadow), cloneSwitch(p.Messages.Refuse)
	p.Rules = slices.Clone(p.Rules)
	for i := range p.Rules {
		r := &p.Rules[i]
		r.Methods = slices.Clone(r.Methods)
		r.Standalone, r.Shadow, r.Disabled = cloneSwitch(r.Standalone), cloneSwitch(r.Shadow), cloneSwitch(r.Disabled)
	}
	return &p
}

func cloneSwitch(on *bool) *bool {
	if on == nil {
		return nil
	}
	return new(*on)
}
