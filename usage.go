package tenantlimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

	// Rule is a rule's name, or "main", "burst", "messages" or "concurrency". A rule
	// that has both a limit and a burst or a cap also has NAME:burst or NAME:concurrency.
	Rule string
	// Source is what set it last: "default", "anonymous", "plan", "tenant", "override",
	// or "code" for [policy.Set.SetTenant].
	Source string

	Unlimited bool
	Limit     int64            // with what has been granted
	Window    time.Duration    // zero for a cap; for a period, its usual length
	Algorithm policy.Algorithm // "" for a cap or a period
	Period    policy.Period
	// Cap says that Limit is on calls in flight, and Fleet that the policy holds it across nodes.
	Cap, Fleet bool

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

	// These are known if Measured is set, and for a budget that an override has lifted but that still counts.
	Used      int64          // which may be above the limit; over a window, it includes reserves
	Overdraft int64          // how far use and reserves are above the limit
	Periods   *store.Periods // what counts against a period's limit; for what was served, see [Limiter.Totals]
}

// Usage reports the budgets that c would meet, and spends nothing. With no
// method it reports all of the tenant's. If the store fails, Usage returns the
// error together with the budgets, unmeasured.
func (l *Limiter) Usage(ctx context.Context, c Call) (Usage, error) {
	r, bs := l.resolveUsage(&c)
	bs = l.ruleKeys(c.Tenant).apply(bs)
	for i := range bs.counters {
		countDespiteBlock(&bs.counters[i])
	}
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
//
// The record of what was served stays as it is, and so do grants.
func (l *Limiter) ResetUsage(ctx context.Context, c Call) error {
	_, bs := l.resolveUsage(&c)
	return l.reset(ctx, &c, bs)
}

// ErrNoSuchBudget is wrapped by the errors of [Limiter.ResetRule] and [Limiter.Grant] that are the caller's mistake.
var ErrNoSuchBudget = errors.New("tenantlimit: no such budget")

// ResetRule is [Limiter.ResetUsage] for one rule, with its burst. With "" it is for the main budget.
func (l *Limiter) ResetRule(ctx context.Context, c Call, rule string) error {
	bs, err := l.resolveRule(&c, rule)
	if err != nil {
		return err
	}
	switch r := bs.rules[0]; {
	case c.extras.HasKey() && r.Split != compiled.ByKey:
		return fmt.Errorf("%w: rule %s has no keys", ErrNoSuchBudget, r.Name)
	case !bs.inStore(0) && (r.Split != compiled.ByMethod || len(r.Methods) == 0):
		return errPartMissing(r)
	}
	return l.reset(ctx, &c, bs)
}

// Grant gives a tenant more room under a rule that has a period, such as a top-up that it has
// bought. Grants add up, and end with the period under way. c gives the tenant, and any plan, key,
// method or address that is needed to find the budget. With a rule of "" it is the main budget.
//
// After an error that does not wrap [ErrNoSuchBudget], look at [Limiter.Usage] before you grant again.
func (l *Limiter) Grant(ctx context.Context, c Call, rule string, units int64) error {
	if units < 1 || units > store.MaxLimit {
		return fmt.Errorf("%w: a grant runs from 1 to 10^12, and this one is %d", ErrNoSuchBudget, units)
	}
	bs, err := l.resolveRule(&c, rule)
	if err != nil {
		return err
	}
	own := len(bs.counters) - 1 // Any burst comes first.
	counter := bs.counters[own]
	switch r := bs.rules[own]; {
	case counter.Kind != store.Periodic:
		return fmt.Errorf("%w: %s has no period, and only a period takes a grant", ErrNoSuchBudget, r.Name)
	case !bs.inStore(own):
		return errPartMissing(r)
	}
	defer l.holds.Release(c.Tenant)
	counter.Cost, counter.Limit = units, max(counter.Limit, 1)
	// An operator chose this key, so it has its own counter however many others there are.
	l.ruleKeys(c.Tenant).record([]store.Counter{counter})
	return l.store.Grant(ctx, c.Tenant, counter)
}

// resolveRule is resolveUsage for the limit of one rule.
func (l *Limiter) resolveRule(c *Call, name string) (budgets, error) {
	name = cmp.Or(name, compiled.Main)
	_, all := l.resolveUsage(c)
	bs := all.where(new(scratch), func(i int) bool { return all.rules[i].Name == name && all.rules[i].Limited() && !all.rules[i].Cap })
	if len(bs.rules) > 0 {
		return bs, nil
	}
	var names []string
	for _, r := range all.rules {
		if r.Limited() && !r.Cap && !slices.Contains(names, r.Name) {
			names = append(names, r.Name)
		}
	}
	return bs, fmt.Errorf("%w: the tenant has no limit named %.80q: it has %s", ErrNoSuchBudget, name, cmp.Or(strings.Join(names, ", "), "none"))
}

func errPartMissing(r *compiled.Rule) error {
	by := string(splits[r.Split])
	if r.Split == compiled.ByKey {
		by += " " + r.Key
	}
	return fmt.Errorf("%w: rule %s has a budget for each %s, so give one", ErrNoSuchBudget, r.Name, by)
}

func (l *Limiter) reset(ctx context.Context, c *Call, bs budgets) error {
	defer l.holds.Release(c.Tenant)
	var forgotten budgets
	for i, rule := range bs.rules {
		switch counter := &bs.counters[i]; {
		case rule.Cap, c.extras.HasKey() && rule.Split != compiled.ByKey:
		case bs.inStore(i):
			forgotten = forgotten.with(rule, counter, store.Result{})
		case rule.Split == compiled.ByMethod:
			for _, method := range rule.Methods {
				if !strings.HasSuffix(method, "*") {
					forgotten = forgotten.with(rule, &store.Counter{Name: counter.Name, Part: method, Kind: counter.Kind, Period: counter.Period, Calendar: counter.Calendar, Cost: 1}, store.Result{})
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
		if r.Blocks() {
			counter.Limit, *result = 0, store.Result{Periods: result.Periods}
		}
		u := BudgetUsage{
			Rule: counter.Name, Source: r.Source.String(), Unlimited: !r.Limited(), Limit: counter.Limit + result.Granted, Window: counter.Window,
			Methods: slices.Clone(r.Methods), Per: splits[r.Split], Key: r.Key, Standalone: r.Standalone, Shadow: counter.Shadow, Unit: r.Unit,
			Period: policy.Period(compiled.Periods[counter.Period]), Cap: r.Cap, Fleet: r.Cap && r.Fleet,
		}
		if r.Blocks() || bs.inStore(i) && answered {
			u.measure(result)
		}
		if r.Unit != "" {
			u.Reserve = c.extras.Reserve(r)
		}
		if r.Cap {
			u.Window = 0
		}
		if r.Cap && !slices.ContainsFunc(rules, func(other *compiled.Rule) bool { return !other.Cap && other.Name == r.Name }) {
			u.Rule = r.Name
		}
		_, given := r.Part(c.Method, c.Address, c.extras)
		switch {
		case r.Cap && u.Measured:
			u.RetryAfter, u.ResetAfter = 0, 0
		case r.Cap && given:
			count := l.inFlight.Count(c.Tenant, r.Name, counter.Part)
			u.measure(&store.Result{Remaining: max(u.Limit-count, 0), Overdraft: max(count-u.Limit, 0)})
		case r.Lifted:
			u.Unlimited, u.Shadow, u.Measured, u.Limit, u.Remaining = true, r.Shadow, false, 0, 0
		case !r.Cap && r.Limited() && counter.Period == 0:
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

func (u *BudgetUsage) measure(r *store.Result) {
	u.Measured, u.Remaining, u.RetryAfter, u.ResetAfter = true, r.Remaining, r.RetryAfter, r.ResetAfter
	u.Used, u.Overdraft, u.Periods = u.Limit-r.Remaining+r.Overdraft, r.Overdraft, r.Periods
	if r.Periods != nil {
		u.Used = r.Periods.Current.Used
	}
}
