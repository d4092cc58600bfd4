package totals

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Recent is one budget's usage in its current period and the last.
type Recent struct {
	Group, Name, Part, Unit string
	Period                  store.Period
	store.Periods
}

// Recent returns each budget that has usage in its current period or the last, sorted.
// Its errors are those of [Reader.Month].
func (r Reader) Recent(ctx context.Context) ([]*Recent, error) {
	now := r.Ledger.Now()
	var rows []*Row
	var incomplete error
	for period := store.Hour; period <= store.Year; period++ {
		before := len(rows)
		var err error
		rows, err = r.appendRecent(ctx, rows, period, now)
		if err != nil && !errors.Is(err, store.ErrIncomplete) {
			return nil, err
		}
		// A loss is known only by its time. It does not spoil a kind of period that is not in use.
		if inUse := r.Needs.Periods[period] || len(rows) > before; err != nil && inUse {
			incomplete = err
		}
	}

	var recent []*Recent
	for rows = r.tidy(rows); len(rows) > 0; {
		n := 1
		for n < len(rows) && compareBudgets(rows[0], rows[n]) == 0 {
			n++
		}
		recent = append(recent, r.recentOfBudget(rows[:n], now)...)
		rows = rows[n:]
	}
	return recent, incomplete
}

// appendRecent appends the rows of one kind of period that may be current or last.
func (r Reader) appendRecent(ctx context.Context, rows []*Row, period store.Period, now time.Time) (_ []*Row, incomplete error) {
	// After a change of calendar, a span can be half as long again as usual. A day more allows for zones.
	_, usual := compiled.Period(compiled.Periods[period])
	longest := usual + usual/2
	first := store.MonthOf(now.Add(-longest).AddDate(0, 0, -1))
	last := store.MonthOf(now.Add(longest).AddDate(0, 0, 1))
	for month := first; month.Sub(last) <= 0; month = month.Add(1) {
		var err error
		rows, err = r.appendRows(ctx, rows, month, period, now.Add(-longest))
		switch {
		case err == nil, errors.Is(err, store.ErrExpired):
		case errors.Is(err, store.ErrIncomplete):
			incomplete = err
		default:
			return nil, err
		}
	}
	return rows, incomplete
}

// recentOfBudget takes the rows of one tenant, rule and part. It returns an entry for each unit and kind of period.
func (r Reader) recentOfBudget(rows []*Row, now time.Time) (entries []*Recent) {
	profile, _ := r.Policy.Profile(rows[0].Group, "")
	// The current rows come first, since they say which period was the last.
	for _, row := range slices.Backward(rows) {
		if row.Start.After(now) {
			continue
		}
		i := slices.IndexFunc(entries, func(e *Recent) bool { return e.Unit == row.Unit && e.Period == row.Period })
		if i < 0 {
			current := profile.Calendar.Span(row.Period, now, &row.Span)
			if current.Start.After(row.End) {
				continue
			}
			i = len(entries)
			entries = append(entries, &Recent{Group: row.Group, Name: row.Name, Part: row.Part, Unit: row.Unit, Period: row.Period})
			entries[i].Current = store.PeriodUsage{Start: current.Start, End: current.End}
		}
		switch entry := entries[i]; {
		case row.Contains(now):
			add(&entry.Current, row)
		case !row.End.Before(entry.Current.Start):
			add(&entry.Last, row)
		}
	}
	return entries
}

// add counts a row in a period. Two rows overlap if a budget with no limit changed its calendar.
func add(total *store.PeriodUsage, row *Row) {
	if total.Used == 0 {
		*total = row.Usage()
		return
	}
	total.Used += row.Used
	total.Final = total.Final && row.Final
	total.Incomplete = total.Incomplete || row.Incomplete
	if row.Start.Before(total.Start) {
		total.Start = row.Start
	}
	if row.End.After(total.End) {
		total.End = row.End
	}
}
