package tenantlimit

import (
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
	"github.com/tenantlimit/tenantlimit/store"
)

// stackBudgets is how many budgets a call can have without allocating.
const stackBudgets = 4

// A budget is one limit that a call meets: the rule that sets it, the counter that
// the call is charged to under it, and once it has been asked, that counter's answer.
// A rule with a burst gives two.
type budget struct {
	rule    *compiled.Rule
	counter store.Counter
	result  store.Result
}

// stored reports whether the store counts b. It does not count a cap on calls in flight, nor an unlimited rule.
func (b *budget) stored() bool { return b.counter.Cost > 0 && !b.rule.Cap }

// A resolution is what the policy says of a call, apart from its budgets.
type resolution struct {
	exempt bool
	// The rest is set for an exempt call too.
	profile  *compiled.Profile
	cost     int64
	capacity *fairqueue.Config // It is nil if the call takes no place.
	// unknownPlan is set if the call named a plan that does not exist.
	unknownPlan bool
}

// A purpose says which of a call's budgets are wanted.
type purpose uint8

const (
	// forCall is those that admission charges, and the caps.
	forCall purpose = iota
	// forMessage is the messages budget, and any that would now block the stream from opening.
	forMessage
	// forUsage is those of both, with unlimited ones. For a call with no method, it is all of the tenant's.
	forUsage
)

// resolve returns what applies to c under the policy in force. It does no I/O.
// The budgets are appended to scratch, so that a caller can keep them on its stack.
func (l *Limiter) resolve(c *Call, purpose purpose, scratch []budget) (resolution, []budget) {
	table := l.table.Load()
	method := table.Methods.Respelled(table.Methods.Find(c.Method), c.extras)
	profile, known := table.Profile(c.Tenant, c.Plan)
	r := resolution{exempt: method.Exempt, profile: profile, cost: c.Cost, unknownPlan: !known}
	if r.cost < 1 {
		r.cost = max(method.Cost, 1)
	}
	if method.TakesPlace(c.Stream) {
		r.capacity = (*fairqueue.Config)(table.Capacity)
	}
	if r.exempt {
		return r, nil
	}

	rules := profile.Budgets(make([]*compiled.Rule, 0, 8), method)
	if purpose == forUsage && c.Method == "" {
		rules = append(profile.Rules.All(), &profile.Main)
	}
	if purpose == forMessage {
		rules = slices.DeleteFunc(rules, func(rule *compiled.Rule) bool { return !rule.Blocks() || profile.Shadows(rule) })
	}
	if purpose != forCall && profile.Messages.Limited() {
		rules = append(rules, &profile.Messages)
	}
	if purpose != forMessage && profile.Cap.Limited() {
		rules = append(rules, &profile.Cap)
	}

	budgets := scratch
	for _, rule := range rules {
		cost := r.cost
		if rule.Unit != "" {
			cost = c.extras.Reserve(rule)
		} else if rule == &profile.Messages {
			cost = 1
		}
		if rule.Limited() {
			budgets = appendBudgets(budgets, rule, rule.Part(c.Method, c.Address, c.extras), cost, profile.Shadows(rule))
		} else if purpose == forUsage {
			budgets = append(budgets, budget{rule: rule})
		}
	}
	return r, budgets
}

// appendBudgets appends the budgets that a rule gives: one for its burst if it has any, and its own.
func appendBudgets(budgets []budget, rule *compiled.Rule, part string, cost int64, shadow bool) []budget {
	for _, counter := range [...]*store.Counter{rule.Burst, &rule.Counter} {
		if counter != nil {
			budgets = append(budgets, budget{rule: rule, counter: *counter})
			added := &budgets[len(budgets)-1].counter
			added.Part, added.Cost, added.Shadow = part, cost, shadow
		}
	}
	return budgets
}
