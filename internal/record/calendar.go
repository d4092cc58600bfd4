package record

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
)

// Number returns a calendar's month as a Month.
func Number(m calendar.YearMonth) Month { return Month(12*m.Year + int(m.Month-time.January)) }

// SpanOf returns a calendar's span as a Span.
func SpanOf(s *calendar.Span, period calendar.Period) Span {
	return Span{Start: s.Start.UnixMicro(), End: s.End.UnixMicro(), Month: Number(s.Month), Period: uint8(period)}
}

// InCalendar returns s as a calendar's span.
func (s Span) InCalendar() calendar.Span {
	return calendar.Span{
		Start: time.UnixMicro(s.Start).UTC(),
		End:   time.UnixMicro(s.End).UTC(),
		Month: calendar.YearMonth{Year: int(s.Month / 12), Month: time.Month(s.Month%12 + 1)},
	}
}
