package tenantlimit

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// Usage is what governs a tenant, and how much of it is spent.
type Usage struct {
	_ struct{}

	Plan     string // "" if it has none
	Exempt   bool   // the method is, and so there are no budgets
	Cost     int64  // of the call
	Budgets  []BudgetUsage
	Degraded bool // the figures are this node's alone, as in [Decision]
}

// BudgetUsage is the state of one budget.
type BudgetUsage struct {
	_ struct{}

	// Rule is a rule's name, or "main", "burst", "messages" or "concurrency".
	Rule string
	// Source is what set it last: "default", "anonymous", "plan", "tenant" or "override".
	Source string

	Unlimited bool
	Limit     int64
	Window    time.Duration // zero for concurrency
	Algorithm policy.Algorithm

	Methods            []string // none for every method
	Per                policy.Split
	Standalone, Shadow bool

	// Measured says that the fields below are known. They are not if the store
	// failed, or if the budget is split by a method or address that was not given.
	Measured   bool
	Remaining  int64
	RetryAfter time.Duration // until one unit is free
	ResetAfter time.Duration // until the budget is whole again
}

// Usage reports the budgets that c would meet, and spends nothing. With no
// method it reports all of the tenant's. If the store fails, Usage returns the
// error together with the budgets, unmeasured.
func (l *Limiter) Usage(ctx context.Context, c Call) (Usage, error) {
	s := l.survey(&c)
	var counters []store.Counter
	var rows []*BudgetUsage
	for i, counter := range s.counters {
		if counter.Limit > 0 {
			counters, rows = append(counters, counter), append(rows, &s.Budgets[i])
		}
	}
	if len(counters) == 0 {
		return s.Usage, nil
	}
	results := make([]store.Result, len(counters))
	err := l.backend.do(ctx, peek, c.Tenant, counters, results)
	if s.Degraded = errors.Is(err, store.ErrDegraded); err != nil && !s.Degraded {
		return s.Usage, err
	}
	for i, u := range rows {
		u.Measured, u.Remaining, u.RetryAfter, u.ResetAfter = true, results[i].Remaining, results[i].RetryAfter, results[i].ResetAfter
	}
	return s.Usage, nil
}

// ResetUsage forgets what is spent of the budgets that [Limiter.Usage] would
// measure, and of those that a rule keeps for each method that it names in full.
func (l *Limiter) ResetUsage(ctx context.Context, c Call) error {
	s := l.survey(&c)
	var counters []store.Counter
	for i, u := range s.Budgets {
		if s.counters[i].Name != "" {
			counters = append(counters, s.counters[i])
			continue
		}
		for _, method := range u.Methods {
			if u.Per == policy.ByMethod && !strings.HasSuffix(method, "*") {
				counters = append(counters, store.Counter{Name: u.Rule, Part: method})
			}
		}
	}
	return l.backend.do(ctx, reset, c.Tenant, counters, nil)
}

// A survey is a Usage that the store has yet to fill in.
type survey struct {
	Usage
	counters []store.Counter // one for each budget; zero if there is none to ask about
}

func (l *Limiter) survey(c *Call) (s survey) {
	table := l.table.Load()
	method := table.Methods.Find(c.Method)
	p, _ := table.Profile(c.Tenant, c.Plan)
	if s.Plan, s.Exempt, s.Cost = p.Plan, method.Exempt, costOf(c, method); s.Exempt {
		return s
	}

	var rules []*compiled.Rule
	if c.Method == "" {
		rules = p.Rules.All()
	} else {
		rules = p.Rules.AppendMatching(nil, method)
	}
	if c.Method == "" || !p.SkipsMain(rules) {
		s.add(p, &compiled.Rule{Name: compiled.Main, Budget: p.Main}, c)
	}
	for _, r := range rules {
		s.add(p, r, c)
	}
	if len(p.Messages.Counters) > 0 {
		s.add(p, &compiled.Rule{Budget: p.Messages}, c)
	}
	if p.MaxInFlight > 0 {
		s.counters, s.Budgets = append(s.counters, store.Counter{}), append(s.Budgets, BudgetUsage{
			Rule: compiled.Concurrency, Source: p.MaxInFlightSource.String(), Limit: p.MaxInFlight, Per: policy.ByTenant, Shadow: p.Shadow,
			Measured: true, Remaining: max(p.MaxInFlight-l.gates.inFlight(c.Tenant), 0),
		})
	}
	return s
}

var splits = [...]policy.Split{compiled.Whole: policy.ByTenant, compiled.ByMethod: policy.ByMethod, compiled.ByAddress: policy.ByAddress}

func (s *survey) add(p *compiled.Profile, r *compiled.Rule, c *Call) {
	u := BudgetUsage{
		Rule: r.Name, Source: r.Source.String(), Unlimited: len(r.Counters) == 0,
		Methods: slices.Clone(r.Methods), Per: splits[r.Split], Standalone: r.Standalone,
	}
	if u.Unlimited {
		s.counters, s.Budgets = append(s.counters, store.Counter{}), append(s.Budgets, u)
	}
	for _, counter := range slices.Backward(r.Counters) { // so that a burst follows its budget
		u.Rule, u.Limit, u.Window, u.Measured = counter.Name, counter.Limit, counter.Window, counter.Limit == 0
		u.Algorithm = policy.Algorithm(compiled.Algorithms[counter.Algorithm])
		u.Shadow = counter.Shadow || p.Shadow && r.Source != compiled.FromOverride
		counter.Part = r.Part(c.Method, c.Address)
		if r.Split == compiled.ByMethod && c.Method == "" || r.Split == compiled.ByAddress && !c.Address.IsValid() {
			counter = store.Counter{}
		}
		s.counters, s.Budgets = append(s.counters, counter), append(s.Budgets, u)
	}
}
