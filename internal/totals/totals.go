// Package totals reads a ledger's record as lists to bill by.
package totals

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Row is one of the record's, with its kind of period.
type Row struct {
	store.Row
	Period store.Period
}

// Usage returns r's period and what was used in it.
func (r *Row) Usage() store.PeriodUsage {
	return store.PeriodUsage{Start: r.Start, End: r.End, Used: r.Used, Final: r.Final, Incomplete: r.Incomplete}
}

// A Reader reads one ledger. The policy fills in what the record does not say.
type Reader struct {
	Ledger store.Ledger
	Policy *compiled.Table
	Needs  compiled.Needs
}

// Month returns the rows of each period whose last day is in month, sorted.
// With an error there are none, unless it wraps [store.ErrIncomplete].
func (r Reader) Month(ctx context.Context, month store.YearMonth) ([]*Row, error) {
	var rows []*Row
	var incomplete error
	for period := store.Hour; period <= store.Year; period++ {
		var err error
		rows, err = r.appendRows(ctx, rows, month, period, time.Time{})
		if errors.Is(err, store.ErrIncomplete) {
			incomplete = err
		} else if err != nil {
			return nil, err
		}
	}
	return r.tidy(rows), incomplete
}

// appendRows appends the rows of one month and kind of period that end after a time.
func (r Reader) appendRows(ctx context.Context, rows []*Row, month store.YearMonth, period store.Period, after time.Time) ([]*Row, error) {
	for row, err := range r.Ledger.Rows(ctx, month, period) {
		if err != nil {
			return rows, err
		}
		if row.End.After(after) {
			rows = append(rows, &Row{row, period})
		}
	}
	return rows, ctx.Err()
}

func compareBudgets(a, b *Row) int {
	if byGroup := cmp.Compare(a.Group, b.Group); byGroup != 0 {
		return byGroup
	}
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Part, b.Part))
}

func compareSpans(a, b *Row) int {
	return cmp.Or(a.Start.Compare(b.Start), a.End.Compare(b.End), cmp.Compare(a.Period, b.Period))
}

// tidy sorts rows, and gives a unit to those that were stored with none. Such a row joins
// the one that went on counting its period, if there is one.
func (r Reader) tidy(rows []*Row) []*Row {
	slices.SortFunc(rows, func(a, b *Row) int {
		if byBudget := compareBudgets(a, b); byBudget != 0 {
			return byBudget
		}
		return cmp.Or(compareSpans(a, b), cmp.Compare(a.Unit, b.Unit))
	})
	kept := rows[:0]
	for i, row := range rows {
		if row.Unit != "" {
			kept = append(kept, row)
			continue
		}
		if i+1 < len(rows) && compareBudgets(row, rows[i+1]) == 0 && compareSpans(row, rows[i+1]) == 0 {
			next := rows[i+1]
			next.Used += row.Used
			next.Final = next.Final && row.Final
			next.Incomplete = next.Incomplete || row.Incomplete
			continue
		}
		row.Unit = r.unitOf(row)
		kept = append(kept, row)
	}
	return kept
}

// unitOf returns the unit that the policy has for a row's budget, or "" if it has no such budget.
func (r Reader) unitOf(row *Row) string {
	if rule := r.Policy.FindRule(row.Group, row.Name); rule != nil {
		return rule.RecordedUnit()
	}
	return ""
}
