package tenantlimit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/totals"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A MonthTotal is what a tenant was served under one budget in one period.
type MonthTotal struct {
	_ struct{}

	Tenant string
	Rule   string // a rule's name, "main" or "messages"
	// Part tells apart the budgets of a rule that is split. It is a method, an address,
	// a key such as "user=ann", or "shared" for the keys that were past their bound.
	Part   string
	Unit   string // the rule's unit, "calls" or "messages"
	Period policy.Period
	store.PeriodUsage
}

// MonthTotals lists each period whose last day is in a month, in its tenant's own zone, so twelve
// lists hold each of a year's periods once. They are sorted by tenant, rule, part and start. On
// Redis, they are for the whole fleet. The quotas of [Limiter.Take] belong to no tenant, and are left out.
//
// A total is what was served: calls that were admitted, and units given to [Charge]. No change of limit,
// reset or grant alters it. It may still grow until it is Final. Totals are kept for 13 months,
// and those of hours and of split rules for 2.
//
// A list that cannot be read whole is an error alone. If usage is known to have been lost, every total
// that is left comes first, and then an error that wraps [store.ErrIncomplete].
func (l *Limiter) MonthTotals(ctx context.Context, year int, month time.Month) iter.Seq2[MonthTotal, error] {
	read := func(r totals.Reader) ([]*totals.Row, error) {
		if month < time.January || month > time.December {
			return nil, fmt.Errorf("a month runs from 1 to 12, and this one is %d", month)
		}
		return r.Month(ctx, store.YearMonth{Year: year, Month: month})
	}
	return listTotals(l, read, func(r *totals.Row) MonthTotal {
		return MonthTotal{
			Tenant: r.Group, Rule: r.Name, Part: strings.TrimPrefix(r.Part, ":"), Unit: r.Unit,
			Period: policy.Period(compiled.Periods[r.Period]), PeriodUsage: r.Usage(),
		}
	})
}

// A Total is what a tenant has been served lately under one budget. Its fields are as in [MonthTotal].
type Total struct {
	_ struct{}

	Tenant, Rule, Part, Unit string
	Period                   policy.Period
	store.Periods
}

// Totals is [Limiter.MonthTotals] for the period that each budget is in now, and the
// one before. Which those are depends on the moment and on the tenant's zone, so bill by MonthTotals.
func (l *Limiter) Totals(ctx context.Context) iter.Seq2[Total, error] {
	read := func(r totals.Reader) ([]*totals.Recent, error) { return r.Recent(ctx) }
	return listTotals(l, read, func(r *totals.Recent) Total {
		return Total{
			Tenant: r.Group, Rule: r.Name, Part: strings.TrimPrefix(r.Part, ":"), Unit: r.Unit,
			Period: policy.Period(compiled.Periods[r.Period]), Periods: r.Periods,
		}
	})
}

var errNoRecord = errors.New("tenantlimit: there is no record of usage: give WithStore a filestore or a redisstore, " +
	"or a store.Memory if totals may end with the process")

func listTotals[Row, Public any](l *Limiter, read func(totals.Reader) ([]*Row, error), convert func(*Row) Public) iter.Seq2[Public, error] {
	return func(yield func(Public, error) bool) {
		var none Public
		if !l.store.Records() {
			yield(none, errNoRecord)
			return
		}
		rows, err := read(totals.Reader{Ledger: l.store.Ledger, Policy: l.table.Load(), Needs: compiled.NeedsOf(l.policies)})
		for _, row := range rows {
			if !yield(convert(row), nil) {
				return
			}
		}
		if err != nil {
			yield(none, fmt.Errorf("tenantlimit: %w", err))
		}
	}
}
