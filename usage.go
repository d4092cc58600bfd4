package tenantlimit

import (
	"context"
	"errors"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// Usage is the state of one of a tenant's budgets.
type Usage struct {
	_ struct{}

	Rule       string
	Limit      int64
	Window     time.Duration
	Remaining  int64
	RetryAfter time.Duration // until one unit is free
	ResetAfter time.Duration // until the budget is whole again
}

// Usage reports on the budgets of c's tenant, and spends nothing.
func (l *Limiter) Usage(ctx context.Context, c Call) ([]Usage, error) {
	var usage []Usage
	for _, counter := range appendCounters(nil, l.table.Load().Profile(c.Tenant).Main, 1) {
		var r [1]store.Result
		if counter.Limit > 0 {
			if err := l.backend.do(ctx, peek, c.Tenant, []store.Counter{counter}, r[:]); err != nil && !errors.Is(err, store.ErrDegraded) {
				return nil, err
			}
		}
		usage = append(usage, Usage{Rule: counter.Name, Limit: counter.Limit, Window: counter.Window, Remaining: r[0].Remaining, RetryAfter: r[0].RetryAfter, ResetAfter: r[0].ResetAfter})
	}
	return usage, nil
}
