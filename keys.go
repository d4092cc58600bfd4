package tenantlimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// keyPart keeps the counters of a key apart from those of a tenant with the
// same id. It is neither a method nor an address.
const keyPart = ":key"

// A Quota is a budget for a key of your own, outside the policy. Usage belongs
// to the key and the name, so a new Budget meets what is already counted. A period
// follows the default calendar, in UTC.
type Quota struct {
	_ struct{}

	Name   string // appears in refusals and metrics
	Budget policy.Budget
}

// Take charges cost to each of a key's quotas, or to none if one has no room.
// A key is any bytes, such as a user's id or an email address. See
// [WithMaxKeysPerRule] for how many a tenant can have.
//
// A fault comes with a Decision that allows, as in [Limiter.Admit]. An empty
// key, a cost below 1 or an incomplete budget comes with one that does not.
func (l *Limiter) Take(ctx context.Context, key string, cost int64, q ...Quota) (Decision, error) {
	d, err := l.decideKey(ctx, failopen.Take, key, cost, q)
	l.countKey(d)
	return d, err
}

func (l *Limiter) countKey(d Decision) {
	if d.Outcome == 0 {
		return
	}
	l.metrics.CountKey(metrics.Outcome(d.Outcome), d.Rule)
	l.notify(&l.keyObservers, new(Call), &d)
}

// Charge is [Limiter.Take] for work that is already done. It charges whether or
// not there is room, and even if ctx has ended. The Decision does not allow if that
// leaves a quota past its limit. A cost of 0 charges nothing, and is a Peek.
func (l *Limiter) Charge(ctx context.Context, key string, cost int64, q ...Quota) (Decision, error) {
	ctx = context.WithoutCancel(ctx)
	switch {
	case cost < 0 || cost > store.MaxLimit:
		return Decision{}, fmt.Errorf("tenantlimit: a charge runs from 0 to 10^12, and this one is %d", cost)
	case cost == 0:
		return l.Peek(ctx, key, q...)
	}
	d, err := l.decideKey(ctx, failopen.Overdraw, key, cost, q)
	l.countCharge(&d)
	return d, err
}

// Peek reports whether [Limiter.Take] would allow a cost of 1, and spends nothing.
func (l *Limiter) Peek(ctx context.Context, key string, q ...Quota) (Decision, error) {
	return l.decideKey(ctx, failopen.Peek, key, 1, q)
}

// Reset forgets a key's usage of the quotas.
func (l *Limiter) Reset(ctx context.Context, key string, q ...Quota) error {
	bs, err := resolveQuotas(key, 1, q, new(scratch))
	if err != nil {
		return err
	}
	return l.ask(ctx, failopen.Reset, key, &bs)
}

func (l *Limiter) decideKey(ctx context.Context, op failopen.Op, key string, cost int64, quotas []Quota) (d Decision, err error) {
	bs, err := resolveQuotas(key, cost, quotas, new(scratch))
	if err := cmp.Or(err, ctx.Err(), l.servesQuotas(op, &bs)); err != nil {
		return Decision{}, err
	}
	bound := l.quotaKeys(tenantOfCall(ctx), key)
	bs = bound.apply(bs)
	if slices.ContainsFunc(bs.counters, func(c store.Counter) bool { return !c.Untrusted }) {
		err = l.decideApart(ctx, op, key, bound.tenant, &bs, &d)
	} else {
		err = l.decide(ctx, op, key, &bs, &d)
	}
	if op == failopen.Overdraw || op == failopen.Take && d.Allowed {
		bound.record(bs.counters)
	}
	return d, err
}

// servesQuotas returns an error if the store cannot do op on the quotas.
func (l *Limiter) servesQuotas(op failopen.Op, bs *budgets) error {
	var needs compiled.Needs
	if op == failopen.Overdraw {
		needs.Adjuster = "tenantlimit: Charge"
	}
	if slices.ContainsFunc(bs.counters, func(c store.Counter) bool { return c.Kind == store.Periodic }) {
		needs.Ledger = "tenantlimit: a quota's period"
	}
	return l.store.Serves(needs)
}

// decideApart is decide for quotas of which some have overflowed. A key's own counters are in the key's
// group and the shared ones in the tenant's, so no one call to the store can charge them all or none.
func (l *Limiter) decideApart(ctx context.Context, op failopen.Op, key, tenant string, bs *budgets, d *Decision) error {
	own := bs.where(new(scratch), func(i int) bool { return bs.counters[i].Untrusted })
	shared := bs.where(new(scratch), func(i int) bool { return !bs.counters[i].Untrusted })
	var other Decision
	var sharedErr error
	// The shared counters are charged last, so that a spent key never holds units that others need.
	if op != failopen.Overdraw && len(own.counters) > 0 {
		sharedErr = l.decide(ctx, failopen.Peek, tenant, &shared, &other)
		if !other.Allowed {
			op = failopen.Peek
		}
	}
	err := l.decide(ctx, op, key, &own, d)
	if op == failopen.Overdraw || op == failopen.Take && d.Allowed || len(own.counters) == 0 {
		sharedErr = l.decide(ctx, op, tenant, &shared, &other)
	}
	if op == failopen.Take && d.Allowed && !other.Allowed {
		l.refund(key, &own)
	}
	d.join(other)
	if d.Outcome == OutcomeDenied {
		return nil
	}
	return cmp.Or(err, sharedErr)
}

// tenantOfCall returns the tenant of the call that ctx belongs to, or "".
func tenantOfCall(ctx context.Context) string {
	if call := callContextOf(ctx); call != nil {
		return call.permit.account.call.Tenant
	}
	tenant, _ := TenantFromContext(ctx)
	return tenant
}

// resolveQuotas is resolve for budgets that the caller gives, and not the policy. Each is a rule of its own.
func resolveQuotas(key string, cost int64, quotas []Quota, room *scratch) (budgets, error) {
	bs := room.empty()
	switch {
	case key == "":
		return bs, errors.New("tenantlimit: the key is empty")
	case cost < 1:
		return bs, fmt.Errorf("tenantlimit: the cost must be at least 1, not %d", cost)
	case len(quotas) == 0:
		return bs, errors.New("tenantlimit: no quota was given")
	}
	for _, q := range quotas {
		if err := q.Budget.Validate(); err != nil {
			return bs, fmt.Errorf("tenantlimit: quota %.80q: %w", q.Name, err)
		}
		if limit, limited := q.Budget.Limit(); limited {
			c := store.Counter{Name: q.Name, Part: keyPart, Limit: limit, Untrusted: true}
			c = compiled.WithSpan(c, q.Budget.Window(), string(q.Budget.Algorithm()), string(q.Budget.Period()))
			rule := compiled.NewBudget(c, q.Budget.Burst(), compiled.FromCode).Named(q.Name)
			bs.rules, bs.counters = appendRule(bs.rules, bs.counters, &rule)
		}
	}
	for i, c := range bs.counters {
		bs.counters[i].Cost, bs.results = cost, append(bs.results, store.Result{})
		if slices.ContainsFunc(bs.counters[:i], func(other store.Counter) bool { return other.Name == c.Name }) {
			return bs, fmt.Errorf("tenantlimit: two quotas are named %.80q", c.Name)
		}
	}
	return bs, nil
}
