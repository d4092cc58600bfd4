package ledger

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata" // Histories have zones.

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A history begins just before the end of an hour, a day and a month.
var historyBegins = time.Date(2040, time.January, 31, 23, 59, 30, 0, time.UTC)

// A seller plays a history, and notes what is served. It takes the limiter's word for which calls are admitted.
// It keeps no account of overrides, grants, resets or shadow, since none of them may change the record.
//
// Each run of the node, from one restart to the next, has a synctest bubble of its own. That is how its clock can go back.
type seller struct {
	sales  sales
	prices priceList
	plans  map[string]string // by tenant, from SetTenant

	trueTime time.Time     // at which the present run began
	skew     time.Duration // of the node's clock
	clock    atomic.Int64  // the node's, for a store that outlives the bubble

	limiter *harness.Limiter
	calls   []openCall
}

type openCall struct {
	event
	permit *tenantlimit.Permit
}

// playHistory returns the first disagreement.
func playHistory(t *testing.T, medium Medium, events []event) (err error) {
	s := &seller{prices: events[0].prices, plans: map[string]string{}, trueTime: historyBegins}
	s.clock.Store(historyBegins.UnixNano())
	open := medium(t, func() time.Time { return time.Unix(0, s.clock.Load()) })

	events = append(events[1:len(events):len(events)], event{kind: restart}, event{kind: audit})
	for len(events) > 0 && err == nil {
		synctest.Test(t, func(t *testing.T) { events, err = s.run(t, open, events) })
	}
	return err
}

// run starts the node, plays events up to the next restart, and returns those that are left.
func (s *seller) run(t *testing.T, open Opener, events []event) (rest []event, err error) {
	s.sleep(time.Until(s.trueTime.Add(s.skew)))
	s.limiter = harness.New(t, s.prices.String(), tenantlimit.WithStore(open(t)), tenantlimit.WithMeterProvider(noop.NewMeterProvider()))
	s.calls = nil
	for tenant, plan := range s.plans {
		if err := s.limiter.Set.SetTenant(tenant, policy.Policy{Plan: plan}); err != nil {
			return nil, err
		}
	}
	for i, e := range events {
		if e.kind == restart {
			s.trueTime = time.Now().Add(e.pause - s.skew)
			staysWrong := s.skew != 0 && e.pause > 0
			s.skew = e.skew
			if staysWrong {
				s.skew = 0 // A clock that is wrong for days is beyond what a store can tell from the truth.
			}
			return events[i+1:], nil
		}
		if err := errors.Join(s.do(e), s.limiter.StoreStatus().Err); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (s *seller) sleep(d time.Duration) {
	s.clock.Store(time.Now().Add(d).UnixNano())
	time.Sleep(d)
}

func (s *seller) do(e event) error {
	ctx := context.Background()
	c := tenantlimit.Call{Tenant: e.tenant, Plan: e.plan, Method: "/shop.v1.Search/Query", Cost: e.n}
	c.SetKey("user", e.user)

	switch e.kind {
	case admit, admitOutright:
		return s.admit(e, c)
	case charge, release:
		return s.continueCall(e)
	case sleep:
		s.sleep(time.Duration(e.n) * time.Second)
	case reload:
		s.prices = e.prices
		s.limiter.Replace(e.prices.String())
	case setTenant:
		s.plans[e.tenant] = cmp.Or(e.plan, "pro")
		return s.limiter.Set.SetTenant(e.tenant, policy.Policy{Plan: s.plans[e.tenant]})
	case deleteTenant:
		delete(s.plans, e.tenant)
		s.limiter.Set.DeleteTenant(e.tenant)
	case override, lift, clearOverride:
		return s.override(e)
	case grant:
		return unlessMistaken(s.limiter.Grant(ctx, c, e.rule, 5*e.n))
	case resetRule:
		return unlessMistaken(s.limiter.ResetRule(ctx, c, e.rule))
	case resetTenant:
		return s.limiter.ResetUsage(ctx, tenantlimit.Call{Tenant: e.tenant, Plan: e.plan})
	case audit:
		if s.skew == 0 {
			return s.sales.audit(s.limiter.Limiter, func(item) bool { return false })
		}
	}
	return nil
}

// unlessMistaken drops the error for a budget that, under the present policy, takes no grant or reset.
func unlessMistaken(err error) error {
	if errors.Is(err, tenantlimit.ErrNoSuchBudget) {
		return nil
	}
	return err
}

func (s *seller) admit(e event, c tenantlimit.Call) error {
	if e.ownReserve > 0 {
		c.Reserve("tokens", e.ownReserve)
	}
	if e.kind == admitOutright {
		d, done, err := s.limiter.Admit(context.Background(), c)
		done()
		if d.Allowed {
			s.sell(e, "main", e.n)
			s.sell(e, "user", e.n)
			s.sell(e, "tokens", e.ownReserve)
		}
		return err
	}
	permit, err := s.limiter.Acquire(context.Background(), c)
	if permit.Decision().Allowed {
		s.calls = append(s.calls, openCall{e, permit})
		s.sell(e, "main", e.n)
		s.sell(e, "user", e.n)
	}
	return err
}

// continueCall charges or releases a call, which may have been released already.
func (s *seller) continueCall(e event) error {
	if e.back >= len(s.calls) {
		return nil
	}
	c := s.calls[len(s.calls)-1-e.back]
	if e.kind == release {
		c.permit.Release()
		return nil
	}
	s.sell(c.event, "tokens", e.n)
	_, err := c.permit.Charge(context.Background(), "tokens", e.n)
	return err
}

// sell notes units that a call is served under a rule, as the policy is now.
func (s *seller) sell(call event, rule string, units int64) {
	l := s.prices.base
	if cmp.Or(s.plans[call.tenant], call.plan) == "pro" {
		l = s.prices.pro
	}
	user := ""
	if rule == "user" || rule == "tokens" && s.prices.tokensPerUser {
		user = call.user
	}
	s.sales.add(call.tenant, rule, user, l.tariffs[rule].period, units)
}

func (s *seller) override(e event) error {
	o := policy.Override{Tenant: e.tenant, Budget: policy.Budget{}.WithLimit(e.n), Reason: "a test", Until: time.Now().Add(2 * time.Hour)}
	if e.rule != "main" {
		o.Rule = e.rule
	}
	if e.rule == "user" && e.back > 0 {
		o.Key = "user=" + e.user
	}
	if e.kind == lift {
		o.Budget = policy.Unlimited()
	}
	if e.kind == clearOverride {
		s.limiter.Set.ClearOverride(o.Tenant, "", o.Target())
		return nil
	}
	isClamp := e.kind == override && e.ownReserve > 0
	if isClamp {
		o.Budget = policy.PerMinute(e.n)
	}
	if isClamp || s.plans[e.tenant] == "vip" {
		// A period takes no window, and an unlimited tenant may have no budget to override.
		_ = s.limiter.Set.SetOverride(o)
		return nil
	}
	return s.limiter.Set.SetOverride(o)
}
