package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A compiler checks a Config and resolves it into the form that calls read. It
// goes on past mistakes, so as to report them all. Once its table is in force,
// calls read its layers, and only its methods and units change.
type compiler struct {
	defaults *layer
	plans    map[string]*layer
	// inAPlan holds the names of the plans' rules.
	inAPlan map[string]bool
	methods *methodIndex
	units   *xsync.Map[string, bool]
	keys    *xsync.Map[string, bool]

	// checkOnly is set if the table is not wanted, so tenants need not be built.
	checkOnly bool
}

func compile(config Config, checkOnly bool) (*compiler, *compiled.Table, error) {
	ps := new(problems)
	c := &compiler{
		plans: map[string]*layer{}, inAPlan: map[string]bool{},
		methods: indexMethods(ps, &config), units: xsync.NewMap[string, bool](), keys: xsync.NewMap[string, bool](), checkOnly: checkOnly,
	}
	t := &compiled.Table{
		Plans: map[string]*compiled.Profile{}, Tenants: map[string]*compiled.Profile{},
		Methods: c.methods.Methods, Units: c.units, Keys: c.keys,
	}

	c.defaults = c.layer(ps, config.Default, new(layer), compiled.FromDefault, top.to("default"))
	t.Default = c.defaults.profile

	if config.Default.Budget.IsUnlimited() && config.Anonymous.Budget == (Budget{}) {
		ps.add(top.to("anonymous"), "needs a limit and window of its own, or unlimited, because default is unlimited")
	}
	t.Anonymous = c.layer(ps, config.Anonymous, c.defaults, compiled.FromAnonymous, top.to("anonymous")).profile

	for name, p := range config.Plans {
		at := top.to("plans").to(name)
		if name == "" {
			ps.add(at, "a plan's name cannot be empty")
		}
		c.plans[name] = c.layer(ps, p, c.defaults, compiled.FromPlan, at)
		t.Plans[name] = c.plans[name].profile
		c.plans[name].Plan, t.Plans[name].Plan = name, name
		for _, r := range p.Rules {
			c.inAPlan[r.Name] = true
		}
	}
	for id, p := range config.Tenants {
		if profile := c.tenant(ps, id, p, compiled.FromTenant); !checkOnly {
			t.Tenants[id] = profile
		}
	}
	t.Pools = config.Capacity.compile(ps, c.methods, top.to("capacity"))
	t.Refusals = config.Refusals.compile(ps, top.to("refusals"))
	return c, t, ps.err()
}

// layer resolves the default, anonymous or a plan.
func (c *compiler) layer(ps *problems, p Policy, parent *layer, source compiled.Source, at *path) *layer {
	if p.Plan != "" {
		ps.add(at.to("plan"), "only a tenant can have a plan")
	}
	checkRules(ps, p.Rules, at)
	l := resolver{problems: ps, source: source}.resolve(&p, parent, at)
	l.build()
	c.indexRules(p.Rules)
	return &l
}

// tenant resolves a tenant's entry. Once there is any problem, it changes nothing.
func (c *compiler) tenant(ps *problems, id string, p Policy, source compiled.Source) *compiled.Profile {
	at := top.to("tenants").to(id)
	if id == "" {
		ps.add(at, "a tenant id cannot be empty: calls with no tenant are governed by anonymous")
	}
	checkRules(ps, p.Rules, at)
	r, parent := resolver{problems: ps, source: source}, c.parent(p.Plan)
	switch {
	case p.Plan == "":
		r.mayInherit = c.inAPlan
	case parent.unknown:
		ps.add(at.to("plan"), "%.80q is unknown: %s", p.Plan, c.listPlans())
	case p.onlyNamesPlan():
		return parent.profile
	}
	l := r.resolve(&p, parent, at)
	if c.checkOnly || len(*ps) > 0 {
		return nil
	}
	c.indexRules(p.Rules)
	profile := l.build()
	if p.Plan == "" && len(c.plans) > 0 {
		entry := p.clone()
		profile.Entry = &compiled.Layer{Apply: func(plan *compiled.Profile) *compiled.Profile { return c.onPlan(entry, plan.Plan, source) }}
	}
	return profile
}

// parent returns the layer beneath a tenant's entry that names this plan.
func (c *compiler) parent(plan string) *layer {
	if plan == "" {
		return c.defaults
	}
	if l := c.plans[plan]; l != nil {
		return l
	}
	return &layer{unknown: true, main: budget{broken: true}, messages: budget{broken: true}}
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
	return l.build()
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
