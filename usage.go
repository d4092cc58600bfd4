package tenantlimit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/totals"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// Usage lists a tenant's budgets, and how much of each is spent.
type Usage struct {
	_ struct{}

	Plan         string // "" if it has none
	PlanFromCall bool   // the policy leaves the tenant's plan to [Call.Plan]
	Exempt       bool   // the method is exempt, so there are no budgets
	Cost         int64  // of the call
	Budgets      []BudgetUsage
	Degraded     bool // the figures are this node's alone, as in [Decision]
}

// BudgetUsage is the state of one budget.
type BudgetUsage struct {
	_ struct{}

	// Rule is a rule's name, or "main", "burst", "messages" or "concurrency". If a rule with a limit
	// also has a burst or a concurrency cap, that is listed separately, as NAME:burst or
	// NAME:concurrency.
	Rule string
	// Source is the last part of the policy to set the budget: "default", "anonymous", "plan",
	// "tenant", "override", or "code" for [policy.Set.SetTenant].
	Source string

	Unlimited bool
	Limit     int64            // includes the units added by Limiter.Grant
	Window    time.Duration    // zero for a cap; for a period, its usual length
	Algorithm policy.Algorithm // "" for a cap or a period
	Period    policy.Period
	// Cap says that Limit is on calls in flight, and Fleet that it applies to all nodes together.
	Cap, Fleet bool

	Methods            []string // none for every method
	Per                policy.Split
	Key                string // the key's name, if it is split by one
	Standalone, Shadow bool

	Unit    string // "" unless it counts something other than calls
	Reserve int64  // the units that the call would reserve

	// Measured says that the fields below are known. They are not if the store
	// failed, or if the budget is split by a method, address or key that was not given.
	Measured   bool
	Remaining  int64
	RetryAfter time.Duration // until one unit is free, or the reserve if there is one
	ResetAfter time.Duration // until the budget is whole again

	// These are known if Measured is set. They are also known if an override has made
	// the budget unlimited, and its usage is still counted.
	Used      int64          // which may be above the limit; over a window, it includes reserves
	Overdraft int64          // how far use and reserves are above the limit
	Periods   *store.Periods // what counts against a period's limit; for what was served, see [Limiter.Totals]
}

// Usage reports the budgets that would apply to c, and spends nothing. With no
// method it reports all of the tenant's. If the store fails, Usage returns the
// error together with the budgets, unmeasured.
func (l *Limiter) Usage(ctx context.Context, c Call) (Usage, error) {
	survey := l.engine.Survey(c.internal())
	err := survey.Measure(ctx)
	usage := Usage{
		Plan:         survey.Route.Profile.Plan,
		PlanFromCall: survey.TakesCallPlan,
		Exempt:       survey.Route.Method.Exempt,
		Cost:         survey.Cost,
		Budgets:      describeAll(survey.Budgets),
		Degraded:     errors.Is(err, store.ErrDegraded),
	}
	if usage.Degraded {
		return usage, nil
	}
	return usage, err
}

// describeAll puts the main budget first, and each burst after its own budget.
func describeAll(budgets []engine.Budget) (usages []BudgetUsage) {
	var rules []*compiled.Rule
	for i := range budgets {
		if budgets[i].Step.IsBeneath {
			continue
		}
		rule, u := budgets[i].Step.Rule, describe(&budgets[i])
		// A cap goes by its rule's name, unless the rule's limit has that.
		if u.Cap && !slices.ContainsFunc(rules, func(other *compiled.Rule) bool { return !other.Cap && other.Name == rule.Name }) {
			u.Rule = rule.Name
		}
		at := len(usages)
		if burst := slices.Index(rules, rule); burst >= 0 {
			at = burst
		} else if rule.Name == compiled.Main {
			at = 0
		}
		usages = slices.Insert(usages, at, u)
		rules = slices.Insert(rules, at, rule)
	}
	return usages
}

func describe(b *engine.Budget) BudgetUsage {
	step, rule, counter := b.Step, b.Step.Rule, &b.Step.Counter
	u := BudgetUsage{
		Rule: counter.Name, Source: rule.Source.String(), Limit: step.Limit,
		Methods: slices.Clone(rule.Methods), Per: policy.Split(rule.Split.String()), Key: rule.Key,
		Standalone: rule.Standalone, Unit: rule.Unit, Reserve: b.Reserve,
	}
	switch {
	case step.Kind == compiled.NoLimit:
		u.Unlimited = true
		return u
	case step.IsCap():
		u.Cap, u.Fleet = true, step.Kind == compiled.FleetCap
	case counter.Period != 0:
		u.Window, u.Period = time.Duration(counter.Window), policy.Period(compiled.Periods[counter.Period])
	default:
		u.Window, u.Algorithm = time.Duration(counter.Window), policy.Algorithm(compiled.Algorithms[counter.Algorithm])
	}
	u.Shadow = counter.Shadow
	if b.Measured {
		u.measure(step, &b.Result)
	}
	if rule.Lifted {
		// An override has lifted the limit, and the budget still counts.
		u.Unlimited, u.Shadow, u.Measured = true, rule.Shadow, false
		u.Limit, u.Remaining, u.Algorithm = 0, 0, ""
	}
	return u
}

func (u *BudgetUsage) measure(step *compiled.Step, r *store.Result) {
	u.Measured = true
	if step.Kind != compiled.Block {
		u.Limit += r.Granted
		u.Remaining, u.Overdraft = r.Remaining, r.Overdraft
		u.Used = u.Limit - r.Remaining + r.Overdraft
	}
	if step.Kind == compiled.Window || step.Kind == compiled.Quota {
		u.RetryAfter, u.ResetAfter = r.RetryAfter, r.ResetAfter
	}
	if r.Periods != nil {
		u.Periods, u.Used = r.Periods, r.Periods.Current.Used
	}
}

// ResetUsage forgets what is spent of the budgets that [Limiter.Usage] would measure. Under a rule
// with "per: method", it also resets each method that the rule lists without a wildcard. If c has a
// key, it forgets only that key's usage, and not the tenant's own.
//
// The record of what was served stays as it is, and so do grants.
func (l *Limiter) ResetUsage(ctx context.Context, c Call) error {
	return l.engine.Reset(ctx, c.internal())
}

// ErrNoSuchBudget is wrapped by the errors of [Limiter.ResetRule] and [Limiter.Grant] that are the caller's mistake.
var ErrNoSuchBudget = engine.ErrNoSuchBudget

// ResetRule is [Limiter.ResetUsage] for one rule, with its burst. With "" it is for the main budget.
func (l *Limiter) ResetRule(ctx context.Context, c Call, rule string) error {
	return l.engine.ResetRule(ctx, c.internal(), rule)
}

// Grant gives a tenant more room under a rule that has a period, such as a top-up that it has
// bought. Grants add up, and end with the period under way. c gives the tenant, and any plan, key,
// method or address that is needed to find the budget. With a rule of "" it is the main budget.
//
// After an error that does not wrap [ErrNoSuchBudget], look at [Limiter.Usage] before you grant again.
func (l *Limiter) Grant(ctx context.Context, c Call, rule string, units int64) error {
	return l.engine.Grant(ctx, c.internal(), rule, units)
}

// A MonthTotal is what a tenant was served under one budget in one period.
type MonthTotal struct {
	_ struct{}

	Tenant string
	Rule   string // a rule's name, "main" or "messages"
	// Part tells apart the budgets of a rule that is split. It is a method, an address,
	// a key such as "user=ann", or "shared" for the keys that had one counter between
	// them because the tenant had too many (see [WithMaxKeysPerRule]).
	Part   string
	Unit   string // the rule's unit, "calls" or "messages"
	Period policy.Period
	store.PeriodUsage
}

// MonthTotals lists each period whose last day is in a month, in its tenant's own zone, so each
// period is in exactly one month's list. They are sorted by tenant, rule, part and start. On Redis,
// they are for the whole fleet. The quotas of [Limiter.Take] belong to no tenant, and are left out.
//
// A total is what was served: calls that were admitted, and units given to [Charge]. No change of limit,
// reset or grant alters it. It may still grow until it is Final. Totals are kept for 13 months,
// or for 2 months if the period is an hour or the rule is split by method, address or key.
//
// If the list cannot be read in full, it yields an error and no totals. If usage is known to have
// been lost, every total that is left comes first, and then an error that wraps
// [store.ErrIncomplete].
func (l *Limiter) MonthTotals(ctx context.Context, year int, month time.Month) iter.Seq2[MonthTotal, error] {
	read := func(r totals.Reader) ([]*totals.Row, error) {
		if month < time.January || month > time.December {
			return nil, fmt.Errorf("a month runs from 1 to 12, and this one is %d", month)
		}
		return r.Month(ctx, store.YearMonth{Year: year, Month: month})
	}
	return listTotals(l, read, func(r *totals.Row) MonthTotal {
		return MonthTotal{
			Tenant: r.Group, Rule: r.Name, Part: strings.TrimPrefix(r.Part, ":"), Unit: r.Unit,
			Period: policy.Period(compiled.Periods[r.Period]), PeriodUsage: r.Usage(),
		}
	})
}

// A Total is what a tenant has been served lately under one budget. Its fields are as in [MonthTotal].
type Total struct {
	_ struct{}

	Tenant, Rule, Part, Unit string
	Period                   policy.Period
	store.Periods
}

// Totals is [Limiter.MonthTotals] for the period that each budget is in now, and the
// one before. Which those are depends on the moment and on the tenant's zone, so bill by MonthTotals.
func (l *Limiter) Totals(ctx context.Context) iter.Seq2[Total, error] {
	read := func(r totals.Reader) ([]*totals.Recent, error) { return r.Recent(ctx) }
	return listTotals(l, read, func(r *totals.Recent) Total {
		return Total{
			Tenant: r.Group, Rule: r.Name, Part: strings.TrimPrefix(r.Part, ":"), Unit: r.Unit,
			Period: policy.Period(compiled.Periods[r.Period]), Periods: r.Periods,
		}
	})
}

var errNoRecord = errors.New("tenantlimit: there is no record of usage: give WithStore a filestore or a redisstore, " +
	"or a store.Memory if totals may end with the process")

func listTotals[Row, Public any](l *Limiter, read func(totals.Reader) ([]*Row, error), convert func(*Row) Public) iter.Seq2[Public, error] {
	return func(yield func(Public, error) bool) {
		var none Public
		if !l.engine.Store.Records() {
			yield(none, errNoRecord)
			return
		}
		rows, err := read(totals.Reader{Ledger: l.engine.Store.Ledger, Policy: l.engine.Policy(), Needs: compiled.NeedsOf(l.engine.Policies)})
		for _, row := range rows {
			if !yield(convert(row), nil) {
				return
			}
		}
		if err != nil {
			yield(none, fmt.Errorf("tenantlimit: %w", err))
		}
	}
}
