package nodepeaks

import (
	"cmp"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/review"
	"github.com/tenantlimit/tenantlimit/store"
)

// PolicyOf describes a table.
func PolicyOf(table *compiled.Table) adminapi.Policy {
	p := adminapi.Policy{
		Default:     LayerOf(table.Default),
		Anonymous:   LayerOf(table.Anonymous),
		Plans:       map[string]adminapi.Layer{},
		Costs:       map[string]int64{},
		Hold:        table.Refusals.Hold,
		SharedHolds: table.Refusals.Shared,
	}
	for name, plan := range table.Plans {
		p.Plans[name] = LayerOf(plan)
	}
	patterns := table.Methods.Patterns()
	slices.SortFunc(patterns, func(a, b compiled.Pattern) int { return cmp.Compare(a.Text, b.Text) })
	for _, pattern := range patterns {
		if pattern.Method.Cost != pattern.Wider.Cost {
			p.Costs[pattern.Text] = pattern.Method.Cost
		}
	}
	p.Exempt = widest(slices.DeleteFunc(slices.Clone(patterns), compiled.Pattern.IsHealth), func(m *compiled.Method) bool { return m.Exempt })
	for _, pool := range table.Pools.All {
		p.Pools = append(p.Pools, poolSettingsOf(pool, patterns))
	}
	return p
}

// widest returns the patterns of which something holds, less those that another of them covers.
func widest(patterns []compiled.Pattern, holds func(*compiled.Method) bool) (list []string) {
	for _, pattern := range patterns {
		if holds(pattern.Method) && !holds(pattern.Wider) {
			list = append(list, pattern.Text)
		}
	}
	return list
}

func poolSettingsOf(pool *compiled.Pool, patterns []compiled.Pattern) adminapi.PoolSettings {
	settings := adminapi.PoolSettings{Name: pool.Name, Methods: pool.Patterns, Auto: pool.Auto, Wait: pool.Wait, Shadow: pool.Shadow}
	if pool.Auto {
		settings.Max = pool.Max
	} else {
		settings.Concurrency = pool.Places
	}
	settings.Streams = widest(patterns, func(m *compiled.Method) bool { return slices.Contains(m.InStreams, pool.Streams) })
	settings.Except = widest(patterns, func(m *compiled.Method) bool { return slices.Contains(m.InExcept, pool.Except) })
	return settings
}

// LayerOf describes a profile that has no override.
func LayerOf(p *compiled.Profile) adminapi.Layer {
	l := adminapi.Layer{Weight: p.Weight, Shadow: p.Shadow, RefuseMessages: p.RefuseMessages}
	l.Zone, l.Anchor = review.Calendar(p)
	l.Rules = []adminapi.Rule{{Name: compiled.Main, Rate: rateOf(&p.Main.Budget), Concurrency: p.Cap.Counter.Limit}}
	if p.Messages.Limited() || p.Messages.Recorded != 0 {
		l.Rules = append(l.Rules, adminapi.Rule{Name: compiled.Messages, Rate: rateOf(&p.Messages.Budget)})
	}
	for _, r := range p.Rules.All() {
		// What an unlimited layer drops follows from the layer beneath it.
		if !r.Dropped {
			l.Rules = append(l.Rules, ruleOf(p, r))
		}
	}
	return l
}

func ruleOf(p *compiled.Profile, r *compiled.Rule) adminapi.Rule {
	rule := adminapi.Rule{Name: r.Name, Methods: r.Methods, Key: r.Key, Unit: r.Unit, Rate: rateOf(&r.Budget), Standalone: r.Standalone, Shadow: r.Shadow}
	rule.Unblocked = r.Standalone && p.Main.Blocks() && !p.Blocked(r)
	if r.Split != compiled.Whole {
		rule.Per = r.Split.String()
	}
	if r.Unit != "" {
		rule.Reserve = r.Reserve
	}
	if r.OwnCap != nil {
		rule.Concurrency = r.OwnCap.Counter.Limit
		rule.Fleet = r.OwnCap.Fleet
	}
	return rule
}

func rateOf(b *compiled.Budget) adminapi.Rate {
	if !b.Limited() {
		return adminapi.Rate{Unlimited: true, Period: compiled.Periods[b.Recorded]}
	}
	rate := adminapi.Rate{Limit: b.Counter.Limit, Window: b.Counter.Window, Period: compiled.Periods[b.Counter.Period]}
	if b.Burst != nil {
		rate.Burst = b.Burst.Limit
	}
	if b.Counter.Algorithm != store.Sliding {
		rate.Algorithm = compiled.Algorithms[b.Counter.Algorithm]
	}
	return rate
}
