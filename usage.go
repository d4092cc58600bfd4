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
	r, bs := l.resolveUsage(&c)
	bs = l.ruleKeys(c.Tenant).apply(bs)
	err := l.ask(ctx, failopen.Peek, c.Tenant, &bs)
	usage := Usage{
		Plan: r.profile.Plan, PlanFromCall: r.table.TakesCallPlan(c.Tenant), Exempt: r.method.Exempt, Cost: r.cost,
		Budgets: l.describe(&c, &bs, failopen.Answered(err)), Degraded: errors.Is(err, store.ErrDegraded),
	}
	if usage.Degraded {
		return usage, nil
	}
	return usage, err
}

// resolveUsage returns the budgets that c would meet, each with the cost to ask about: one
// unit, or the reserve. The store is not asked about one whose counter c does not name.
func (l *Limiter) resolveUsage(c *Call) (r resolution, bs budgets) {
	l.resolve(c, &r)
	bs = r.budgets(c, forUsage, new(scratch))
	for i, rule := range bs.rules {
		_, given := rule.Part(c.Method, c.Address, c.extras)
		switch counter := &bs.counters[i]; {
		case !rule.Limited() || !given:
			counter.Cost = 0
		case rule.Unit == "":
			counter.Cost = 1
		default:
			counter.Cost = max(min(counter.Cost, counter.Limit), 1)
		}
	}
	return r, bs
}

// ResetUsage forgets what is spent of the budgets that [Limiter.Usage] would
// measure, and of those that a rule keeps for each method that it names in full.
// If c has a key, it forgets only that key's usage, and not the tenant's own.
func (l *Limiter) ResetUsage(ctx context.Context, c Call) error {
	defer l.holds.Release(c.Tenant)
	_, bs := l.resolveUsage(&c)
	var forgotten budgets
	for i, rule := range bs.rules {
		switch counter := &bs.counters[i]; {
		case c.extras.HasKey() && rule.Split != compiled.ByKey:
		case bs.inStore(i):
			forgotten = forgotten.with(rule, counter, store.Result{})
		case rule.Split == compiled.ByMethod:
			for _, method := range rule.Methods {
				if !strings.HasSuffix(method, "*") {
					forgotten = forgotten.with(rule, &store.Counter{Name: counter.Name, Part: method, Cost: 1}, store.Result{})
				}
			}
		}
	}
	return l.ask(ctx, failopen.Reset, c.Tenant, &forgotten)
}

var splits = [...]policy.Split{compiled.Whole: policy.ByTenant, compiled.ByMethod: policy.ByMethod, compiled.ByAddress: policy.ByAddress, compiled.ByKey: policy.ByKey}

// describe reports the budgets of resolveUsage, with the store's results if it has answered.
// The main budget comes first, and a burst follows its own budget.
func (l *Limiter) describe(c *Call, bs *budgets, answered bool) (usages []BudgetUsage) {
	var rules []*compiled.Rule
	for i, r := range bs.rules {
		counter, result := &bs.counters[i], &bs.results[i]
		u := BudgetUsage{
			Rule: counter.Name, Source: r.Source.String(), Unlimited: !r.Limited(), Limit: counter.Limit, Window: counter.Window,
			Methods: slices.Clone(r.Methods), Per: splits[r.Split], Key: r.Key, Standalone: r.Standalone, Shadow: counter.Shadow, Unit: r.Unit,
		}
		if r.Blocks() || bs.inStore(i) && answered {
			u.Measured, u.Remaining, u.RetryAfter, u.ResetAfter = true, result.Remaining, result.RetryAfter, result.ResetAfter
		}
		if r.Unit != "" {
			u.Reserve = c.extras.Reserve(r)
		}
		if r.Cap {
			u.Measured, u.Remaining = true, max(u.Limit-l.inFlight.Count(c.Tenant, r.Name), 0)
		} else if r.Limited() {
			u.Algorithm = policy.Algorithm(compiled.Algorithms[counter.Algorithm])
		}

		at := len(usages)
		if burst := slices.Index(rules, r); burst >= 0 {
			at = burst
		} else if r.Name == compiled.Main {
			at = 0
		}
		usages, rules = slices.Insert(usages, at, u), slices.Insert(rules, at, r)
	}
	return usages
}
