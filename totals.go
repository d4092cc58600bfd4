package tenantlimit

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/tenantlimit/tenantlimit/store"
)

// A Total is what a tenant has used of one budget that has a period.
type Total struct {
	_ struct{}

	Tenant string
	Rule   string // a rule's name, "main" or "messages"
	// Part tells apart the budgets of a rule that is split. It is a method, an address,
	// a key such as "user=ann", or "shared" for the keys that were past their bound.
	Part string
	store.Periods
}

var errNoLedger = errors.New("tenantlimit: the store does not count by the calendar, so it has no totals")

// Totals lists, in any order, each budget that has been charged in its current period or the
// last, under any policy. On Redis, that is for the whole fleet. The quotas of [Limiter.Take]
// belong to no tenant, and are left out. An error ends the list.
func (l *Limiter) Totals(ctx context.Context) iter.Seq2[Total, error] {
	return func(yield func(Total, error) bool) {
		if l.store.Ledger == nil {
			yield(Total{}, errNoLedger)
			return
		}
		for t, err := range l.store.Ledger.Totals(ctx) {
			isQuota := t.Part == keyPart || t.Part == sharedPart+keyPart
			if !isQuota && !yield(Total{Tenant: t.Group, Rule: t.Name, Part: strings.TrimPrefix(t.Part, ":"), Periods: t.Periods}, err) {
				return
			}
		}
	}
}
