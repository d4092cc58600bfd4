package store

import (
	"context"
	"fmt"
	"iter"

	"github.com/tenantlimit/tenantlimit/internal/record"
)

// Record implements [Ledger].
func (m *Memory) Record(served Served) {
	if served.Units < 1 || served.Period < Hour || served.Period > Year {
		return
	}
	span := m.table.Span(served.Calendar, served.Period, m.Now(), served.Span)
	key := record.Key{Group: served.Group, Name: served.Name, Part: served.Part, Unit: served.Unit}
	m.table.Served.Add(record.SpanOf(span, served.Period), key, min(served.Units, MaxLimit))
}

// Rows implements [Ledger].
func (m *Memory) Rows(ctx context.Context, month YearMonth, period Period) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		if m.table.Served.Expired(record.Number(month)) {
			yield(Row{}, fmt.Errorf("store: %v: %w", month, ErrExpired))
			return
		}
		now := m.Now()
		for kept := range m.table.Served.Rows(record.Number(month), uint8(period)) {
			if err := ctx.Err(); err != nil {
				yield(Row{}, err)
				return
			}
			row := Row{Group: kept.Group, Name: kept.Name, Part: kept.Part, Unit: kept.Unit, Used: kept.Units, Incomplete: kept.Full}
			row.Span = kept.InCalendar()
			row.Final = !now.Before(row.End)
			if !yield(row, nil) {
				return
			}
		}
		if lost := m.table.Served.LostIn(record.Number(month)); lost > 0 {
			yield(Row{}, fmt.Errorf("store: %v: %w: %d units did not fit in the record", month, ErrIncomplete, lost))
		}
	}
}
