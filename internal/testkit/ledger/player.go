package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A player does each step twice: to a Limiter, and to its own plain account of the policy and the calls.
type player struct {
	limiter *harness.Limiter
	ledger  ledger
	sales   sales

	file      file
	entries   map[string]terms
	overrides map[counter]timedOverride
	calls     []*call
}

func newPlayer(t *testing.T, s store.Store, f file) *player {
	return &player{
		limiter: harness.New(t, f.String(), tenantlimit.WithStore(s), tenantlimit.WithMaxKeysPerRule(maxKeys), tenantlimit.WithMeterProvider(noop.NewMeterProvider())),
		file:    f, entries: map[string]terms{}, overrides: map[counter]timedOverride{},
	}
}

func (p *player) play(s step) error {
	err := p.do(s)
	synctest.Wait()
	for _, tenant := range []string{"acme", "globex"} {
		for _, user := range users {
			for _, b := range p.budgets(tenant, user, 1) {
				_, hasOwn := p.overrideOf(tenant, b.rule, user)
				p.ledger.follow(b, hasOwn)
			}
		}
	}
	return errors.Join(err, p.limiter.StoreStatus().Err)
}

func (p *player) do(s step) error {
	switch s.kind {
	case admit, admitGone, admitHasty:
		return p.admit(s)
	case charge, release:
		return p.continueCall(s)
	case take, overdraw:
		return p.take(s)
	case sleep:
		time.Sleep(time.Duration(s.n) * tick)
	case reload:
		p.file = s.file
		p.limiter.Replace(s.file.String())
	case setTenant:
		p.entries[s.tenant] = s.terms
		return p.limiter.Set.SetTenant(s.tenant, policy.Policy{Budget: s.terms.budget()})
	case deleteTenant:
		delete(p.entries, s.tenant)
		p.limiter.Set.DeleteTenant(s.tenant)
	case override, lift, clearOverride:
		return p.override(s)
	case grant, resetRule:
		return p.adjust(s)
	}
	return nil
}

// policyOf returns the policy as it is for one tenant now.
func (p *player) policyOf(tenant string) file {
	f := p.file
	if entry, ok := p.entries[tenant]; ok {
		f.main = entry
	}
	if o, ok := p.overrideOf(tenant, "main", ""); ok && o.unlimited {
		f.cap = 0
	}
	return f
}

// stated returns a call's budgets before any override. Those with no window are not in the policy.
func (p *player) stated(tenant, user string, cost int64) []budget {
	f := p.policyOf(tenant)
	tokens := counter{tenant: tenant, rule: "tokens"}
	if f.tokensPerUser {
		tokens.key = user
	}
	return []budget{
		{counter{tenant: tenant, rule: "main"}, f.main, cost},
		{counter{tenant: tenant, rule: "user", key: user}, f.user, cost},
		{counter{tenant: tenant, rule: "trial"}, f.trial, cost},
		{tokens, f.tokens, reserve},
	}
}

func (p *player) budgets(tenant, user string, cost int64) (budgets []budget) {
	for _, b := range p.stated(tenant, user, cost) {
		if o, inForce := p.overrideOf(tenant, b.rule, ""); inForce && b.isPeriod() && o.throttles() {
			budgets = append(budgets, budget{counter{tenant: tenant, rule: "burst"}, o.terms, cost})
		}
		stated := b
		b.terms = p.overridden(b)
		if b.limit > 0 && b.window < stated.window {
			// The override counts apart, and the policy's window goes on counting with no limit.
			b.apart = true
			stated.terms = terms{store.MaxLimit, stated.window, true}
			budgets = append(budgets, stated)
		}
		b.byHour = b.isPeriod()
		if b.window > 0 {
			budgets = append(budgets, b)
		}
	}
	return budgets
}

// audit returns what the limiter says is left of each budget, once the ledger has agreed.
func (p *player) audit(c tenantlimit.Call, budgets []budget) (left map[string]int64, err error) {
	usage, err := p.limiter.Usage(context.Background(), c)
	left = map[string]int64{}
	for _, u := range usage.Budgets {
		if u.Unlimited {
			period := cmp.Or(u.Periods, new(store.Periods)).Current
			u.Remaining = store.MaxLimit + period.Granted - u.Used - period.Reserved
		}
		for _, b := range budgets {
			if b.rule == u.Rule && b.byHour && !p.ledger.crowded(b) {
				err = errors.Join(err, p.auditPeriods(b, u.Periods))
			}
		}
		if n, seen := left[u.Rule]; !seen || u.Remaining < n {
			left[u.Rule] = u.Remaining
		}
	}
	for _, b := range budgets {
		// Usage tells of an override that counts apart, and not of the window beneath it.
		isBeneath := !b.apart && slices.ContainsFunc(budgets, func(other budget) bool { return other.apart && other.rule == b.rule })
		if !isBeneath {
			err = errors.Join(err, p.agree(b, left[b.rule]))
		}
	}
	return left, err
}

// sell notes units that are served under b.
func (p *player) sell(b budget, units int64) {
	if b.byHour {
		p.sales.add(b.tenant, b.rule, b.key, policy.Hour, units)
	}
}

func (p *player) auditRecord() error {
	return p.sales.audit(p.limiter.Limiter, func(it item) bool {
		rule := budget{counter: counter{tenant: it.tenant, rule: it.rule, key: strings.TrimPrefix(it.part, "user="), byHour: true}}
		return p.ledger.crowded(rule)
	})
}

// auditPeriods holds the totals of this hour and the last to the ledger's, with the reserves of calls in flight apart.
func (p *player) auditPeriods(b budget, got *store.Periods) error {
	hour := time.Now().Truncate(time.Hour)
	for start, u := range map[time.Time]store.PeriodUsage{hour: got.Current, hour.Add(-time.Hour): got.Last} {
		least, most := p.held(b, start)
		if total := p.ledger.total(b, start); u.Used+u.Reserved != total || u.Reserved < least || u.Reserved > most {
			return fmt.Errorf("%v has %+v, and the ledger has %d, of which from %d to %d are reserved", b.counter, u, total, least, most)
		}
	}
	return nil
}

func (p *player) agree(b budget, left int64) error {
	if least, most := p.ledger.left(b, time.Now()); left < least || left > most {
		return fmt.Errorf("%d is left of %v, and the ledger has from %d to %d", left, b.counter, least, most)
	}
	return nil
}

// judge holds d against what budgets must answer, if so much is left of each. It reports whether they admit the call.
func (p *player) judge(d tenantlimit.Decision, at time.Time, budgets []budget, left map[string]int64) (admits bool, err error) {
	enforced := slices.DeleteFunc(slices.Clone(budgets), func(b budget) bool { return b.shadow })
	impossible := slices.ContainsFunc(enforced, func(b budget) bool { return b.cost > b.limit })
	admits = !slices.ContainsFunc(enforced, func(b budget) bool { return b.cost > left[b.rule] })
	permanent := !d.Allowed && (d.Reason == tenantlimit.ReasonBlocked || d.Reason == tenantlimit.ReasonCostTooLarge)
	forRate := !d.Allowed && d.Reason == tenantlimit.ReasonRate
	if d.Allowed && !admits || admits && forRate || permanent != impossible {
		return admits, fmt.Errorf("the answer is %+v, with %v left", d, left)
	}
	if !forRate {
		return admits, nil
	}
	// The wait is honest if the call could pass when it ends, and might not just before.
	needed := false
	for _, b := range enforced {
		// Nobody knows when calls will end, so a cost that would fit but for their reserves gets a short wait.
		leastHeld, mostHeld := p.held(b, at.Truncate(time.Hour))
		leastFree, mostFree := p.ledger.balance(b, at)
		mayFitButForLeases := mostHeld > 0 && b.cost > left[b.rule] && b.cost <= mostFree+mostHeld
		if mayFitButForLeases && d.RetryAfter >= store.LeaseWait {
			needed = needed || d.RetryAfter == store.LeaseWait
			if b.cost > leastFree+leastHeld {
				needed = needed || d.RetryAfter == at.Truncate(time.Hour).Add(time.Hour).Sub(at)
			}
			continue
		}
		before, _ := p.ledger.left(b, at.Add(d.RetryAfter-time.Millisecond))
		needed = needed || before < b.cost
		if _, after := p.ledger.left(b, at.Add(d.RetryAfter)); after < b.cost {
			return false, fmt.Errorf("a wait of %v is too short for %v", d.RetryAfter, b.counter)
		}
	}
	if !needed {
		return false, fmt.Errorf("a wait of %v is too long", d.RetryAfter)
	}
	return false, nil
}

// take charges a user's quotas, with Take or with Charge.
func (p *player) take(s step) (err error) {
	// An exempt call gives the context a tenant, and costs nothing.
	permit, _ := p.limiter.Acquire(context.Background(), tenantlimit.Call{Tenant: s.tenant, Method: "/grpc.health.v1.Health/Check"})
	ctx, key := tenantlimit.ContextWithPermit(context.Background(), permit), s.tenant+"/"+s.user
	var asked []tenantlimit.Quota
	var budgets []budget
	left, fits := map[string]int64{}, true
	for i, q := range quotas {
		if s.quotas>>i&1 == 0 {
			continue
		}
		quota, b := tenantlimit.Quota{Name: q.name, Budget: policy.Per(q.limit, q.window)}, budget{counter{tenant: s.tenant, rule: q.name, key: key}, q.terms, s.n}
		peeked, fault := p.limiter.Peek(ctx, key, quota)
		asked, budgets, left[q.name] = append(asked, quota), append(budgets, b), peeked.Remaining
		fits, err = fits && s.n <= peeked.Remaining, errors.Join(err, fault, p.agree(b, peeked.Remaining))
	}

	decide := p.limiter.Take
	if s.kind == overdraw {
		decide = p.limiter.Charge
	}
	d, fault := decide(ctx, key, s.n, asked...)
	if d.Allowed != fits {
		fault = fmt.Errorf("the answer is %+v, with %v left", d, left)
	} else if s.kind == take && fault == nil {
		_, fault = p.judge(d, time.Now(), budgets, left)
	}
	for _, b := range budgets {
		if fits || s.kind == overdraw {
			p.ledger.add(b, time.Now(), s.n)
		}
	}
	return errors.Join(err, fault)
}
