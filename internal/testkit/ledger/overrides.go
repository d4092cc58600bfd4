package ledger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

type timedOverride struct {
	terms     // With no window, the budget keeps its own.
	unlimited bool
	until     time.Time
}

// throttles reports whether o would lie beside a period, as its burst.
func (o timedOverride) throttles() bool { return !o.unlimited && o.window > 0 && o.limit > 0 }

// override sets or clears one. Only the main budget's ever has a window.
func (p *player) override(s step) error {
	id := counter{tenant: s.tenant, rule: s.rule, key: s.key}
	o := policy.Override{Tenant: s.tenant, Budget: s.terms.budget(), Reason: "a test", Until: time.Now().Add(overrideTime)}
	if s.rule != "main" {
		o.Rule = s.rule
	}
	if s.key != "" {
		o.Key = "user=" + s.key
	}
	if s.kind == clearOverride {
		delete(p.overrides, id)
		p.limiter.Set.ClearOverride(o.Tenant, "", o.Target())
		return nil
	}

	budgets := p.stated(s.tenant, s.key, 1)
	b := budgets[slices.IndexFunc(budgets, func(b budget) bool { return b.rule == s.rule })]
	switch {
	case s.kind == lift:
		o.Budget = policy.Unlimited()
	case o.Rule != "" || b.isPeriod() || s.terms.isPeriod():
		o.Budget, s.terms.window = policy.Budget{}.WithLimit(s.terms.limit), 0
	}
	exists := b.window > 0 && b.key == s.key
	if err := p.limiter.Set.SetOverride(o); exists != (err == nil) {
		return fmt.Errorf("the budget is %v, and the override's error is %w", b, err)
	}
	if exists {
		p.overrides[id] = timedOverride{s.terms, s.kind == lift, o.Until}
	}
	return nil
}

// adjust grants room in a period that is not split, or resets it.
func (p *player) adjust(s step) error {
	budgets := p.budgets(s.tenant, s.user, 1)
	i := slices.IndexFunc(budgets, func(b budget) bool { return b.rule == s.rule && b.byHour && b.key == "" })
	if i < 0 {
		return nil
	}
	b, c := budgets[i], tenantlimit.Call{Tenant: s.tenant}
	if s.kind == grant {
		p.ledger.add(b, time.Now(), -s.n)
		return p.limiter.Grant(context.Background(), c, s.rule, s.n)
	}
	// The ledger has no account of a reset that meets a lease or a burst. Histories have those.
	holders := p.inFlight(func(c *call) bool { return c.reserve != nil && c.reserve.counter == b.counter })
	if holders > 0 || budgets[0].rule == "burst" {
		return nil
	}
	p.ledger.reset(b)
	return p.limiter.ResetRule(context.Background(), c, s.rule)
}

func (p *player) overrideOf(tenant, rule, key string) (o timedOverride, inForce bool) {
	o = p.overrides[counter{tenant: tenant, rule: rule, key: key}]
	return o, time.Now().Before(o.until)
}

// overridden returns b's terms under the narrowest override. One that lifts the main budget lifts every rule.
func (p *player) overridden(b budget) terms {
	o, inForce := p.overrideOf(b.tenant, b.rule, b.key)
	if !inForce {
		o, inForce = p.overrideOf(b.tenant, b.rule, "")
	}
	if !inForce {
		o, inForce = p.overrideOf(b.tenant, "main", "")
		inForce = inForce && o.unlimited
	}
	switch {
	case !inForce || b.window == 0:
		return b.terms
	case b.isPeriod() && o.throttles():
		return terms{cmp.Or(b.limit, store.MaxLimit), b.window, false}
	case !o.unlimited && o.window > 0 && !b.isPeriod():
		return o.terms
	case !o.unlimited:
		// A block is enforced even on a rule in shadow.
		return terms{o.limit, b.window, b.shadow && o.limit > 0}
	case b.rule == "tokens" || b.isPeriod():
		return terms{store.MaxLimit, b.window, true}
	default:
		return terms{}
	}
}
