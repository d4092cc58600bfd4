package store

import (
	"context"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/tenantlimit/tenantlimit/store/internal/record"
)

// newRecord returns a record in which each span has room for the rows of a full store. Those with no part are
// the bills, and get twice that: a tenant has a row even if it has no limit, and another if its unit changes.
func (m *Memory) newRecord(maxKeys int) *record.Record {
	return record.New(record.Config{
		MaxRows:     2 * min(maxKeys, math.MaxInt/2),
		MaxPartRows: maxKeys,
		Hourly:      uint8(Hour),
		ThisMonth:   func() record.Month { return record.MonthOf(m.Now().UTC()) },
	})
}

// Record implements [Ledger].
func (m *Memory) Record(served Served) {
	if served.Units < 1 || served.Period < Hour || served.Period > Year {
		return
	}
	span := m.spanOf(&served)
	key := record.Key{Group: served.Group, Name: served.Name, Part: served.Part, Unit: served.Unit}
	m.record.Add(span.inRecord(served.Period), key, min(served.Units, MaxLimit))
}

// A calendarSpan is a calendar's own span, which no earlier one has bent.
type calendarSpan struct {
	calendar *Calendar
	span     *Span
}

// spanOf returns the span that served goes to. A tenant with no limit has no span of its own to give,
// so the store remembers one for each period.
func (m *Memory) spanOf(served *Served) *Span {
	now := m.Now()
	if served.Span != nil {
		return served.Calendar.Span(served.Period, now, served.Span)
	}
	place := &m.usualSpans[served.Period]
	usual := place.Load()
	current := usual != nil && usual.span.Contains(now)
	if current && usual.calendar == served.Calendar {
		return usual.span
	}
	span := served.Calendar.Span(served.Period, now, nil)
	if !current { // Two calendars must not take turns writing.
		place.Store(&calendarSpan{served.Calendar, span})
	}
	return span
}

// Rows implements [Ledger].
func (m *Memory) Rows(ctx context.Context, month YearMonth, period Period) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		if m.record.Expired(month.number()) {
			yield(Row{}, fmt.Errorf("store: %v: %w", month, ErrExpired))
			return
		}
		now := m.Now()
		for kept := range m.record.Rows(month.number(), uint8(period)) {
			if err := ctx.Err(); err != nil {
				yield(Row{}, err)
				return
			}
			row := Row{Group: kept.Group, Name: kept.Name, Part: kept.Part, Unit: kept.Unit, Used: kept.Units, Incomplete: kept.Full}
			row.Span = spanBetween(kept.Start, kept.End, kept.Month)
			row.Final = !now.Before(row.End)
			if !yield(row, nil) {
				return
			}
		}
		if lost := m.record.LostIn(month.number()); lost > 0 {
			yield(Row{}, fmt.Errorf("store: %v: %w: %d units did not fit in the record", month, ErrIncomplete, lost))
		}
	}
}

func (m YearMonth) number() record.Month { return record.Month(m.Sub(YearMonth{0, time.January})) }

func (s *Span) inRecord(period Period) record.Span {
	return record.Span{Start: s.Start.UnixMicro(), End: s.End.UnixMicro(), Month: s.Month.number(), Period: uint8(period)}
}

// spanBetween returns the span between two Unix times in microseconds.
func spanBetween(start, end int64, month record.Month) Span {
	return Span{
		Start: time.UnixMicro(start).UTC(),
		End:   time.UnixMicro(end).UTC(),
		Month: YearMonth{Year: int(month / 12), Month: time.Month(month%12 + 1)},
	}
}
