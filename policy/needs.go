package policy

import "github.com/tenantlimit/tenantlimit/internal/compiled"

// needs returns what c asks of a store.
func (c *Config) needs() compiled.Needs {
	needs := c.Default.needs()
	needs.Add(c.Anonymous.needs())
	for _, p := range c.Plans {
		needs.Add(p.needs())
	}
	for _, p := range c.Tenants {
		needs.Add(p.needs())
	}
	return needs
}

// needs returns what p itself asks of a store, without what it inherits.
func (p *Policy) needs() (needs compiled.Needs) {
	addPeriod := func(b Budget, name string) {
		period, _ := compiled.Period(string(b.period))
		if period == 0 {
			return
		}
		needs.Periods[period] = true
		needs.Ledger = "the period of budget " + name
	}
	addPeriod(p.Budget, compiled.Main)
	addPeriod(p.Messages.Budget, compiled.Messages)
	for _, r := range p.Rules {
		addPeriod(r.Budget, r.Name)
		if r.Unit != "" {
			needs.Adjuster = "the unit of rule " + r.Name
		}
		if r.Fleet != nil && *r.Fleet {
			needs.Ledger = "the fleet cap of rule " + r.Name
		}
	}
	return needs
}
