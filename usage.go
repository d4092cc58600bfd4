package tenantlimit

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// Usage is what governs a tenant, and how much of it is spent.
type Usage struct {
	_ struct{}

	Plan         string // "" if it has none
	PlanFromCall bool   // the policy leaves the tenant's plan to [Call.Plan]
	Exempt       bool   // the method is, and so there are no budgets
	Cost         int64  // of the call
	Budgets      []BudgetUsage
	Degraded     bool // the figures are this node's alone, as in [Decision]
}

// BudgetUsage is the state of one budget.
type BudgetUsage struct {
	_ struct{}

	// Rule is a rule's name, or "main", "burst", "messages" or "concurrency".
	Rule string
	// Source is what set it last: "default", "anonymous", "plan", "tenant", "override",
	// or "code" for [policy.Set.SetTenant].
	Source string

	Unlimited bool
	Limit     int64
	Window    time.Duration // zero for concurrency
	Algorithm policy.Algorithm

	Methods            []string // none for every method
	Per                policy.Split
	Key                string // the key's name, if it is split by one
	Standalone, Shadow bool

	Unit    string // "" unless it counts something other than calls
	Reserve int64  // what the call would take of it

	// Measured says that the fields below are known. They are not if the store
	// failed, or if the budget is split by a method, address or key that was not given.
	Measured   bool
	Remaining  int64
	RetryAfter time.Duration // until one unit is free, or the reserve if there is one
	ResetAfter time.Duration // until the budget is whole again
}

// Usage reports the budgets that c would meet, and spends nothing. With no
// method it reports all of the tenant's. If the store fails, Usage returns the
// error together with the budgets, unmeasured.
func (l *Limiter) Usage(ctx context.Context, c Call) (Usage, error) {
	usage, counters := l.describe(&c)
	l.boundKeys(c.Tenant, counters)
	err := l.measure(ctx, c.Tenant, &usage, counters)
	return usage, err
}

// measure fills in usage from the store.
func (l *Limiter) measure(ctx context.Context, tenant string, usage *Usage, counters []store.Counter) error {
	var asked []store.Counter
	var measured []*BudgetUsage
	for i, counter := range counters {
		if counter.Limit > 0 {
			asked, measured = append(asked, counter), append(measured, &usage.Budgets[i])
		}
	}
	if len(asked) == 0 {
		return nil
	}
	results := make([]store.Result, len(asked))
	err := l.store.Do(ctx, failopen.Peek, tenant, asked, results)
	usage.Degraded = errors.Is(err, store.ErrDegraded)
	if err != nil && !usage.Degraded {
		return err
	}
	for i, r := range results {
		u := measured[i]
		u.Measured, u.Remaining, u.RetryAfter, u.ResetAfter = true, r.Remaining, r.RetryAfter, r.ResetAfter
	}
	return nil
}

// ResetUsage forgets what is spent of the budgets that [Limiter.Usage] would
// measure, and of those that a rule keeps for each method that it names in full.
// If c has a key, it forgets only that key's usage, and not the tenant's own.
func (l *Limiter) ResetUsage(ctx context.Context, c Call) error {
	usage, counters := l.describe(&c)
	var forgotten []store.Counter
	for i, u := range usage.Budgets {
		if c.extras.HasKey() && u.Per != policy.ByKey {
			continue
		}
		if counters[i].Name != "" {
			forgotten = append(forgotten, counters[i])
			continue
		}
		for _, method := range u.Methods {
			if u.Per == policy.ByMethod && !strings.HasSuffix(method, "*") {
				forgotten = append(forgotten, store.Counter{Name: u.Rule, Part: method})
			}
		}
	}
	return l.store.Do(ctx, failopen.Reset, c.Tenant, forgotten, nil)
}

var splits = [...]policy.Split{compiled.Whole: policy.ByTenant, compiled.ByMethod: policy.ByMethod, compiled.ByAddress: policy.ByAddress, compiled.ByKey: policy.ByKey}

// describe returns a Usage that the store has yet to fill in, and a counter for
// each of its budgets. The counter is zero where there is none to ask about.
func (l *Limiter) describe(c *Call) (usage Usage, counters []store.Counter) {
	table := l.table.Load()
	method := table.Methods.Respelled(table.Methods.Find(c.Method), c.extras)
	profile, _ := table.Profile(c.Tenant, c.Plan)
	call := c.resolve(method)
	usage = Usage{Plan: profile.Plan, PlanFromCall: table.TakesCallPlan(c.Tenant), Exempt: method.Exempt, Cost: call.Cost}
	if method.Exempt {
		return usage, nil
	}
	add := func(u BudgetUsage, counter store.Counter) {
		usage.Budgets, counters = append(usage.Budgets, u), append(counters, counter)
	}

	for _, r := range reportedRules(profile, &call) {
		u := BudgetUsage{
			Rule: r.Name, Source: r.Source.String(), Unlimited: len(r.Counters) == 0,
			Methods: slices.Clone(r.Methods), Per: splits[r.Split], Key: r.Key, Standalone: r.Standalone, Unit: r.Unit,
		}
		if r.Unit != "" {
			u.Reserve = call.Extras.Reserve(r)
		}
		if u.Unlimited {
			add(u, store.Counter{})
		}
		// In reverse, a burst follows its budget.
		for _, counter := range slices.Backward(profile.AppendRuleCounters(nil, r, &call)) {
			u.Rule, u.Limit, u.Window, u.Shadow = counter.Name, counter.Limit, counter.Window, counter.Shadow
			u.Algorithm = policy.Algorithm(compiled.Algorithms[counter.Algorithm])
			u.Measured = counter.Limit == 0
			counter.Cost = max(min(u.Reserve, counter.Limit), 1)
			if !r.Identifies(&call) {
				counter = store.Counter{}
			}
			add(u, counter)
		}
	}
	if profile.MaxInFlight > 0 {
		add(BudgetUsage{
			Rule: compiled.Concurrency, Source: profile.MaxInFlightSource.String(), Limit: profile.MaxInFlight,
			Per: policy.ByTenant, Shadow: profile.Shadow,
			Measured: true, Remaining: max(profile.MaxInFlight-l.inFlight.Count(c.Tenant), 0),
		}, store.Counter{})
	}
	return usage, counters
}

// reportedRules returns the budgets that Admit would charge, or with no method
// all of them. The main budget comes first, and the one for messages last.
func reportedRules(p *compiled.Profile, c *compiled.Call) []*compiled.Rule {
	rules := p.Budgets(nil, c.Method)
	if c.Name == "" {
		rules = append(p.Rules.All(), &p.Main)
	}
	if last := len(rules) - 1; rules[last] == &p.Main {
		rules = slices.Insert(rules[:last], 0, &p.Main)
	}
	if len(p.Messages.Counters) > 0 {
		rules = append(rules, &compiled.Rule{Budget: p.Messages})
	}
	return rules
}
