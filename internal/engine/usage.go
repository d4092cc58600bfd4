package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/store"
)

// This file is for operators: it looks at a tenant's budgets, resets them and grants room.

// ErrNoSuchBudget is wrapped by the errors of ResetRule and Grant that are the caller's mistake.
var ErrNoSuchBudget = errors.New("tenantlimit: no such budget")

// A Survey is the budgets that a call would meet. For a call with no method, they are all of the tenant's.
type Survey struct {
	Route         *compiled.Route
	TakesCallPlan bool
	Cost          int64
	Budgets       []Budget

	call   *Call
	claims claims
}

// A Budget is one step in a Survey.
type Budget struct {
	Step *compiled.Step
	// Reserve is what the call would take, under a rule with a unit.
	Reserve int64
	// Result is valid if Measured is set. It is not if the store failed, or if the call does not say which counter it wants.
	Measured bool
	Result   store.Result
}

// Survey returns the budgets that a call would meet, not yet measured.
func (e *Engine) Survey(call *Call) *Survey {
	table := e.Policy()
	route, _ := call.route(table)
	s := &Survey{call: call, Route: route, TakesCallPlan: table.TakesCallPlan(call.Tenant), Cost: call.cost(route.Method)}
	cs := &s.claims
	cs.engine, cs.group, cs.record, cs.now = e, call.Tenant, e.records.Open(call.Tenant), e.Now()
	cs.bind(call, route.Profile, surveyedSteps(call, route), 1)

	// Each claim asks about one unit, or about the reserve. One with no cost is not asked about.
	for i := range cs.list {
		c := &cs.list[i]
		c.Cost = max(min(c.Cost, c.step.Limit), 1)
		if c.step.Kind == compiled.NoLimit || !call.givesPart(c.step.Rule) {
			c.Cost = 0
		}
	}
	s.list()
	return s
}

// surveyedSteps are a route's steps with the unlimited ones, and those of its messages.
func surveyedSteps(call *Call, route *compiled.Route) []compiled.Step {
	if route.Method.Exempt {
		return nil
	}
	profile := route.Profile
	rules := profile.RulesFor(route.Method)
	if call.Method == "" {
		rules = append(profile.Rules.All(), &profile.Main)
	}
	if profile.Messages.Limited() {
		rules = append(rules, &profile.Messages)
	}
	steps := slices.Concat(profile.StepsOf(rules, route.Method.Ambiguous || call.Method == ""))
	return slices.DeleteFunc(steps, func(s compiled.Step) bool {
		onlyCaps := s.Kind == compiled.NoLimit && s.Rule.OwnCap != nil && s.Rule.ForPart == nil
		return s.Rule.Dropped || onlyCaps
	})
}

// list adds a Budget for each claim that has none yet.
func (s *Survey) list() {
	for i := len(s.Budgets); i < len(s.claims.list); i++ {
		step := s.claims.list[i].step
		b := Budget{Step: step, Measured: step.Kind == compiled.Block}
		if step.HasUnit {
			b.Reserve = s.call.reserve(step.Rule)
		}
		s.Budgets = append(s.Budgets, b)
	}
}

// Measure asks the store, and spends nothing. If that fails, the budgets that need it stay unmeasured.
func (s *Survey) Measure(ctx context.Context) error {
	cs := &s.claims
	for i := range cs.list {
		if c := &cs.list[i]; c.Cost > 0 && c.hasBoundedKey() {
			cs.boundRuleKey(i)
		}
	}
	s.list()
	for i := range cs.list {
		c := &cs.list[i]
		if c.Cost > 0 && (c.step.InStore || c.Spec.Kind == memory.Periodic) {
			cs.willAsk(c)
		}
	}
	err := cs.askStore(ctx, failopen.Peek)

	results := cs.results
	for i := range cs.list {
		c, b := &cs.list[i], &s.Budgets[i]
		if c.asked {
			b.Result, results = results[0], results[1:]
			b.Measured = b.Measured || failopen.Answered(err)
		}
		if c.step.IsCap() && c.Cost > 0 && !b.Measured {
			free := c.step.Limit - cs.inFlightNow(c)
			b.Result = store.Result{Remaining: max(free, 0), Overdraft: max(-free, 0)}
			b.Measured = true
		}
	}
	return err
}

// Reset forgets what is spent of the budgets that a Survey would measure, and of those that a rule keeps for
// each method that it names in full. If the call has a key, it forgets only that key's usage.
func (e *Engine) Reset(ctx context.Context, call *Call) error {
	return e.reset(ctx, call, e.Survey(call), "")
}

// ResetRule is Reset for one rule. With "" it is for the main budget.
func (e *Engine) ResetRule(ctx context.Context, call *Call, name string) error {
	s := e.Survey(call)
	c, err := s.find(name)
	if err != nil {
		return err
	}
	switch r := c.step.Rule; {
	case call.Extras.HasKey() && r.Split != compiled.ByKey:
		return fmt.Errorf("%w: rule %s has no keys", ErrNoSuchBudget, r.Name)
	case c.Cost == 0 && (r.Split != compiled.ByMethod || len(r.Methods) == 0):
		return errPartMissing(r)
	}
	return e.reset(ctx, call, s, c.step.Rule.Name)
}

// reset forgets the usage of one rule in a survey, or with "" of all.
func (e *Engine) reset(ctx context.Context, call *Call, s *Survey, rule string) error {
	defer e.Holds.Release(call.Tenant)
	cs := &s.claims
	for i := range cs.list {
		step := cs.list[i].step
		if cs.list[i].Cost > 0 || step.Rule.Split != compiled.ByMethod || step.Kind == compiled.NoLimit {
			continue
		}
		for _, method := range step.Rule.Methods {
			if !strings.HasSuffix(method, "*") {
				cs.add(step, 1).setPart([]byte(method))
			}
		}
	}
	return cs.reset(ctx, func(c *claim) bool {
		r := c.step.Rule
		ofOthers := rule != "" && r.Name != rule || call.Extras.HasKey() && r.Split != compiled.ByKey
		return c.Cost > 0 && !c.step.IsCap() && !ofOthers
	})
}

func (cs *claims) reset(ctx context.Context, wanted func(*claim) bool) error {
	cs.toAsk = cs.toAsk[:0]
	for i := range cs.list {
		if c := &cs.list[i]; wanted(c) {
			cs.willAsk(c)
		}
	}
	return cs.askStore(ctx, failopen.Reset)
}

// Grant adds room to the period under way of one rule. With "" it is for the main budget.
func (e *Engine) Grant(ctx context.Context, call *Call, name string, units int64) error {
	if units < 1 || units > store.MaxLimit {
		return fmt.Errorf("%w: a grant runs from 1 to 10^12, and this one is %d", ErrNoSuchBudget, units)
	}
	s := e.Survey(call)
	c, err := s.find(name)
	switch {
	case err != nil:
		return err
	case c.Spec.Kind != memory.Periodic:
		return fmt.Errorf("%w: %s has no period, and only a period takes a grant", ErrNoSuchBudget, c.step.Rule.Name)
	case c.Cost == 0:
		return errPartMissing(c.step.Rule)
	}
	defer e.Holds.Release(call.Tenant)
	if c.Spec.Untrusted {
		// An operator chose this key, so it has its own counter however many others there are.
		c.key = keyState{hash: c.Hash, set: c.Spec.Hash, isNew: true}
		s.claims.addKey(c, call.Tenant, &s.claims.record)
	}
	c.Cost = units
	return e.Store.Grant(ctx, call.Tenant, c.counter())
}

// find returns the claim on a rule's own limit.
func (s *Survey) find(name string) (*claim, error) {
	name = cmp.Or(name, compiled.Main)
	var names []string
	for i := range s.claims.list {
		c := &s.claims.list[i]
		if c.step.Kind == compiled.NoLimit || c.step.IsCap() || !c.step.IsOwn() {
			continue
		}
		if c.step.Rule.Name == name {
			return c, nil
		}
		names = append(names, c.step.Rule.Name)
	}
	return nil, fmt.Errorf("%w: the tenant has no limit named %.80q: it has %s", ErrNoSuchBudget, name, cmp.Or(strings.Join(names, ", "), "none"))
}

func errPartMissing(r *compiled.Rule) error {
	by := r.Split.String()
	if r.Split == compiled.ByKey {
		by += " " + r.Key
	}
	return fmt.Errorf("%w: rule %s has a budget for each %s, so give one", ErrNoSuchBudget, r.Name, by)
}
