package tenantlimit

import (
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
// to the key and the name, so a new Budget meets what is already counted.
type Quota struct {
	_ struct{}

	Name   string // appears in refusals and metrics
	Budget policy.Budget
}

// Take charges cost to each of a key's quotas, or to none if one has no room.
// A key is any bytes, such as a user's id or an email address.
//
// A fault comes with a Decision that allows, as in [Limiter.Admit]. An empty
// key, a cost below 1 or an incomplete budget comes with one that does not.
func (l *Limiter) Take(ctx context.Context, key string, cost int64, q ...Quota) (Decision, error) {
	d, err := l.decideKey(ctx, failopen.Take, key, cost, q)
	l.decisions.CountKey(metrics.Outcome(d.Outcome), d.Rule)
	return d, err
}

// Peek reports whether [Limiter.Take] would allow a cost of 1, and spends nothing.
func (l *Limiter) Peek(ctx context.Context, key string, q ...Quota) (Decision, error) {
	return l.decideKey(ctx, failopen.Peek, key, 1, q)
}

// Reset forgets a key's usage of the quotas.
func (l *Limiter) Reset(ctx context.Context, key string, q ...Quota) error {
	counters, err := appendQuotas(nil, key, 1, q)
	if err != nil {
		return err
	}
	return l.store.Do(ctx, failopen.Reset, key, counters, nil)
}

func (l *Limiter) decideKey(ctx context.Context, op failopen.Op, key string, cost int64, quotas []Quota) (d Decision, err error) {
	counters, err := appendQuotas(make([]store.Counter, 0, stackCounters), key, cost, quotas)
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		err = l.decide(ctx, op, key, counters, &d)
	}
	return d, err
}

func appendQuotas(counters []store.Counter, key string, cost int64, quotas []Quota) ([]store.Counter, error) {
	switch {
	case key == "":
		return nil, errors.New("tenantlimit: the key is empty")
	case cost < 1:
		return nil, fmt.Errorf("tenantlimit: the cost must be at least 1, not %d", cost)
	case len(quotas) == 0:
		return nil, errors.New("tenantlimit: no quota was given")
	}
	for _, q := range quotas {
		if err := q.Budget.Validate(); err != nil {
			return nil, fmt.Errorf("tenantlimit: quota %.80q: %w", q.Name, err)
		}
		if limit, limited := q.Budget.Limit(); limited {
			c := store.Counter{Name: q.Name, Part: keyPart, Limit: limit, Window: q.Budget.Window(), Cost: cost, Untrusted: true}
			c.Algorithm, _ = compiled.Algorithm(string(q.Budget.Algorithm()))
			counters = compiled.AppendCounters(counters, c, q.Budget.Burst())
		}
	}
	for i, c := range counters {
		if slices.ContainsFunc(counters[:i], func(other store.Counter) bool { return other.Name == c.Name }) {
			return nil, fmt.Errorf("tenantlimit: two quotas are named %.80q", c.Name)
		}
	}
	return counters, nil
}
