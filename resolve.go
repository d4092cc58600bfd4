package tenantlimit

import (
	"cmp"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// stackBudgets is how many budgets a call can have without allocating.
const stackBudgets = 4

// budgets are the limits that a call meets. Each has the rule that sets it, the counter that the
// call is charged to under it, and once it has been asked, that counter's result. A rule with a burst
// gives two. A cap on calls in flight has a counter too, which the store sees only if it holds across a fleet. The three lists
// run side by side, so that the store can usually take them as they are.
type budgets struct {
	rules    []*compiled.Rule
	counters []store.Counter
	results  []store.Result
}

// A scratch is room for budgets on a caller's stack.
type scratch struct {
	rules    [stackBudgets]*compiled.Rule
	counters [stackBudgets]store.Counter
	results  [stackBudgets]store.Result
}

func (s *scratch) empty() budgets { return budgets{s.rules[:0], s.counters[:0], s.results[:0]} }

// with returns bs with one more budget.
func (bs budgets) with(rule *compiled.Rule, counter *store.Counter, result store.Result) budgets {
	return budgets{append(bs.rules, rule), append(bs.counters, *counter), append(bs.results, result)}
}

// where returns a copy of the budgets whose positions keep accepts, in room if they fit.
func (bs *budgets) where(room *scratch, keep func(i int) bool) budgets {
	kept := room.empty()
	for i, rule := range bs.rules {
		if keep(i) {
			kept = kept.with(rule, &bs.counters[i], bs.results[i])
		}
	}
	return kept
}

// A resolution is what the policy says of a call.
type resolution struct {
	table   *compiled.Table
	method  *compiled.Method
	profile *compiled.Profile
	cost    int64
	// unknownPlan is set if the call named a plan that does not exist.
	unknownPlan bool
}

// resolve works out what applies to c under the policy in force, and fills in r, which starts empty. It does no I/O.
func (l *Limiter) resolve(c *Call, r *resolution) {
	table := l.table.Load()
	r.table, r.method = table, table.Methods.Find(c.Method)
	if c.extras != nil {
		r.method = table.Methods.Respelled(r.method, c.extras)
	}
	profile, known := table.Profile(c.Tenant, c.Plan)
	r.profile, r.unknownPlan, r.cost = profile, !known, c.Cost
	if r.cost < 1 {
		r.cost = max(r.method.Cost, 1)
	}
}

// needsPlace reports whether the call takes a place in any pool.
func (r *resolution) needsPlace(c *Call) bool {
	for _, pool := range r.method.Pools {
		if r.method.TakesPlace(pool, c.Stream) {
			return true
		}
	}
	return false
}

// simple reports whether the call meets the main budget alone, just as it was compiled. Most do,
// and can skip working out a list, and the stages for keys and caps. BenchmarkSimple shows the gain.
func (r *resolution) simple() bool {
	p := r.profile
	return r.cost == 1 && p.Rules == nil && p.Main.Limited() && p.Main.Burst == nil && p.Main.Recorded == 0 && !p.Cap.Limited() && !p.Shadow
}

// A purpose says which of a call's budgets are wanted.
type purpose uint8

const (
	// forCall is those that admission charges, and the caps.
	forCall purpose = iota
	// forSend is those that would now block a stream from opening.
	forSend
	// forMessage is those and the messages budget.
	forMessage
	// forUsage is all of these, with unlimited ones. For a call with no method, it is all of the tenant's.
	forUsage
)

// budgets lists the budgets of the call that was resolved, in room if they fit.
func (r *resolution) budgets(c *Call, purpose purpose, room *scratch) budgets {
	if r.method.Exempt {
		return budgets{}
	}
	profile := r.profile
	rules := profile.RulesFor(make([]*compiled.Rule, 0, 8), r.method)
	if purpose == forUsage && c.Method == "" {
		rules = append(profile.Rules.All(), &profile.Main)
	}
	if (purpose == forMessage || purpose == forUsage) && (profile.Messages.Limited() || profile.Messages.Recorded != 0) {
		rules = append(rules, &profile.Messages)
	}
	if purpose == forCall || purpose == forUsage {
		rules = appendCaps(rules, profile, r.method.Ambiguous || c.Method == "" && purpose == forUsage)
	}

	bs := room.empty()
	for _, rule := range rules {
		part, _ := rule.Part(c.Method, c.Address, c.extras)
		if rule.ByPart != nil {
			rule = cmp.Or(rule.ByPart[part], rule)
		}
		cost, shadow := r.cost, profile.Shadows(rule)
		switch {
		case !rule.Limited() && (purpose == forUsage || rule.Recorded == 0):
			if purpose == forUsage && rule.OwnCap == nil && !rule.Dropped && rule != &profile.Messages {
				bs = bs.with(rule, &store.Counter{Name: rule.Name}, store.Result{})
			}
			continue
		case rule == &profile.Messages || rule.Cap:
			cost = 1
		case (purpose == forSend || purpose == forMessage) && (!rule.Blocks() || shadow):
			continue
		case rule.Unit != "":
			cost = c.extras.Reserve(rule)
		}
		first := len(bs.counters)
		bs.rules, bs.counters = appendRule(bs.rules, bs.counters, rule)
		for i := range bs.counters[first:] {
			counter := &bs.counters[first+i]
			counter.Part, counter.Cost, counter.Shadow = part, cost, shadow
			if counter.Period != 0 {
				counter.Calendar = profile.Calendar
			}
		}
	}
	bs.results = slices.Grow(bs.results[:0], len(bs.rules))[:len(bs.rules)]
	clear(bs.results)
	return bs
}

// appendRule appends a rule's counters, each beside the rule: one for its burst if it has any, and its own.
func appendRule(rules []*compiled.Rule, counters []store.Counter, rule *compiled.Rule) ([]*compiled.Rule, []store.Counter) {
	if !rule.Limited() {
		// The store is not asked. The counter is here for the record, and for the bound on keys.
		c := store.Counter{Name: rule.Name, Limit: store.MaxLimit, Untrusted: rule.Split != compiled.Whole}
		return append(rules, rule), append(counters, compiled.WithSpan(c, 0, "", compiled.Periods[rule.Recorded]))
	}
	if rule.Burst != nil {
		rules, counters = append(rules, rule), append(counters, *rule.Burst)
	}
	return append(rules, rule), append(counters, rule.Counter)
}

// appendCaps appends the rules' own caps, and the tenant's unless a standalone rule's stands in for it.
func appendCaps(rules []*compiled.Rule, profile *compiled.Profile, alwaysTenants bool) []*compiled.Rule {
	replaced := false
	for _, rule := range rules {
		if rule.OwnCap != nil {
			rules = append(rules, rule.OwnCap)
			replaced = replaced || rule.Standalone && !rule.Shadow
		}
	}
	if profile.Cap.Limited() && (alwaysTenants || !replaced) {
		rules = append(rules, &profile.Cap)
	}
	return rules
}
